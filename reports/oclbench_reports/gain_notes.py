"""What a caption must say about gains, their cost, and the controls beside them."""

from collections import defaultdict

from oclbench.records.controls import TOLERANCE
from oclbench.records.gains import SIGNIFICANT
from oclbench.records.statistics import LEVEL
from oclbench_reports.gather import TableRuns
from oclbench_reports.long_values import some
from oclbench_reports.values import CAVEAT_MARKS, CellValues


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
    if one_sided := [table_runs.row_name(at.row) for at in table_runs.pairings if table_runs.is_tuned_alone(at)]:
        found.append(f"Only one side was tuned in the gain of {some(list(dict.fromkeys(one_sided)))}.")
    if withheld := [
        f"{table_runs.place_name(place)}: {pairing.objection}"
        for place, pairing in table_runs.pairings.items()
        if pairing.cell.records and pairing.objection
    ]:
        found.append(f"No gain is given for {some(withheld)}.")
    if table_runs.shows_cost:
        found.append("Cost is the images passed forward and backward in training, as a multiple of the baseline's.")
    return found + _control_notes(table_runs)


def _meaning(table_runs: TableRuns) -> str:
    """Names a baseline only where the layout does not show it."""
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
