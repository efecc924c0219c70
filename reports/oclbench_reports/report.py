"""Writes a report: every table that has been run in each format, its figures, one document and one page."""

import hashlib
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pandas as pd

from oclbench.records.cells import TableRuns
from oclbench.records.illustrations import Illustration
from oclbench.specs.tables import FigureStyle
from oclbench.support.advice import call, flag
from oclbench.support.errors import InputError
from oclbench.support.files import require_writable, write_text
from oclbench.support.validation import validate
from oclbench.support.wording import choose, some, spelt
from oclbench_reports.comparison import compare
from oclbench_reports.figures import SavedFigure, Undrawn
from oclbench_reports.gather import is_everything, read_results, select, with_hidden
from oclbench_reports.outline import make_contents
from oclbench_reports.published import Paper
from oclbench_reports.sheet import Sheet, make_sheet
from oclbench_reports.writers.document import to_document
from oclbench_reports.writers.latex import to_latex, to_macros
from oclbench_reports.writers.page import to_page
from oclbench_reports.writers.plain import to_csv, to_frame, to_markdown

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from oclbench_reports.figures.catalogue import PlannedFigure

_TABLE_WRITERS = {"tex": to_latex, "md": to_markdown, "csv": to_csv}
_PREFIX = ".unfinished-"
_ABANDONED_AFTER_SECONDS = 3600
_WRITTEN = ".oclbench-written"  # a line for each file of a report: its digest and its name
_COVERS = ("macros.tex", "report.tex", "index.html")  # these speak for all the other files


@dataclass(frozen=True, repr=False)
class Report:
    """What `bench report` made: its tables and figures, and what it left out."""

    sheets: list[Sheet]
    illustrations: list[Illustration]
    papers: list[Paper]
    problems: list[str]  # files, and papers' numbers and claims, that were left out
    results: Path
    figures: list[SavedFigure] = field(default_factory=list)  # those that were written
    undrawn: list[Undrawn] = field(default_factory=list)  # those that could not be

    def __repr__(self) -> str:
        return (
            f"<Report of {', '.join([each.name for each in self.sheets] + [each.name for each in self.illustrations])}>"
        )

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Each table by name, with the rows and columns of its CSV."""
        return {sheet.name: to_frame(sheet) for sheet in self.sheets}

    @property
    def figure_names(self) -> list[str]:
        """Every figure that the results allow, written or not."""
        return [name for name, each in self._plan(FigureStyle()).items() if not isinstance(each, Undrawn)]

    def figure(self, name: str, **style: Any) -> "Figure":
        """Draws one figure afresh. pyplot does not track it, so it needs no closing.

        `name` may be a kind, if there is one figure of it. `style` has the keys of a table file's `style`.
        """
        planned = self._plan(validate(FigureStyle, style, "figure"))
        if not planned:
            raise InputError(f"Unknown figure '{name}'. The tables of this report have no figures.")
        drawn = [key for key, each in planned.items() if not isinstance(each, Undrawn)]
        of_kind = [key for key in drawn if key.startswith(f"{name}-")]
        of_kind = of_kind or [key for key in planned if key.startswith(f"{name}-")][:1]
        exact = spelt(name, planned) or (of_kind[0] if len(of_kind) == 1 else choose("figure", name, drawn or planned))
        if isinstance(found := planned[exact], Undrawn):
            raise InputError(f"{found.name} cannot be drawn. {found.reason}")
        return found.draw()

    def _plan(self, style: FigureStyle) -> dict[str, "PlannedFigure | Undrawn"]:
        from oclbench_reports.figures.catalogue import plan_figures

        planned = plan_figures(self.sheets, self.illustrations, self.papers, self.results, style)
        return {each.name: each for each in planned}


def write_report(
    folder: Path, out: Path | None, asked: Sequence[str], *, margin: float, figures: bool, hide: Sequence[str] = ()
) -> Report:
    """Makes the report of the tables `asked` for, and writes it to `out` unless that is None."""
    results = read_results(folder, asked)
    available: list[TableRuns | Illustration] = [*results.tables.values(), *results.illustrations.values()]
    if not available:
        advice = f"Run something first ({call('run', table='demo')}), or name the folder with {flag('results')}."
        raise InputError("\n".join([f"There are no records in {folder}. {advice}", *results.problems]))
    selected = select(available, asked)
    tables = with_hidden([each for each in selected if isinstance(each, TableRuns)], hide)
    sheets = [make_sheet(table_runs, compare(table_runs, results, margin)) for table_runs in tables]
    illustrations = [each for each in selected if isinstance(each, Illustration)]
    problems = results.problems + results.literature.unmatched
    report = Report(sheets, illustrations, results.literature.papers, problems, folder)
    if out is None:
        return report

    contents = make_contents(sheets, results, folder, margin, is_whole=is_everything(asked))
    # The page is for sending on, so it does not say where the folder is.
    left_out = [problem.replace(f"{folder}{os.sep}", "") for problem in problems]
    require_writable(out, "out")
    with staged(out) as draft:
        for sheet in sheets:
            for suffix, writer in _TABLE_WRITERS.items():
                _write(draft / f"table-{sheet.name}.{suffix}", writer(sheet))
        for each in report._plan(FigureStyle()).values() if figures else ():
            if isinstance(each, Undrawn):
                report.undrawn.append(each)
            else:
                report.figures.append(each.save(draft))
        _write(draft / "macros.tex", to_macros(sheets))
        _write(draft / "report.tex", to_document(contents, report.figures))
        _write(draft / "index.html", to_page(contents, report.figures, report.undrawn, left_out, draft))
    return report


def _write(path: Path, text: str) -> None:
    path.write_bytes(text.encode(errors="replace"))


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Yields a hidden folder to write in. Until that is done, `out` holds what it held."""
    _remove_abandoned(out)
    try:
        with TemporaryDirectory(prefix=_PREFIX, dir=out) as folder:
            yield Path(folder)
            _claim(out, sorted(Path(folder).iterdir()))
            for name in reversed(_COVERS):
                (out / name).unlink(missing_ok=True)
            for path in sorted(Path(folder).iterdir(), key=lambda path: _turn(path.name)):
                path.replace(out / path.name)
    except OSError as error:
        blamed = error.filename2 or error.filename
        where = out / Path(blamed).name if blamed and not Path(blamed).name.startswith(_PREFIX) else out
        advice = "Make room there, or choose another folder"
        raise OSError(f"Cannot write the report to {where}: {error.strerror or error}. {advice}.") from None


def _claim(out: Path, drafts: list[Path]) -> None:
    """Refuses if a draft would replace a file of the user's, or one that they have edited. Then lists the drafts."""
    present = {_line(path): path.name for draft in drafts if (path := out / draft.name).is_file()}
    new, listed, page = set(map(_line, drafts)), out / _WRITTEN, out / "index.html"
    if listed.is_file():
        written = set(listed.read_text(errors="replace").splitlines())
    else:  # a report that was copied without its hidden files, or stored before they were listed
        written = set(present) if page.is_file() and b"<title>oclbench report</title>" in page.read_bytes() else set()
    if foreign := [name for line, name in present.items() if line not in written | new]:
        raise InputError(
            f"The report would overwrite {some(foreign)} in {out}, which oclbench did not write, or which was edited "
            f"since. Move that away, or choose another folder with {flag('out')}."
        )
    # What is present stays listed, in case this command is stopped before it has replaced them all.
    names = {draft.name for draft in drafts}
    others = {line for line in written if line.partition(" ")[2] not in names}
    write_text(listed, "".join(f"{line}\n" for line in sorted(others | present.keys() | new)))


def _line(path: Path) -> str:
    """A file's digest and name. Line endings do not count, since git may change them."""
    content = path.read_bytes().replace(b"\r\n", b"\n")
    return f"{hashlib.sha256(content).hexdigest()[:16]} {path.name}"


def _turn(name: str) -> int:
    return _COVERS.index(name) if name in _COVERS else -1


def _remove_abandoned(out: Path) -> None:
    """Removes the folders that killed reports left. A young one may be another command's, and stays."""
    for folder in out.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                shutil.rmtree(folder)
