"""What the page and the document both hold, in their order."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from oclbench.records.cells import TableRuns
from oclbench.records.manifests import Manifest
from oclbench.records.record import Record
from oclbench.specs.settings import as_assignments
from oclbench.specs.tables import LEADERBOARD, Scenario, Table, table_id, table_ids
from oclbench.support.values import grouped
from oclbench_reports.claims import ClaimTest
from oclbench_reports.findings import PaperFindings, findings_of
from oclbench_reports.gather import Results
from oclbench_reports.listings import Listing
from oclbench_reports.published import Literature
from oclbench_reports.sheet import Sheet
from oclbench_reports.verification import verify


@dataclass(frozen=True)
class Family:
    """A table and its variations, as far as they have been run."""

    sheets: list[Sheet]  # the plain one first
    is_own: bool  # no paper's, or with rows that the user added

    @property
    def table_id(self) -> str:
        return self.sheets[0].table_runs.table_id

    @property
    def title(self) -> str:
        return self.sheets[0].table_runs.table.title

    @property
    def has_plain(self) -> bool:
        return not self.sheets[0].table_runs.changes


@dataclass(frozen=True)
class UnrunTable:
    """A table with no result yet, and what it would take to run."""

    title: str
    runs: int
    datasets: list[str]
    command: str  # none for a user's table, whose file a results folder does not name


@dataclass(frozen=True)
class Outline:
    """A report's tables in order: the user's own may lead, and those with no result come last."""

    leading: list[Family]  # before the papers
    following: list[Family]
    unrun: list[UnrunTable]
    commands: dict[str, str]  # by name, what runs the whole of a table, where that is known

    @property
    def sheets(self) -> list[Sheet]:
        return [sheet for family in self.leading + self.following for sheet in family.sheets]


def make_outline(sheets: Sequence[Sheet], literature: Literature, results: Path, *, is_whole: bool) -> Outline:
    """Orders the sheets. A report of the whole folder also lists the known tables that nobody has asked for."""
    by_id = grouped(sorted(filter(_has_run, sheets), key=_rank), lambda sheet: sheet.table_runs.table_id)
    families = [Family(found, any(_is_own(each.table_runs, literature) for each in found)) for found in by_id.values()]
    leading = [family for family in families if family.is_own] if _is_own_project(families) else []
    following = [family for family in families if not (leading and family.is_own)]

    names, planned = _names_to_run(literature, results), {sheet.name: sheet.table_runs for sheet in sheets}
    commands = {name: _command(given) for name, given in names.items()} | {
        name: _command(names[each.table_id], each.manifest) if each.table_id in names else ""
        for name, each in planned.items()
    }
    tables = (literature.tables if is_whole else {}) | {name: each.table for name, each in planned.items()}
    # The leaderboard has its shipped runs, even where this report does not show it.
    begun = {LEADERBOARD, *(sheet.name for family in families for sheet in family.sheets)}
    unrun = [
        _unrun(table, planned[name].changes if name in planned else "", commands.get(name, ""))
        for name, table in tables.items()
        if name not in begun
    ]
    return Outline(leading, following, unrun, commands)


def runs_in(sheets: Iterable[Sheet]) -> list[Record]:
    """The records that the sheets show, each once."""
    cells = (cell for sheet in sheets for cell in sheet.table_runs.shown_cells.values())
    return list({record.id: record for cell in cells for record in cell.records}.values())


def _has_run(sheet: Sheet) -> bool:
    return any(cell.records or cell.absence for cell in sheet.table_runs.shown_cells.values())


def _rank(sheet: Sheet) -> tuple[bool, bool, bool, float, int]:
    """The fullest first. Runs outside any table, whose manifest has no protocol, are always full and go last."""
    table_runs, (filled, cells) = sheet.table_runs, sheet.filled
    kind = table_runs.manifest.smoke, not table_runs.table.protocol, bool(table_runs.changes)
    return *kind, -filled / max(1, cells), -filled


def _is_own(table_runs: TableRuns, literature: Literature) -> bool:
    is_known = table_runs.table_id in literature.tables and table_runs.table_id != "demo"
    return not is_known or bool(table_runs.manifest.added)


def _is_own_project(families: Sequence[Family]) -> bool:
    """Whether the user's tables lead: they hold the user's code or rows, or at least as many runs as the papers'."""
    own = [sheet for family in families if family.is_own for sheet in family.sheets]
    others = [sheet for family in families if not family.is_own for sheet in family.sheets]
    runs = runs_in(own)
    if any(sheet.table_runs.manifest.added for sheet in own) or any(run.plugins or run.imported for run in runs):
        return True
    return len(runs) >= len(runs_in(sheet for sheet in others if not sheet.table_runs.manifest.smoke))


def _names_to_run(literature: Literature, results: Path) -> dict[str, str]:
    """What `--table` takes, by id. A report holds no absolute path, so the results folder has its default name."""
    names = {name: name for name in table_ids()}
    for file in (file for paper in literature.papers for file in paper.tables):
        for folder in sorted(results.glob("papers/*")):
            if (folder / file).is_file():
                names.setdefault(table_id(str(folder / file)), f"results/papers/{folder.name}/{file}")
    return names


def _command(table: str, manifest: Manifest | None = None) -> str:
    """The command that runs a whole table. Empty if rows were added to it, by flags that a manifest does not keep."""
    words = ["bench", "run", "--table", table]
    if manifest:
        overrides = as_assignments(manifest.overrides)
        words += ["--smoke"] * manifest.smoke + ["--set"] * bool(overrides) + overrides
    return "" if manifest and manifest.added else shlex.join(words)


def _unrun(table: Table, changes: str, command: str) -> UnrunTable:
    datasets = list(dict.fromkeys(scenario.dataset for scenario in table.scenarios))
    return UnrunTable(table.title + f" ({changes})" * bool(changes), count_runs(table), datasets, command)


def count_runs(table: Table) -> int:
    """At most how many runs a table needs. Cells that are written alike count once."""
    setups = set()
    for (dataset, buffer, label), columns in table.scenarios.items():
        for row in (table.rows[number] for number in table.rows_in(Scenario(dataset, buffer, label))):
            settings = frozenset(as_assignments(table.set | columns.set | row.set))
            setups.add((row.method, row.equal_compute, dataset, buffer, columns.protocol or table.protocol, settings))
    return len(setups) * table.seeds


@dataclass(frozen=True)
class Contents:
    """The tables, findings and listings of a report."""

    outline: Outline
    papers: list[PaperFindings]  # none unless the results say something about one
    listings: list[Listing]
    margin: float
    tables: Mapping[str, TableRuns]  # by name, all that a claim may have been tested on

    @property
    def tests(self) -> list[ClaimTest]:
        return [test for paper in self.papers for tests in paper.tested.values() for test in tests]


def make_contents(
    sheets: Sequence[Sheet], results: Results, folder: Path, margin: float, *, is_whole: bool
) -> Contents:
    outline = make_outline(sheets, results.literature, folder, is_whole=is_whole)
    claimed = {claim.table for paper in results.literature.papers for claim in paper.claims}
    real = [sheet for sheet in sheets if not sheet.table_runs.manifest.smoke]
    verifiable = [sheet.name for sheet in real if sheet.comparisons or sheet.table_runs.table_id in claimed]
    if not verifiable:
        return Contents(outline, [], [], margin, results.tables)
    verification = verify(results, [] if is_whole else verifiable, margin)
    hidden = {(sheet.name, row) for sheet in sheets for row in sheet.table_runs.hidden}
    cells = [cell for cell in verification.cells if (cell.ours.table, cell.place.row) not in hidden]
    verification = replace(verification, cells=cells)
    papers = findings_of(verification, results)
    if not any(paper.has_results for paper in papers):
        return Contents(outline, [], [], margin, results.tables)
    return Contents(outline, papers, verification.listings(), margin, results.tables)
