"""Each dataset's methods, ranked by final accuracy, with what they cost."""

from collections.abc import Iterable
from dataclasses import dataclass

from oclbench.records.cells import TableRuns, Value
from oclbench.specs.tables import CellAddress, Scenario
from oclbench.support.values import grouped
from oclbench_reports.sheet import Sheet

_IMAGES = ("images_forward", "images_backward")
_COSTS = ("flops", *_IMAGES, "kept_megabytes", "train_seconds")


@dataclass(frozen=True)
class Ranking:
    """One column of one table. Other columns have other settings, so their methods are not ranked with these."""

    sheet: Sheet
    table_runs: TableRuns  # with accuracy and the costs among its metrics
    scenario: Scenario
    lines: list[tuple[int | None, Value]]  # the best first; an accuracy that cannot be compared has no rank

    @property
    def costs(self) -> list[str]:
        """Those that any row has. Counts of images are needless if every row has its FLOPs."""
        known = {name: [self.table_runs.values[line.place, name].n for _, line in self.lines] for name in _COSTS}
        return [name for name in _COSTS if any(known[name]) and not (name in _IMAGES and all(known["flops"]))]


def rankings(sheets: Iterable[Sheet]) -> dict[str, list[Ranking]]:
    """By dataset, the fullest first. Tables share runs, so a column is left out if another has all of its results."""
    columns = [
        (sheet, scenario, {sheet.table_runs.cell(place).source for place in _done(sheet.table_runs, scenario)})
        for sheet in sheets
        if sheet.table_runs.table.protocol and not sheet.table_runs.manifest.smoke
        for scenario in sheet.table_runs.table.scenarios
    ]
    columns.sort(key=lambda column: (-len(column[2]), "acc" not in column[0].table_runs.table.metrics))
    found = [
        _ranking(sheet, scenario)
        for number, (sheet, scenario, results) in enumerate(columns)
        if len(results) > 1 and not any(results <= others for *_, others in columns[:number])
    ]
    if all(each.table_runs.table.rank for each in found):  # the tables are rankings already
        return {}
    by_dataset = grouped(found, lambda each: each.scenario.dataset).values()
    return {own[0].table_runs.headings(own[0].scenario)[0]: own for own in by_dataset}


def _done(table_runs: TableRuns, scenario: Scenario) -> list[CellAddress]:
    return [place for place in table_runs.places if place.scenario == scenario and table_runs.cell(place).done]


def _ranking(sheet: Sheet, scenario: Scenario) -> Ranking:
    table_runs = sheet.table_runs.with_metrics(["acc", *_COSTS])
    lines = [table_runs.values[place, "acc"] for place in _done(table_runs, scenario)]
    lines.sort(key=lambda line: (not line.is_comparable, -(line.mean or 0)))
    printed = [round(line.mean or 0, 2) for line in lines]  # means that print alike share a rank
    ranks = [printed.index(mean) + 1 if line.is_comparable else None for mean, line in zip(printed, lines, strict=True)]
    return Ranking(sheet, table_runs, scenario, list(zip(ranks, lines, strict=True)))
