"""Tests what the papers claim, by paired seeds, and estimates the seeds that would decide an open claim."""

import dataclasses
import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from statistics import fmean, stdev
from typing import Literal

from oclbench.records.cells import TableRuns
from oclbench.records.metrics import metric
from oclbench.records.statistics import LEVEL, Interval, paired_test
from oclbench.specs.tables import CellAddress
from oclbench.support.values import grouped
from oclbench_reports.comparison import FEWEST_SEEDS, welch_interval
from oclbench_reports.published import Literature, Paper, PaperClaim, PublishedNumber

# No number of seeds finds a gain of zero, so more seeds are planned for a gain of at least this many points.
SMALLEST_GAIN = 1.0
POWER = 0.8  # the chance of finding a gain that is really there
MOST_SEEDS = 1000  # nobody runs more, so the search ends here


@dataclass(frozen=True)
class ClaimTest:
    """A paper's claim, tested on paired seeds in one column of one table."""

    claim: str
    metric: str
    table: str
    where: str
    seeds: int
    difference: float | None = None  # positive if the claim's better row does better
    interval: Interval | None = None
    p_value: float | None = None
    adjusted_p_value: float | None = None
    objection: str = ""  # why it cannot be tested on these runs
    remark: str = ""
    paper: str = ""
    table_name: str = ""  # for people: a variation is named by what changed
    places: tuple[CellAddress, ...] = ()  # of the better row, and of the other
    plain: str = ""  # the claim, for a reader who does not know the paper
    deviation: float | None = None  # of one seed's gain
    level: float | None = None  # if the seeds leave it undecided: the p-value that Holm's correction would accept
    published_gain: float | None = None  # between the paper's own numbers for the two rows
    rules_out_published: bool = False  # our gain is the smaller with 95% confidence, allowing for the paper's spread
    is_variation: bool = False  # its runs have other settings than the paper's

    @property
    def note(self) -> str:
        return "; ".join(filter(None, (self.objection, self.remark)))

    @property
    def outcome(self) -> Literal["supported", "contradicted", "undecided", "too few seeds", "not run"]:
        if self.objection:
            return "undecided"
        if self.adjusted_p_value is None or self.difference is None:
            return "too few seeds" if self.seeds or self.remark else "not run"
        if self.adjusted_p_value >= LEVEL:
            return "undecided"
        return "supported" if self.difference > 0 else "contradicted"

    @cached_property
    def detectable(self) -> float | None:
        """For an undecided claim, the smallest true gain that its seeds would probably have found."""
        if self.level is None or self.deviation is None:
            return None
        return detectable_gain(self.deviation, self.seeds, self.level)

    @property
    def assumed_gain(self) -> float | None:
        """The true gain, or loss, that `seeds_needed` is for: the observed one, unless that is near zero."""
        if self.level is None or self.difference is None:
            return None
        return max(abs(self.difference), SMALLEST_GAIN)

    @cached_property
    def seeds_needed(self) -> int | None:
        """How many seeds in all would find `assumed_gain`. None if those run are enough: there is no such gain."""
        if self.level is None or self.deviation is None or self.assumed_gain is None:
            return None
        needed = seeds_to_detect(self.assumed_gain, self.deviation, self.level, fewest=self.seeds)
        return needed if needed > self.seeds else None

    @property
    def outlook(self) -> str:
        """In words: how the gain compares with the published one, and the seeds that would decide the claim."""
        return " ".join(filter(None, (self._against_published, self._seeds_wanted)))

    @property
    def _against_published(self) -> str:
        if self.published_gain is None or self.interval is None:
            return ""
        gain, high = f"The published gain, {self.published_gain:+.2f},", self.interval.high
        if self.rules_out_published:
            said = f"{gain} is ruled out" + f": any real one is at most {high:.2f}" * (high > 0)
        elif self.published_gain > max(high, 0):
            said = f"{gain} is above our interval, but the paper's own spread could explain that"
        else:
            said = f"The published gain is {self.published_gain:+.2f}"
        return f"{said}." + " Our settings are not the paper's." * self.is_variation

    @property
    def _seeds_wanted(self) -> str:
        if self.assumed_gain is None:
            return ""
        if self.seeds_needed is None:
            return f"These seeds would have found a gain of {self.assumed_gain:.1f}, so any real one is small."
        count = f"{'over' if self.seeds_needed == MOST_SEEDS else 'about'} {self.seeds_needed} seeds"
        if self.assumed_gain == SMALLEST_GAIN:
            return f"The gain seen is near zero; {count} would find one of {SMALLEST_GAIN:g}."
        return f"If the difference seen is real, {count} would decide it."


def power_note(tests: Iterable[ClaimTest]) -> str:
    """What the outlooks of these tests assume, if any has one."""
    levels = " or ".join(dict.fromkeys(f"{test.level:.2g}" for test in tests if test.level is not None))
    assumed = f"{POWER:.0%} power, p < {levels} and the spread so far"
    return f"Seed counts are rough: they assume {assumed}." if levels else ""


def judge_claims(tables: Iterable[TableRuns], literature: Literature) -> list[ClaimTest]:
    """Tests each claim in each column of its table and its variations, with Holm's correction within a paper."""
    claims = [(paper, claim) for paper in literature.papers for claim in paper.claims]
    tests, made = [], set()
    for table_runs, (paper, claim) in product(tables, claims):
        if claim.table != table_runs.table_id or table_runs.manifest.smoke:
            continue
        table = table_runs.table
        for scenario, rows in claim.rows_by_column(table).items():
            places = tuple(CellAddress(row, scenario) for row in rows)
            subject = (paper.name, claim.metric, *(table_runs.cell(place).source for place in places))
            if all(subject) and subject in made:  # a variation may leave both rows as they were
                continue
            made.add(subject)
            printed = [literature.number_for(table, place, claim.metric) for place in places]
            tests.append(_test(paper, claim, table_runs, places, list(filter(None, printed))))
    return [test for own in grouped(tests, lambda test: test.paper).values() for test in _corrected(own)]


def _corrected(tests: list[ClaimTest]) -> list[ClaimTest]:
    adjusted = iter(holm([test.p_value for test in tests if test.p_value is not None]))
    tests = [
        each if each.p_value is None else dataclasses.replace(each, adjusted_p_value=next(adjusted)) for each in tests
    ]
    # Holm's procedure stopped at the first of these, which had to beat the level divided by their number.
    is_open = [each.p_value is not None and each.outcome == "undecided" for each in tests]
    return [
        dataclasses.replace(each, level=LEVEL / sum(is_open)) if undecided else each
        for each, undecided in zip(tests, is_open, strict=True)
    ]


def _test(
    paper: Paper,
    claim: PaperClaim,
    table_runs: TableRuns,
    places: tuple[CellAddress, ...],
    printed: list[PublishedNumber],
) -> ClaimTest:
    of, rows = metric(claim.metric), [(table_runs.row_name(place.row), table_runs.cell(place)) for place in places]
    values = table_runs.with_metrics([claim.metric]).values
    better, than = (values[place, claim.metric].by_seed for place in places)
    sign = 1 if of.higher_is_better else -1
    gains = [sign * (better[seed] - than[seed]) for seed in sorted(better.keys() & than.keys())]
    test = ClaimTest(
        claim.text,
        claim.metric,
        table_runs.name,
        table_runs.scenario_name(places[0].scenario),
        len(gains),
        fmean(gains) if gains else None,
        paper=paper.name,
        table_name=table_runs.display_name,
        places=places,
        plain=claim.plain or claim.text,
        published_gain=sign * (printed[0].mean - printed[1].mean) if len(set(map(id, printed))) == 2 else None,
        is_variation=bool(table_runs.manifest.overrides),
    )
    if not all(cell.records for _, cell in rows):
        return test
    objections = [f"{name} {objection}" for name, cell in rows if (objection := cell.objection_to_pairing())]
    remarks = [f"{name}: {len(cell.missing_seeds)} missing" for name, cell in rows if cell.missing_seeds]
    remarks += [f"{name} was tuned for other code" for name, cell in rows if cell.tuned_for_other_code]
    remarks += ["the rows ran on different seeds"] * (len(gains) < min(len(better), len(than)))
    test = dataclasses.replace(test, objection="; ".join(objections), remark="; ".join(remarks))
    if objections or len(gains) < FEWEST_SEEDS:
        return test
    interval, p_value = paired_test(gains)
    if p_value is None:
        return dataclasses.replace(test, objection="every seed gives the same gain, so there is no spread to test")
    if test.published_gain is not None and test.published_gain > 0:
        deviation = math.hypot(*(number.deviation or 0 for number in printed))
        shortfall = welch_interval(gains, test.published_gain, deviation, paper.runs)
        test = dataclasses.replace(test, rules_out_published=shortfall.high < 0)
    return dataclasses.replace(test, interval=interval, p_value=p_value, deviation=stdev(gains))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down adjustment, in the order given."""
    adjusted, floor = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = floor = max(floor, min(1.0, (len(p_values) - rank) * p_values[index]))
    return adjusted


def power(gain: float, deviation: float, seeds: int, level: float) -> float:
    """The chance that the test finds a true `gain`, with the right sign. `deviation` is that of one seed's gain."""
    from scipy.stats import nct, t

    standard_errors = min(gain / deviation * math.sqrt(seeds), 1000)  # far beyond this, SciPy gives NaN in place of 1
    return float(nct.sf(t.isf(level / 2, seeds - 1), seeds - 1, standard_errors))


def detectable_gain(deviation: float, seeds: int, level: float) -> float:
    """The smallest true gain that is found with `POWER`."""
    from scipy.optimize import brentq

    def shortfall(deviations: float) -> float:
        return POWER - power(deviations, 1, seeds, level)

    enough = 1.0
    while shortfall(enough) > 0:
        enough *= 2
    return deviation * float(brentq(shortfall, 0, enough))


def seeds_to_detect(gain: float, deviation: float, level: float, *, fewest: int) -> int:
    """The fewest seeds that find a true `gain` with `POWER`, up to `MOST_SEEDS`."""
    if not deviation:
        return fewest
    counts = range(fewest, MOST_SEEDS)
    return fewest + bisect_left(counts, True, key=lambda seeds: power(gain, deviation, seeds, level) >= POWER)
