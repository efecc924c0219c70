"""Rewrites the marked blocks of the manual from results/ and from the code. `make docs` runs it.

A block lies between `<!-- generated: KIND ARGUMENTS -->` and `<!-- end -->`. KIND is a function below that `BLOCKS`
lists, and the arguments are split as in a shell.
"""

import inspect
import io
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from contextlib import chdir, redirect_stdout
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from types import FunctionType, MethodType
from typing import Any, get_origin

import oclbench
import oclbench_methods
from oclbench.api.setting_up import describe_options
from oclbench.cli.main import main
from oclbench.records.cell_runs import CellRuns, Pairing
from oclbench.records.metrics import metric
from oclbench.records.statistics import summarise
from oclbench.specs.settings import as_typed
from oclbench.training.interface.needs import Need
from oclbench.training.interface.part import Part
from oclbench.training.registry import BUILT_IN
from oclbench_reports.findings import findings_of
from oclbench_reports.gather import Results, read_results
from oclbench_reports.verification import Verification, verify
from oclbench_reports.writers.plain import escape

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_BLOCK = re.compile(r"(?ms)^(<!-- generated: ([^\n]*) -->)$.*?^(<!-- end -->)$")
_DEFINED = (FunctionType, MethodType, property, cached_property)


def results(table: str, *metrics: str) -> str:
    """Our mean and standard deviation, for each row that has been run."""
    rows = [[name, len(cell.done), *(_summary(cell, each) for each in metrics)] for name, cell in _cells(table).items()]
    return _table(["Method", "Seeds", *map(_heading, metrics)], rows)


def published(table: str, *metrics: str) -> str:
    """The same, with each number's published value and verdict."""
    compared = {(each["row"], each["metric"]): each for each in _verification(table).as_json()["cells"] if each["n"]}

    def beside(row: str, name: str) -> list[str]:
        paper, verdict = compared[row, name]["published"], compared[row, name]["verdict"]
        printed = f"{paper['mean']:.2f} ± {paper['spread']:.2f}"
        return [_with_minus(printed), f"**{verdict}**" if verdict in ("higher", "lower") else verdict]

    rows = [
        [row, len(cell.done), *(text for name in metrics for text in (_summary(cell, name), *beside(row, name)))]
        for row, cell in _cells(table).items()
    ]
    headers = [text for name in metrics for text in (f"Our {_heading(name)}", "Published", "Verdict")]
    return _table(["Method", "Seeds", *headers], rows)


def differences(table: str, metrics: str, *pairs: str) -> str:
    """Each pair is written `ROW minus ROW`."""

    def difference(pair: str, name: str) -> str:
        gain = Pairing(*(_cells(table)[row] for row in pair.split(" minus "))).gain(metric(name))
        if gain is None:
            raise ValueError(f"The results hold no paired seeds for '{pair}'.")
        return _with_minus(" ".join(gain.parts(metric(name).decimals)))

    names = metrics.split(",")
    rows = [[pair, *(difference(pair, name) for name in names)] for pair in pairs]
    return _table(["Paired difference [95% interval]", *map(_heading, names)], rows)


def leaderboard() -> str:
    """The shipped rows, best first, and those that have not been run."""
    runs, rows = _shipped().tables["leaderboard"], []
    for place in (place for place in runs.places if runs.cell(place).done):
        acc, flops, kept = (runs.values[place, name] for name in ("acc", "flops", "kept_megabytes"))
        gain = _with_minus(" ".join(acc.gain.parts(2))) if acc.gain else ""
        cell, costs = runs.cell(place), (f"{flops.mean:.0f}", f"{kept.mean:.1f}")
        rows.append([runs.row_name(place.row), _summary(cell, "acc"), gain, _summary(cell, "probe_acc"), *costs])
    table = _table(["Method", "Acc ↑", "Gain over ER [95% interval]", "Probed Acc ↑", "TFLOPs", "Kept (MB)"], rows)
    unrun = ", ".join(runs.row_name(place.row) for place in runs.places if not runs.cell(place).done)
    return table + f"\n\nNot shipped yet: {unrun}." * bool(unrun)


def by_dataset(table: str) -> str:
    """Our final accuracy, for a table with one column for each dataset."""
    runs = _results().tables[table]
    datasets = runs.manifest.dataset_titles
    cells = {(runs.row_name(place.row), place.scenario.dataset): runs.cell(place) for place in runs.places}
    rows = [[row, *(_summary(cells[row, dataset], "acc") for dataset in datasets)] for row in runs.row_names]
    return _table(["Method", *datasets.values()], rows)


def reached(table: str, row: str, printed: str) -> str:
    """The final accuracies in the paper's table `printed` that are no higher than our mean for `row`."""
    runs, lines = _results().tables[table], []
    for place in (place for place in runs.places if runs.row_name(place.row) == row):
        ours, dataset = fmean(runs.cell(place).by_seed(metric("acc")).values()), place.scenario.dataset
        numbers = [each for each in _results().literature.numbers if (each.table, each.dataset) == (printed, dataset)]
        lower = [each for each in numbers if each.mean <= ours]
        for buffer in sorted({each.buffer for each in lower}):
            named = [
                f"{_parts('methods')[each.method]['title']} {each.mean:.2f}" for each in lower if each.buffer == buffer
            ]
            lines.append([runs.manifest.dataset_titles[dataset], f"{ours:.2f}", buffer, ", ".join(named)])
    return _table(["Dataset", row, "Buffer", "Published results that it reaches"], lines)


def verdicts() -> str:
    verification = _verification("all")
    counts = [f"{n} {verdict}" for verdict, n in verification.counts.items() if not verdict.startswith("not ")]
    return (
        f"`bench verify` compares {verification.compared} results with a published number: {', '.join(counts)}.\n"
        f"Another {verification.counts['not run']} published results have not been run."
    )


def overview() -> str:
    """The lines on which the report's page opens."""
    papers = findings_of(_verification("all"), _results())
    return "\n".join(f"- **{each.paper.name}.** {escape(' '.join(each.summary))}" for each in papers)


def output(*words: str) -> str:
    """A command of `bench` and what it prints in the checkout. A number first keeps only that many lines."""
    most, arguments = (int(words[0]), words[1:]) if words[0].isdigit() else (None, words)
    with chdir(ROOT), redirect_stdout(io.StringIO()) as printed:
        main(arguments)
    lines = [line.rstrip() for line in printed.getvalue().splitlines()]
    shown = lines[:most] + ["…"] * (lines[:most] != lines)
    return "\n".join(["```console", f"$ bench {shlex.join(arguments)}", *shown, "```"])


def needs() -> str:
    """Each need, and the methods and add-ons that declare it."""
    parts = [*BUILT_IN.methods.values(), *BUILT_IN.add_ons.values()]
    rows = [[need.value.capitalize(), ", ".join(part.title for part in parts if need in part.needs)] for need in Need]
    return _table(["Need", "Declared by"], rows)


def settings() -> str:
    rows = [_setting(name, field) for name, field in describe_options(oclbench.Settings).items()]
    return _table(["Setting", "Default", "Meaning"], rows)


def options() -> str:
    """The names of each method's and add-on's options. `bench list` explains them."""
    rows = [
        [f"`{name}`{suffix}", _as_code(part["options"])]
        for kind, suffix in (("methods", ""), ("add-ons", " (add-on)"))
        for name, part in _parts(kind).items()
        if part["options"]
    ]
    return _table(["Method", "Options"], rows)


def tables() -> str:
    return _as_code(oclbench.available("tables")["id"]) + "."


def api(package: str) -> str:
    """Each public name, with the first paragraph of its docstring."""
    module = import_module(package)
    return _table(["Name", "What it is"], [_described(name, getattr(module, name)) for name in sorted(module.__all__)])


def members(name: str) -> str:
    """What a class's docstring lists under `Attributes:`, and each member with a docstring that is not for the core."""
    owner = Part if name == "Part" else getattr(oclbench, name)
    attributes = re.findall(r"(?m)^    (\w+): (.*)", inspect.cleandoc(owner.__doc__ or "").partition("Attributes:")[2])
    defined = [(key, getattr(owner, key)) for key in vars(owner) if not key.startswith("_")]
    described = [_described(key, each) for key, each in defined if isinstance(each, _DEFINED)]
    rows = [(f"`{key}`", text) for key, text in attributes]
    rows += [(key, text) for key, text in described if text and not text.startswith("For the core")]
    return _table(["Member", "Meaning"], rows)


BLOCKS: list[Callable[..., str]] = [
    *(results, published, differences, leaderboard, by_dataset, reached, verdicts, overview, output),
    *(needs, settings, options, tables, api, members),
]


def refreshed(text: str) -> str:
    def block(found: re.Match[str]) -> str:
        kind, *arguments = shlex.split(found[2])
        write = {each.__name__: each for each in BLOCKS}[kind]
        return f"{found[1]}\n\n{write(*arguments)}\n\n{found[3]}"

    return _BLOCK.sub(block, text)


@cache
def _results() -> Results:
    return read_results(ROOT / "results")


@cache
def _shipped() -> Results:
    with TemporaryDirectory() as empty:
        return read_results(Path(empty), ["leaderboard"])


@cache
def _verification(table: str) -> Verification:
    return verify(_results(), [table], margin=2)


@cache
def _parts(kind: Any) -> dict[str, Any]:
    return {part["name"]: part for part in oclbench.available(kind).to_dict("records")}


def _cells(table: str) -> dict[str, CellRuns]:
    """By row, for one column. Where several have results, `TABLE@LABEL` names it."""
    name, _, label = table.partition("@")
    runs = (_results().tables | _shipped().tables)[name]
    places = [place for place in runs.places if runs.cell(place).done and label in ("", place.scenario.label)]
    if len({place.scenario for place in places}) != 1:
        raise ValueError(f"Table {table} must have results in exactly one column.")
    return {runs.row_name(place.row): runs.cell(place) for place in places}


def _summary(cell: CellRuns, name: str) -> str:
    of = metric(name)
    return _with_minus(summarise(list(cell.by_seed(of).values())).text(of.decimals))


def _heading(name: str) -> str:
    of = metric(name)
    return " ".join(filter(None, (of.group, of.label, "↑" if of.higher_is_better else "↓")))


def _with_minus(numbers: str) -> str:
    return numbers.replace("-", "−")


def _as_code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _setting(name: str, field: dict[str, Any]) -> list[str]:
    choices = f". One of {_as_code(field['choices'])}" if field["choices"] else ""
    default = f"`{as_typed(field['default'])}`" if field["default"] != "" else ""
    return [f"`{name}`", default, field["description"].replace("|", r"\|") + choices]


def _described(name: str, value: Any) -> tuple[str, str]:
    """The name, with the arguments of whatever a user calls, and the first paragraph of its docstring."""
    is_constructed = name in oclbench_methods.__all__ and "__init__" in vars(value)
    if isinstance(value, FunctionType | MethodType) or is_constructed:
        parameters = [each for each in inspect.signature(value).parameters.values() if each.name != "self"]
        name += f"({', '.join('**' * (each.kind is each.VAR_KEYWORD) + each.name for each in parameters)})"
    text = f"The type `{re.sub(r'[a-z]+[.]', '', str(value))}`." if get_origin(value) else value.__doc__ or ""
    return f"`{name}`", " ".join(text.partition("\n\n")[0].split()).replace("|", r"\|")


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [headers, ["---"] * len(headers), *rows])


if __name__ == "__main__":
    for page in PAGES:
        if (new := refreshed(old := page.read_text(encoding="utf-8"))) != old:
            page.write_text(new, encoding="utf-8")
            print(f"Rewrote {page.relative_to(ROOT)}")
