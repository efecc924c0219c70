"""A table's words: a short caption, the footnotes that its readers need, and notes for its author."""

from collections import defaultdict
from collections.abc import Iterable

from oclbench.records.cell_runs import TOLERANCE, Staleness
from oclbench.records.cells import TableRuns
from oclbench.records.metrics import images_by_task, metric
from oclbench.records.record import Record
from oclbench.records.statistics import LEVEL, SIGNIFICANT, SPREADS
from oclbench.support import wording
from oclbench.support.values import short_value
from oclbench_reports.published import Paper
from oclbench_reports.values import (
    CAVEAT_MARKS,
    NOT_APPLICABLE,
    NOT_RUN,
    PUBLISHED,
    SHIPPED,
    TROUBLE,
    CellValue,
    CellValues,
)

MOST_WORDS = 50  # of a caption
_PUBLISHED_SPREADS = {"std": "a deviation", "sem": "a standard error", "ci95": "a 95% interval"}
_MOST_NAMED, _MOST_SEEDS_NAMED = 6, 12
_EVEN = 1.1  # tasks are of one size while the largest has at most so many times the test images of the smallest
_OVER_IMAGES = ("image_acc", "auc")
_STALE: dict[Staleness, str] = {
    "plug-in": "their plug-in has changed since they ran",
    "data": "they ran on another version of the dataset",
    "core": "they ran on another revision of oclbench's core",
    "protocol": "the data or protocol of the table's own rows has changed since they ran",
    "host": "the row whose tuned values they took has changed since they ran",
}


def caption(table_runs: TableRuns, values: CellValues, shared: str) -> str:
    """Two sentences: what is shown, then the seeds and the spread. A smoke run's warning comes before them."""
    title = table_runs.table.title.rstrip(".") + f" ({shared})" * bool(shared)
    variation = f", with {table_runs.variation}" * bool(table_runs.variation)
    whole, short = (
        f"{table_runs.smoke_note} {title}{changes}. {seed_note(table_runs, values)}".lstrip()
        for changes in (variation, variation and ", with other settings")
    )
    return whole if len(whole.split()) <= MOST_WORDS else short


def footnotes(table_runs: TableRuns, values: CellValues, shown: list[CellValue]) -> list[str]:
    """What is printed under a table: the meaning of its marks and gains, and whatever warns of a wrong comparison."""
    found = [table_runs.table.caption] * bool(table_runs.table.caption)
    found += _data_notes(table_runs) + _masking_notes(table_runs) + gain_notes(table_runs, values)
    if table_runs.ranks and len(table_runs.table.scenarios) > 1:
        by = table_runs.metric(table_runs.table.rank).title
        found.append(f"The mean rank is by {by}, among the rows that can be compared in every column with results.")
    if table_runs.table.is_timed and table_runs.hardware:
        device, threads = table_runs.hardware
        found.append(f"Times are of runs alone on {device} (CPU threads: {threads}), without evaluation.")
    return found + _origin_notes(table_runs, shown) + _caveat_notes(table_runs)


def author_notes(table_runs: TableRuns, shown: list[CellValue]) -> list[str]:
    """What a paper need not print: readings, why a cell is empty, and which seeds are lacking."""
    found, cells = [table_runs.variation_note] * bool(table_runs.variation), table_runs.shown_cells
    if any(value.is_best for value in shown) and not all(value.is_comparable for value in shown if value.shown):
        found.append("Bold is the best mean of those that can be compared.")
    found += gap_notes(shown) + [f"{absence}." for absence in table_runs.absences]
    if readings := _readings(table_runs):
        found.append(f"Readings: {'; '.join(readings)}.")
    if table_runs.table.is_timed and not table_runs.hardware and any(cell.done for cell in cells.values()):
        found.append("No run had its device to itself, so none is timed; run this table with --rerun.")
    lists = {
        "No gain is given for": [
            f"{table_runs.place_name(place)}: {line.objection}"
            for place, line in table_runs.paired.items()
            if table_runs.cell(place).records and line.objection
        ],
        "Unpaired:": [
            f"{table_runs.place_name(place)}: {_seeds([record.seed for record in cell.done])}"
            for place, cell in cells.items()
            if cell.has_other_seeds
        ],
        "Left out of the mean:": [
            f"{table_runs.place_name(place)}: {_seeds(seeds)} {reason}"
            for wanted in ("diverged", "failed", "missing")
            for place, cell in cells.items()
            for reason, seeds in cell.troubles().items()
            if reason == wanted
        ],
    }
    return found + [f"{opening} {some(named)}." for opening, named in lists.items() if named]


def gap_notes(shown: list[CellValue]) -> list[str]:
    return [
        f"Cells marked {sign} {meaning}."
        for sign, meaning in ((NOT_RUN, "have no result"), (NOT_APPLICABLE, "do not apply"))
        if any(not value.shown and value.text == sign for value in shown)
    ]


def published_note(papers: Iterable[Paper]) -> str:
    meanings = list(dict.fromkeys(f"{_PUBLISHED_SPREADS[paper.spread]} in {paper.name}" for paper in papers))
    return f"Published values are as printed: ± is {', and '.join(meanings)}."


def _data_notes(table_runs: TableRuns) -> list[str]:
    runs = [(place.scenario, record) for place, cell in table_runs.shown_cells.items() for record in cell.done]
    caveats = dict.fromkeys((table_runs.headings(scenario)[0], record.data.caveats) for scenario, record in runs)
    found = [f"{dataset}: {caveat}." for dataset, caveat in caveats if caveat]
    uneven = dict.fromkeys(table_runs.headings(scenario)[0] for scenario, record in runs if _is_uneven(record))
    if uneven and any(metric(name).is_percent and name not in _OVER_IMAGES for name in table_runs.table.metrics):
        found.append(
            f"Tasks differ in size on {some(list(uneven))}. Accuracy is a mean over tasks, so a small task counts as "
            "much as a large one; the metric image_acc is the accuracy over test images."
        )
    return found


def _is_uneven(record: Record) -> bool:
    sizes = images_by_task(record)
    return len(set(record.settings.get("task_sizes") or ())) > 1 or max(sizes, default=0) > _EVEN * min(
        sizes, default=0
    )


def _masking_notes(table_runs: TableRuns) -> list[str]:
    filled = {place: cell.done[0] for place, cell in table_runs.shown_cells.items() if cell.done}
    masked = [place for place, record in filled.items() if record.settings.get("mask_unseen")]
    if not masked:
        return []
    is_by_row = {place.row for place in masked}.isdisjoint(place.row for place in filled.keys() - masked)
    names = [table_runs.row_name(place.row) if is_by_row else table_runs.place_name(place) for place in masked]
    where = "" if len(masked) == len(filled) else f" for {some(list(dict.fromkeys(names)))}"
    return [f"Classes that had not come yet were masked in evaluation{where}."]


def _readings(table_runs: TableRuns) -> list[str]:
    """Each method's readings, once, without those that a row sets: its label says these."""
    readings: list[tuple[str, dict[str, str]]] = []
    for place in (place for place, cell in table_runs.shown_cells.items() if cell.done):
        planned, labelled = table_runs.planned[place], table_runs.table.rows[place.row].set
        rest = {key: short_value(value) for key, value in planned.readings.items() if key not in labelled}
        if rest and (planned.method_title, rest) not in readings:
            readings.append((planned.method_title, rest))
    return [
        f"{title} ({', '.join(f'{key} = {value}' for key, value in choices.items())})"
        for title, choices in readings
        if not any(other == title and choices.items() < more.items() for other, more in readings)
    ]


def _origin_notes(table_runs: TableRuns, shown: list[CellValue]) -> list[str]:
    found, added = [], set(filter(None, map(table_runs.manifest.kind_of, table_runs.rows)))
    if any(value.quoted for value in shown):
        found.append(f"Cells marked {PUBLISHED} are as published, and were not run here.")
    if any("shipped" in value.caveats for value in shown):
        found.append(f"Cells marked {SHIPPED} hold runs that were released with oclbench, and were not repeated here.")
    if added and not all(map(table_runs.manifest.kind_of, table_runs.rows)):
        found.append("Baselines with no mark were run here.")
    done = [table_runs.planned[place] for place, cell in table_runs.shown_cells.items() if cell.done]
    if tunings := dict.fromkeys(cell.tuning for cell in done if cell.tuning):
        found.append(f"Tuned rows were tuned on held-out training data ({'; '.join(tunings)}); the others were not.")
    if "imported" in added:
        found.append("Imported rows come from other code, whose protocol was not checked.")
    return found


def _caveat_notes(table_runs: TableRuns) -> list[str]:
    found, cells = [], table_runs.shown_cells
    if reasons := dict.fromkeys(_STALE[cell.staleness] for cell in cells.values() if cell.staleness):
        found.append(f"Cells marked {CAVEAT_MARKS['stale']} are stale: {', or '.join(reasons)}.")
    if any(cell.has_other_seeds for cell in cells.values()):
        mark = CAVEAT_MARKS["other seeds"]
        found.append(f"Cells marked {mark} are unpaired: they ran on other seeds than their column.")
    if any(cell.troubles() for cell in cells.values()):
        found.append(f"Cells marked {TROUBLE} lack a seed that diverged, failed or is missing.")
    paired = [table_runs.cell(other) for place in table_runs.paired if (other := table_runs.baselines[place])]
    if any("tuned for other code" in cell.caveats for cell in (*cells.values(), *paired)):
        mark = CAVEAT_MARKS["tuned for other code"]
        found.append(f"Cells marked {mark} were tuned for other code: their plug-in has changed since the tuning.")
    if any("task-aware" in cell.caveats for cell in cells.values()):
        mark = CAVEAT_MARKS["task-aware"]
        found.append(f"Cells marked {mark} are task-aware: they were measured with task identities, which is easier.")
    return found


def _seeds(seeds: list[int]) -> str:
    return f"seed{'s' if len(seeds) > 1 else ''} {wording.some(seeds, _MOST_SEEDS_NAMED)}"


def seed_note(table_runs: TableRuns, values: CellValues) -> str:
    counts = {value.count for value in values.by_cell.values() if value.count} or {values.seeds}
    mean = f"Mean ± {SPREADS[table_runs.table.spread]} over n ="
    bold = "; bold is the best mean" * any(value.is_best for value in values.by_cell.values())
    if max(counts) == 1:
        return f"One seed (n = 1), so no spread{bold}."
    if len(counts) > 1:
        return f"{mean} {values.seeds} seeds, or as many as a superscript says{bold}."
    return f"{mean} {min(counts)} seeds{', as the superscripts say' * (counts != {values.seeds})}{bold}."


def some(named: list[str]) -> str:
    """The first few of a list whose items may hold commas, and how many more there are."""
    more = [f"and {len(named) - _MOST_NAMED} more"] if named[_MOST_NAMED:] else []
    return "; ".join(named[:_MOST_NAMED] + more)


def gain_notes(table_runs: TableRuns, values: CellValues) -> list[str]:
    gains = [value for (_, name), value in values.gains.items() if name in table_runs.table.metrics_with_gain]
    found = [_meaning(table_runs)] if gains else []
    if any(value.gain and value.gain.interval for value in gains):
        found.append(
            f"Brackets hold its 95% confidence interval, and {SIGNIFICANT} marks a p-value under {LEVEL} "
            "(two-sided paired t-test, not corrected for multiple comparisons)."
        )
    if any(value.gain and not value.gain.interval for value in gains):
        found.append("A gain on one seed has no interval and no test, nor has one that is the same on every seed.")
    if any(value.shows_count for value in gains):
        found.append("A number above a gain counts the seeds that both rows have.")
    if one_sided := [table_runs.row_name(at.row) for at in table_runs.paired if table_runs.is_tuned_alone(at)]:
        found.append(f"Only one side was tuned in the gain of {some(list(dict.fromkeys(one_sided)))}.")
    if table_runs.shows_cost:
        found.append("Cost is the images passed forward and backward in training, as a multiple of the baseline's.")
    return found + _control_notes(table_runs)


def _meaning(table_runs: TableRuns) -> str:
    """The sentence that says what a gain is over. It names a baseline only where the layout does not show it."""
    over = {place.row: other.row for place, other in table_runs.baselines.items() if other}
    over = {row: over[row] for row in table_runs.rows if row in over}
    if len(set(over.values())) == 1:
        return f"Gain is the difference from {table_runs.row_name(*set(over.values()))}, paired by seed."
    others, above = defaultdict(list), None
    for row in table_runs.rows:
        if row not in over:
            above = row
        elif over[row] != above:
            others[table_runs.row_name(over[row])].append(table_runs.row_name(row))
    named = [f"{baseline} for {' and '.join(rows)}" for baseline, rows in others.items()]
    if sum(map(len, others.values())) < len(over):
        named.append(f"{'otherwise ' * bool(named)}the nearest row above that has no gain")
    which = f" ({'; '.join(named)})" if named else ""
    return f"Gain is the difference from the row's baseline{which}, paired by seed."


def _control_notes(table_runs: TableRuns) -> list[str]:
    rows, shown = table_runs.table.rows, {*table_runs.places, *map(table_runs.baselines.get, table_runs.places)}
    controls = {at: cell for at, cell in table_runs.cells.items() if at in shown and rows[at.row].equal_compute}
    if not controls:
        return []
    matched = some(list(dict.fromkeys(rows[place.row].equal_compute for place in controls)))
    found = [f"A control repeats its method's step, to match the images passed forward and backward by {matched}."]
    if others := [
        f"{table_runs.scenario_name(place.scenario)}, for {rows[place.row].equal_compute}: "
        + ("not measured" if cell.compute_ratio is None else f"{cell.compute_ratio:.2f}×")
        for place, cell in controls.items()
        if cell.has_other_compute
    ]:
        mark = CAVEAT_MARKS["other compute"]
        found.append(f"The records do not show a match within {TOLERANCE:.0%} in cells marked {mark} ({some(others)}).")
    return found
