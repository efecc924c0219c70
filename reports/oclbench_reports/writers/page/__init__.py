"""One self-contained web page. It opens on what the results say, and each cell opens to the runs behind it."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from oclbench.records.cells import Value
from oclbench.records.metrics import abbreviations, metric
from oclbench.specs.settings import as_assignments
from oclbench.specs.tables import CellAddress
from oclbench.support.wording import counted, duration
from oclbench_reports.captions import seed_note
from oclbench_reports.figures import SavedFigure, Undrawn, explanations
from oclbench_reports.findings import (
    GAIN_NOTE,
    MOST_TESTS_SHOWN,
    gain_range,
    metric_words,
    outcome_counts,
    p_text,
    published_support,
)
from oclbench_reports.listings import difference_text, evidence_listing
from oclbench_reports.outline import Contents, Family, runs_in
from oclbench_reports.sheet import Sheet, macro_key, trimmed
from oclbench_reports.values import CellValue
from oclbench_reports.writers.page.chart import make_chart
from oclbench_reports.writers.page.ranking import rankings


def to_page(
    contents: Contents,
    figures: Sequence[SavedFigure],
    undrawn: Sequence[Undrawn],
    problems: Sequence[str],
    folder: Path,
) -> str:
    """The page's HTML, with the figures in `folder` embedded."""
    sheets = contents.outline.sheets
    shown, runs = {sheet.name: trimmed(sheet) for sheet in sheets}, runs_in(sheets)
    seconds = sum(run.cost.train_seconds for run in runs)
    return _template().render(
        contents=contents,
        shown=shown,
        rankings=rankings(shown.values()),
        runs=len(runs),
        time=duration(seconds) if seconds else "",
        figures=figures,
        loose_figures=[figure for figure in figures if figure.table not in shown],
        undrawn=lambda sheet: _why_undrawn(sheet, undrawn),
        png=lambda figure: base64.b64encode((folder / f"{figure.name}.png").read_bytes()).decode(),
        problems=problems,
    )


@cache
def _template() -> Template:
    loader = FileSystemLoader(Path(__file__).with_name("templates"))
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["minus"] = lambda numbers: numbers.replace("-", "−")
    environment.globals.update(
        GAIN_NOTE=GAIN_NOTE,
        MOST_TESTS_SHOWN=MOST_TESTS_SHOWN,
        abbreviations=_abbreviations,
        counted=counted,
        cell_details=_details,
        macro_key=macro_key,
        of_seed=_of_seed,
        difference_text=difference_text,
        evidence_listing=evidence_listing,
        gain_range=gain_range,
        make_chart=make_chart,
        macro_of=_macro_of,
        metric_words=metric_words,
        outcome_counts=outcome_counts,
        p_text=p_text,
        seed_note=seed_note,
        published_support=published_support,
    )
    return environment.get_template("page.html")


def _abbreviations(families: Sequence[Family]) -> dict[str, str]:
    used = {name for family in families for sheet in family.sheets for name in sheet.table_runs.table.metrics}
    return {each.title: each.words for each in abbreviations(used)}


def _why_undrawn(sheet: Sheet, undrawn: Sequence[Undrawn]) -> list[str]:
    name = sheet.table_runs.display_name
    return explanations(replace(each, table=name) for each in undrawn if each.table == sheet.name)


def _details(sheet: Sheet, place: CellAddress) -> dict[str, Any]:
    """What a cell opens to: the runs behind it, its gains and verdicts, its settings and its command."""
    table_runs, cell = sheet.table_runs, sheet.table_runs.cell(place)
    lines = [table_runs.values[place, name] for name in table_runs.table.metrics]
    seeds = sorted([*(record.seed for record in cell.records), *cell.missing_seeds]) or range(table_runs.table.seeds)
    return {
        "runs": cell,
        "lines": lines,
        "macros": dict(_macros(sheet, lines)),
        "settings": sorted(as_assignments(cell.records[0].options | cell.records[0].settings)) if cell.records else [],
        "command": table_runs.planned[place].command(seeds) if place in table_runs.planned else "",
    }


def _macros(sheet: Sheet, lines: list[Value]) -> Iterator[tuple[str, str]]:
    """Each key that `macros.tex` defines for a cell's numbers, and what it prints."""
    key = sheet.keys[lines[0].place]
    for line in lines:
        of = sheet.table_runs.metric(line.metric)
        if line.summary:
            yield macro_key(key, line.metric), f"{of.title} {line.summary.text(of.decimals)}"
        if line.gain:
            yield f"{macro_key(key, line.metric)}/gain", f"Gain in {of.title} {line.gain.parts(of.decimals)[0]}"
    if lines[0].cost is not None:
        yield f"{key}/cost", f"Cost {lines[0].cost:.2f}"


def _macro_of(sheet: Sheet, place: CellAddress, value: CellValue) -> str:
    """The key of one printed number, since a row's metrics and gains share a place."""
    for name in sheet.table_runs.table.metrics:
        for values, part in ((sheet.values.by_cell, ""), (sheet.values.gains, "/gain")):
            if values.get((place, name)) is value:
                return macro_key(sheet.keys[place], name) + part
    return ""


def _of_seed(line: Value, seed: int) -> str:
    return f"{line.by_seed[seed]:z.{metric(line.metric).decimals}f}" if seed in line.seeds else ""
