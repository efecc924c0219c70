"""What a caption must say for a table to be read rightly."""

from oclbench_reports.entries import NOT_APPLICABLE, NOT_RUN, PUBLISHED, STALE, TROUBLE, Entries, Entry
from oclbench_reports.gather import Gathered

SPREADS = {"std": "the sample standard deviation", "ci95": "half of Student's 95% confidence interval"}
_MOST_TROUBLES_NAMED = 6


def notes(gathered: Gathered, entries: Entries, shown: list[Entry]) -> list[str]:
    found = [_seed_note(gathered, entries)]
    if any(entry.is_best for entry in shown):
        found.append("Bold is the best mean.")
    for sign, meaning in ((NOT_RUN, "have no result"), (NOT_APPLICABLE, "do not apply")):
        if any(not entry.shown and entry.text == sign for entry in shown):
            found.append(f"Cells marked {sign} {meaning}.")
    filled = {place: cell for place, cell in gathered.cells.items() if cell.done}
    readings = dict.fromkeys(
        cell.reading
        for place, cell in filled.items()
        # A row that chooses its own reading says so in its label.
        if cell.reading and not any(f"{key} = " in cell.reading for key in gathered.table.rows[place.row].set)
    )
    if readings:
        found.append(f"Readings: {'; '.join(readings)}.")
    data_notes = {gathered.headings(place.scenario)[0]: cell.done[0].data.note for place, cell in filled.items()}
    found += [f"{dataset}: {note}." for dataset, note in data_notes.items() if note]
    if gathered.table.is_timed and entries.hardware:
        device, threads = entries.hardware
        found.append(f"Times are of runs alone on {device} (CPU threads: {threads}), without evaluation.")
    elif gathered.table.is_timed and filled:
        found.append("No run had its device to itself, so none is timed; run this table with --rerun.")
    return found + _origin_notes(gathered, shown) + _trouble_notes(gathered)


def _origin_notes(gathered: Gathered, shown: list[Entry]) -> list[str]:
    found, added = [], gathered.manifest.added
    if any(entry.quoted for entry in shown):
        found.append(f"Cells marked {PUBLISHED} are as published, and were not run here.")
    if added:
        found.append("Baselines with no mark were run here.")
    if tunings := dict.fromkeys(cell.tuning for cell in gathered.cells.values() if cell.tuning and cell.done):
        found.append(f"Tuned rows were tuned on held-out training data ({'; '.join(tunings)}); the others were not.")
    if "imported" in added:
        found.append("Imported rows come from other code, whose protocol was not checked.")
    if any(entry.is_stale for entry in shown):
        found.append(f"Cells marked {STALE} are stale: their plug-in has changed since they ran.")
    return found


def _seed_note(gathered: Gathered, entries: Entries) -> str:
    counts = {entry.count for entry in entries.by_cell.values() if entry.count} or {entries.seeds}
    spread = f"; ± is {SPREADS[gathered.table.spread]}" if max(counts) > 1 else ", so no spread"
    if counts == {entries.seeds}:
        return f"Mean over n = {entries.seeds} seeds{spread}." if entries.seeds > 1 else f"One seed (n = 1){spread}."
    if len(counts) == 1:
        return f"The superscript is the number of seeds: n = {min(counts)} of the table's {entries.seeds}{spread}."
    return f"Mean over n = {entries.seeds} seeds, or as many as a superscript says{spread}."


def _trouble_notes(gathered: Gathered) -> list[str]:
    named = [
        f"{gathered.place_name(place)}: seed{'s' if len(seeds) > 1 else ''} {', '.join(map(str, seeds))} {reason}"
        for wanted in ("diverged", "failed", "missing")
        for place, cell in gathered.cells.items()
        for reason, seeds in cell.troubles().items()
        if reason == wanted
    ]
    if len(named) > _MOST_TROUBLES_NAMED:
        named[_MOST_TROUBLES_NAMED:] = [f"and {len(named) - _MOST_TROUBLES_NAMED} more"]
    return [f"{TROUBLE} Left out of the mean: {'; '.join(named)}."] if named else []
