"""The files that Mammoth, PyCIL, FACIL and mkd_ocl write. Each reader returns None for any other file."""

import re
from itertools import pairwise
from pathlib import Path
from statistics import fmean

from oclbench.exchange.matrix import Choices, Matrix, chosen
from oclbench.exchange.readers.grids import printed_array
from oclbench.exchange.readers.square import Cells
from oclbench.exchange.readers.tables import read_table
from oclbench.support.errors import InputError

_MAMMOTH_ACCURACY = re.compile(r"""['"]accuracy_(\d+)_task(\d+)['"]: *(?:np\.\w+\(|tensor\()?([^\s,)}]+)""")
_MAMMOTH_RUN = re.compile(r"""^.*['"]accmean_task1['"].*""", re.MULTILINE)
_OFF = ("None", "False", "0", "null", "false")

_PYCIL_SEED = re.compile(r"=> seed: (\d+)")
_PYCIL_GROUPED = re.compile(r"\b(CNN|NME): \{('total'[^{}\n]*)}")
_PYCIL_ENTRY = re.compile(r"'([\w-]+)': *(?:np\.\w+\()?([^\s,)]+)")
_PYCIL_PRINTED = re.compile(r"Accuracy Matrix \((CNN|NME)\):\s*")
_PYCIL_ROUNDING = 0.011  # it rounds each group and each task to two decimals
_GROUPS_ARE_NOT_TASKS = (
    "its accuracies are not by task: PyCIL groups the classes in tens, and these tasks are not whole groups of equal "
    "size. Make its `accuracy` function group them by task, and run again."
)

_FACIL_RESULT = re.compile(r"(acc|forg|w?avg_accs)_(tag|taw)\b")
_FACIL_SUMMARY = re.compile(r"^TAg Acc\s*$([^*]*)\*", re.MULTILINE)


def read_mammoth(text: str, choices: Choices) -> Matrix | None:
    """logs.pyd, which gains a line for each run. A line is a printed dictionary, and is never evaluated."""
    if "accmean_task1" not in text or not (lines := _MAMMOTH_RUN.findall(text)):
        return None
    runs = {str(at): run for at, run in enumerate(lines, 1)}
    asked = {"seed": str(choices.seed), "buffer_size": str(choices.buffer)}
    alike = [at for at, run in runs.items() if all(_argument(run, name) == value for name, value in asked.items())]
    which = f"run to read ({len(alike)} of its {len(runs)} have this seed and buffer size), by its line"
    run = runs[at := chosen((choices.key is None and alike) or runs, choices.key, which)]
    if "}" not in run.rpartition("accuracy_")[2]:
        raise InputError(f"line {at} is cut short. Copy the file again.")
    for name in ("joint", "eval_future", "validation"):
        if _argument(run, name) not in _OFF:
            raise InputError(f"this run had `{name}` set, so Mammoth logged no test of the tasks so far after each.")
    if (buffer := _argument(run, "buffer_size")) not in ("None", asked["buffer_size"]):
        raise InputError(f"the run's own buffer_size is {buffer}. Give --buffer {buffer}.")

    # Its `task` numbers count tests, of which `eval_epochs` makes several in a task. The last one stands.
    tests: dict[int, dict[int, float]] = {}
    for tested, test, accuracy in _MAMMOTH_ACCURACY.findall(run):
        tests.setdefault(int(test), {})[int(tested)] = float(accuracy)
    if not tests:
        raise InputError("Mammoth logged only means for this run. It logs each task's accuracy under class-il.")
    rows = list({len(test): [test[task] for task in sorted(test)] for _, test in sorted(tests.items())}.values())
    source = f"line {at} of Mammoth's logs.pyd (seed {_argument(run, 'seed')})"
    return Matrix(rows, source, may_be_cut_short=_argument(run, "stop_after") not in _OFF)


def _argument(run: str, name: str) -> str:
    found = re.search(rf"""['"]{name}['"]: *([^\s,}}]+)""", run)
    return found[1] if found else "None"


def read_pycil(text: str, choices: Choices) -> Matrix | None:
    """Its .log file, with a line of grouped accuracies after each task, or the matrix that it prints at the end."""
    if "CNN: {'total'" in text or "NME: {'total'" in text:
        return _pycil_log(text, choices)
    if not (found := list(_PYCIL_PRINTED.finditer(text))):
        return None
    is_one_run = len({each[1] for each in found}) == len(found)
    entries = {each[1] if is_one_run else f"{at}.{each[1]}": each for at, each in enumerate(found, 1)}
    heading = entries[chosen(entries, choices.key, "classifier's matrix to read")]
    table = printed_array(text[heading.end() :])
    if not table or any(len(row) != len(table) for row in table):
        raise InputError("the matrix under its heading is cut short. Copy it again.")
    if len(table) > 1 and not any(map(float, table[-1])):
        raise InputError(f"its last task has no accuracy. Either the run did not finish, or {_GROUPS_ARE_NOT_TASKS}")
    if len(table) > 10:
        raise InputError("PyCIL prints its groups sorted as text, with 100-109 before 20-29. Import its .log file.")
    rows = [[float(table[task][after]) for task in range(after + 1)] for after in range(len(table))]
    return Matrix(rows, f"PyCIL's printed {heading[1]} matrix")


def _pycil_log(text: str, choices: Choices) -> Matrix:
    """A file gains every repeat of its run, and all the seeds of one command."""
    before, *parts = _PYCIL_SEED.split(text)
    runs = [
        (seed, run) for seed, run in zip(["", *parts[::2]], [before, *parts[1::2]], strict=True) if "'total'" in run
    ]
    runs = [each for each in runs if each[0] == str(choices.seed)] or runs
    entries = {
        name if len(runs) == 1 else f"{at}.{name}": (name, seed, run)
        for at, (seed, run) in enumerate(runs, 1)
        for name in ("CNN", "NME")
        if f"{name}: {{'total'" in run
    }
    which = "classifier to read" if len(runs) == 1 else "run and classifier"
    name, seed, run = entries[chosen(entries, choices.key, which)]
    rows, ends = [], [0]  # a task is the groups that its line adds
    for line in (found[2] for found in _PYCIL_GROUPED.finditer(run) if found[1] == name):
        values = {group: float(value) for group, value in _PYCIL_ENTRY.findall(line)}
        groups = [value for group, value in values.items() if "-" in group]
        new = groups[ends[-1] :]
        if not new or abs(fmean(new) - values.get("new", new[-1])) > _PYCIL_ROUNDING:
            raise InputError(_GROUPS_ARE_NOT_TASKS)
        ends.append(len(groups))
        rows.append([fmean(groups[start:end]) for start, end in pairwise(ends)])
    if "Learning on" in run.rpartition(f"{name}: {{'total'")[2]:
        raise InputError(f"the run did not finish: it was stopped in task {len(rows) + 1}. Finish it, or leave it out.")
    sizes = tuple(int(end) - int(start) for start, end in re.findall(r"Learning on (\d+)-(\d+)", run))
    return Matrix(
        rows,
        f"the {name} lines of PyCIL's log (seed {seed or 'not logged'})",
        task_sizes=sizes if len(set(sizes)) > 1 else (),
        # Older versions log no ending. They announce the next task at once, and their datasets have whole hundreds.
        may_be_cut_short="Forgetting (CNN)" not in run and not (sizes and sum(sizes) % 100 == 0),
    )


def read_facil_results(table: Cells, path: Path, choices: Choices) -> Matrix | None:
    """results/acc_tag-DATE.txt. Only the name tells its files apart; under another, one is read as any table is."""
    if not (named := _FACIL_RESULT.match(path.name)):
        return None
    if named[1] != "acc":
        held = "forgetting" if named[1] == "forg" else "means"
        raise InputError(f"it is FACIL's table of {held}. Import the acc_tag file beside it.")
    return read_table(table, path, choices, f"FACIL's {named[0]}")


def read_facil_log(text: str, _choices: Choices) -> Matrix | None:
    """The summary that ends stdout-DATE.txt."""
    if "TAg Acc" not in text and "TAg acc=" not in text:
        return None
    summaries = _FACIL_SUMMARY.findall(text + "*")
    if not summaries and "TAg acc=" in text:
        raise InputError("the run did not finish: FACIL printed no summary. Finish it, or leave it out.")
    if len(summaries) > 1:
        raise InputError(f"it holds {len(summaries)} runs. Import each one's results/acc_tag file.")
    lines = [re.findall(r"(?<![\d.])([\d.]++)%", line.partition("Avg")[0]) for line in "".join(summaries).splitlines()]
    rows = [[float(value) for value in line] for line in lines if line]
    if not rows or any(len(row) != len(rows) for row in rows):
        return None
    return Matrix([row[:task] for task, row in enumerate(rows, 1)], "FACIL's printed TAg Acc, to one decimal")


def read_mkd_ocl(table: Cells, path: Path, choices: Choices) -> Matrix | None:
    """acc.csv, or ncm.csv from a learner with no classifier. Its columns are `task 0`, `task 1` and so on."""
    is_one_column = len(table) > 1 and len(table[0]) == 1
    if is_one_column and path.name in ("avg.csv", "avg_forgetting.csv", "runs_accs.csv", "runs_fgts.csv"):
        raise InputError("it is mkd_ocl's table of means. Import the acc.csv or ncm.csv of a run.")
    if len(table) < 2 or [cell.text for cell in table[0]] != [f"task {at}" for at in range(len(table[0]))]:
        return None
    if table[1][0].is_number and any(not cell.is_blank for cell in table[1][1:]):
        return None
    # Its table of forgetting has the same header, an empty first row, and nothing on the diagonal.
    if len(table) == len(table[0]) and table[1][0].row > 2 and all(row[-1].is_blank for row in table[1:]):
        raise InputError("it is mkd_ocl's table of forgetting. Import the acc.csv or ncm.csv beside it.")
    return read_table(table, path, choices, "mkd_ocl's table")
