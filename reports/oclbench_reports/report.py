"""Writes a report: a `.tex` file for each table that has been run, and its figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from oclbench.base.errors import InputError
from oclbench.base.files import require_writable, write_text
from oclbench.base.manifests import Manifest, load_manifests
from oclbench.base.records import load_records
from oclbench.base.tables import table_id
from oclbench_reports.gather import by_setup, gather
from oclbench_reports.latex import to_latex
from oclbench_reports.sheet import make_sheet
from oclbench_reports.unlisted import manifests_for


@dataclass(frozen=True)
class Report:
    files: list[tuple[Path, str]]  # each with a word on how full it is
    problems: list[str]  # files that could not be read


def write_report(results: Path, out: Path, tables: Sequence[str] = ()) -> Report:
    records, problems = load_records(results)
    listed, manifest_problems = load_manifests(results)
    problems += manifest_problems
    if not records and not listed:
        advice = "Run something first (bench run --table demo), or name the folder with --results."
        raise InputError("\n".join([f"There are no records in {results}. {advice}", *problems]))

    setups = by_setup(records.values())
    placed = {cell.setup for manifest in listed.values() for cell in manifest.cells}
    unlisted = manifests_for(runs[0] for setup, runs in setups.items() if setup not in placed)
    manifests = _selected([*listed.values(), *unlisted], tables)

    require_writable(out, "--out")
    files = []
    for manifest in manifests:
        gathered = gather(manifest, setups)
        sheet, path = make_sheet(gathered), out / f"table-{manifest.name}.tex"
        write_text(path, to_latex(sheet))
        files.append((path, sheet.fill))
        if manifest.table.figures:
            from oclbench_reports.figures import write_figures  # matplotlib is slow to import

            files += [(path, "") for path in write_figures(gathered, out)]
    return Report(files, problems)


def _selected(manifests: list[Manifest], tables: Sequence[str]) -> list[Manifest]:
    """A table's id selects its smoke runs and variations too."""
    if not tables or "all" in map(str.lower, tables):
        return manifests
    selected: dict[str, Manifest] = {}
    for name in tables:
        matches = [manifest for manifest in manifests if name in (manifest.table_id, manifest.name)]
        matches = matches or [manifest for manifest in manifests if manifest.table_id == table_id(name)]
        if not matches:
            raise InputError(
                f"Table {name} has not been run here (bench run --table {name}). "
                f"These have: {', '.join(manifest.name for manifest in manifests)}."
            )
        selected |= {manifest.name: manifest for manifest in matches}
    return list(selected.values())
