"""The files that Avalanche, Mammoth, PyCIL, FACIL and mkd_ocl write. Each reader returns None for any other file.

They were checked against the source at the commits eb075be, e75a491, 87cc411, e09d2c8 and 8796e3d, in that order.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from statistics import fmean

from oclbench.exchange.matrix import Choices, Matrix, Order, chosen, unfinished
from oclbench.exchange.tables import Cell, Cells, printed_array
from oclbench.support.advice import flag
from oclbench.support.errors import InputError, shortened

Score = tuple[int, int, float]  # the experience last trained, the one tested, and the accuracy as a fraction

_AVALANCHE_COLUMNS = ("training_exp", "eval_exp", "eval_accuracy")
_METRIC = r"Top1_Acc_Exp/eval_phase/(\w+)_stream/(?:Task\d+/)?Exp(\d+)"
_TASK_LABEL = re.compile(r"Top1_Acc_Exp/eval_phase/\w+/Task0*[1-9]")  # without task identities, every label is 0
_LEAST_RISE = 1.25  # of a task's accuracy when it is learned; a guess between two classes is already half right
_EVENT = re.compile(rf"(Start|End) of training phase|Starting training on experience (\d+)|{_METRIC} = (\S+)")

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

_FACIL_SUMMARY_FILE = re.compile(r"(forg|w?avg_accs)_(tag|taw)\b")
_FACIL_SUMMARY = re.compile(r"^TAg Acc\s*$([^*]*)\*", re.MULTILINE)


def read_avalanche_csv(table: Cells, choices: Choices) -> Matrix | None:
    """Reads the eval_results.csv of Avalanche's `CSVLogger`."""
    for at, row in enumerate(table[:20]):
        header = [re.sub("[^a-z]+", "_", cell.text.lower()).strip("_") for cell in row]
        if {"training_accuracy", "training_exp"} <= set(header):
            raise InputError("it is Avalanche's log of training. Import the eval_results.csv beside it.")
        if set(_AVALANCHE_COLUMNS) <= set(header):
            lines = [[each[header.index(name)] for name in _AVALANCHE_COLUMNS] for each in table[at + 1 :]]
            # Before any training, `training_exp` is None. Footers have no experience at all.
            scores = [_score(*line) for line in lines if line[0].is_number or line[1].is_number > line[0].is_blank]
            return _avalanche_matrix(scores, "Avalanche's eval_results.csv", choices)
    return None


def _score(trained: Cell, tested: Cell, accuracy: Cell) -> Score:
    for cell in (trained, tested, accuracy):
        if not 0 <= cell.value < 1e15:
            raise InputError(f"{cell.place} needs a number, and holds '{shortened(cell.text)}'. Copy the file again.")
    return int(trained.value), int(tested.value), accuracy.value / (100 if "%" in accuracy.text else 1)


def read_avalanche_log(text: str, choices: Choices) -> Matrix | None:
    """Reads what Avalanche's `TextLogger` prints."""
    if "-- >> Start of " not in text:
        return None
    streams: dict[str, list[Score]] = defaultdict(list)
    trained, is_training, is_tested = None, False, False
    for event in _EVENT.finditer(text):
        phase, experience, stream, tested, accuracy = event.groups()
        if phase:
            is_training, is_tested = phase == "Start", False
        elif experience:
            trained = int(experience)
        elif trained is not None and not is_training:  # a test during training is a validation
            streams[stream].append((trained, int(tested), float(accuracy)))
            is_tested = True
    if not streams:
        raise InputError("this Avalanche log has no Top1_Acc_Exp after training. Log accuracy for each experience.")
    if not is_tested:
        raise InputError("the run did not finish: no test follows its last training. Finish it, or leave it out.")
    matrix = _avalanche_matrix(_of_test_stream(streams, choices.key), "Avalanche's text log", choices)
    return replace(matrix, task_aware=bool(_TASK_LABEL.search(text)))


def read_avalanche_metrics(table: Cells, choices: Choices) -> Matrix | None:
    """Reads a list of the dictionaries that Avalanche's `eval` returned, as JSON or a data frame."""
    streams: dict[str, list[Score]] = defaultdict(list)
    named = [(cell.column - 1, found) for row in table[:1] for cell in row if (found := re.search(_METRIC, cell.text))]
    for trained, row in enumerate(table[1:] if named else ()):
        for at, found in named:
            if row[at].is_number:
                streams[found[1]].append((trained, int(found[2]), row[at].value))
    if not streams or any(accuracy > 1 for scores in streams.values() for *_, accuracy in scores):
        return None
    scores = _of_test_stream(streams, choices.key)
    matrix = _avalanche_matrix(scores, "Avalanche's metrics", choices, names_training=False)
    return replace(matrix, task_aware=any(_TASK_LABEL.search(found[0]) for _, found in named))


def _of_test_stream(streams: dict[str, list[Score]], key: str | None) -> list[Score]:
    return streams["test" if "test" in streams else chosen(streams, key, "stream")]


def _avalanche_matrix(scores: list[Score], source: str, choices: Choices, *, names_training: bool = True) -> Matrix:
    tests, tested = _tests(scores), list(dict.fromkeys(task for _, task, _ in scores))
    if not tests:
        raise InputError("the run did not finish: nothing was tested after training. Finish it, or leave it out.")
    trained = [experience for experience, _ in tests]
    # In an online stream, `training_exp` counts minibatches, so only the order of the tests tells the tasks apart.
    if names_training and set(trained) <= set(tested) and not (len(set(trained)) == 1 and len(tests) == len(tested)):
        after = _one_test_each(tests, choices.key)
    else:
        after = _in_order([test for _, test in tests], tested, choices.order)
    order = list(after)
    if len(order) < len(tested):
        raise unfinished(len(order), len(tested))
    for count, task in enumerate(order, 1):
        if missing := [each for each in order[:count] if each not in after[task]]:
            raise InputError(
                f"experience {missing[0]} was not tested after experience {task}. If the run did not finish, leave "
                "it out; otherwise evaluate on the whole test stream."
            )
    rows = [[100 * after[task][each] for each in order[:count]] for count, task in enumerate(order, 1)]
    return Matrix(rows, source, may_be_cut_short=len(after[order[0]]) < len(order))


def _tests(scores: Iterable[Score]) -> list[tuple[int, dict[int, float]]]:
    """Each pass over the test stream, with the experience that it followed."""
    tests: list[tuple[int, dict[int, float]]] = []
    for trained, tested, accuracy in scores:
        if not tests or tests[-1][0] != trained or tested in tests[-1][1]:
            tests.append((trained, {}))
        tests[-1][1][tested] = accuracy
    return tests


def _in_order(tests: list[dict[int, float]], tasks: list[int], order: Order | None) -> dict[int, dict[int, float]]:
    """The test after each task, where the file does not name it. Without `order`, each must show its task rise."""
    if len(tests) > len(tasks):
        raise InputError(f"it has {len(tests)} tests of {len(tasks)} tasks. Keep the one after each task of one run.")
    after = dict(zip(tasks if order == "file" else sorted(tasks), tests, strict=False))
    for at, (task, test) in enumerate(() if order else after.items()):
        before = [earlier[task] for earlier in tests[:at] if task in earlier]
        if before and task in test and test[task] <= _LEAST_RISE * max(before):
            raise InputError(
                f"it does not say which task each test followed, and test {at + 1} does not show experience {task} "
                "being learned, so it may hold several runs. Keep one run in each file, tested after each task. "
                f"If it is that already, give {flag('order', 'number')}, or "
                f"{flag('order', 'file')} for the order that it lists tasks in."
            )
    return after


def _one_test_each(tests: list[tuple[int, dict[int, float]]], key: str | None) -> dict[int, dict[int, float]]:
    """The test after each task. Of several, `key` chooses, since one may be of the training images."""
    passes: dict[int, list[dict[int, float]]] = {}
    for trained, test in tests:
        if trained in passes and trained != next(reversed(passes)):
            raise InputError(f"it returns to experience {trained}, so it holds several runs. Keep one in each file.")
        passes.setdefault(trained, []).append(test)
    first, last = ({trained: each[at] for trained, each in passes.items()} for at in (0, -1))
    is_last = first == last or chosen(("first", "last"), key, "of the tests after a task counts") == "last"
    return last if is_last else first


def read_mammoth(text: str, choices: Choices) -> Matrix | None:
    """Reads Mammoth's logs.pyd, where each run is a line: a printed dictionary, which is never evaluated."""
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
        raise InputError(f"the run's own buffer_size is {buffer}. Give {flag('buffer', buffer)}.")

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
    """Reads PyCIL's .log file, with grouped accuracies after each task, or the matrix that it prints at the end."""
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
    """Reads one run of a .log file, which gains every repeat of a run and all the seeds of one command."""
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


def read_facil_log(text: str, _choices: Choices) -> Matrix | None:
    """Reads the summary that ends FACIL's stdout-DATE.txt."""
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


def refuse_summaries(table: Cells, path: Path) -> None:
    """Refuses the tables of means and forgetting that FACIL and mkd_ocl write. Their accuracies are plain tables."""
    if _FACIL_SUMMARY_FILE.match(path.name):
        raise InputError("it is FACIL's table of forgetting or of means. Import the acc_tag file beside it.")
    if len(table) < 2:
        return
    # mkd_ocl's table of forgetting has a column for each task, an empty first row, and nothing on the diagonal.
    header, *rows = table
    has_its_header = [cell.text for cell in header] == [f"task {at}" for at in range(len(table))]
    if has_its_header and rows[0][0].row > 2 and all(cell.is_blank for cell in (*rows[0][1:], rows[-1][-1])):
        raise InputError("it is mkd_ocl's table of forgetting. Import the acc.csv or ncm.csv beside it.")
