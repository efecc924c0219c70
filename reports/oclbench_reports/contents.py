"""What the page and the document both hold, in their order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from oclbench.records.cells import TableRuns
from oclbench_reports.claims import ClaimTest
from oclbench_reports.findings import PaperFindings, findings_of
from oclbench_reports.gather import Results
from oclbench_reports.listings import Listing
from oclbench_reports.outline import Outline, make_outline
from oclbench_reports.sheet import Sheet
from oclbench_reports.verification import verify


@dataclass(frozen=True)
class Contents:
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
    cells = [cell for cell in verification.cells if (cell[0].name, cell[1].row) not in hidden]
    verification = replace(verification, cells=cells)
    papers = findings_of(verification, results)
    if not any(paper.has_results for paper in papers):
        return Contents(outline, [], [], margin, results.tables)
    return Contents(outline, papers, verification.listings(), margin, results.tables)
