"""Tests each claim of a paper by paired seeds, against zero and against its published gain."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from statistics import fmean, stdev, variance
from typing import Literal

from oclbench.records.cells import TableRuns
from oclbench.records.metrics import metric
from oclbench.records.statistics import LEVEL, Estimate, Interval, paired_test
from oclbench.specs.tables import CellAddress
from oclbench_reports.comparison import FEWEST_SEEDS, obstacle
from oclbench_reports.gather import Results
from oclbench_reports.published import PaperClaim, PublishedNumber

# The most telling first.
Outcome = Literal["contradicted", "supported", "below published", "undecided", "too few seeds", "not run"]
# No number of seeds finds a gain of zero, so more seeds are planned for a gain of at least this many points.
SMALLEST_GAIN = 1.0
POWER = 0.8  # the chance of finding a gain that is really there
MOST_SEEDS = 1000  # nobody runs more, so the search ends here
POWER_NOTE = f"Seed counts are rough: they assume {POWER:.0%} power and the spread so far."
_OPENINGS = {"supported": "A gain is shown", "contradicted": "A loss is shown", "undecided": "The seeds cannot tell"}


@dataclass(frozen=True)
class ClaimTest:
    """A paper's claim, tested on paired seeds in one column of one table. A positive gain favours the claim."""

    claim: str
    metric: str
    table: str
    where: str
    paper: str = ""
    table_name: str = ""  # for people: a variation is named by what changed
    plain: str = ""  # the claim, for a reader who does not know the paper
    places: tuple[CellAddress, ...] = ()  # of the better row, and of the other
    printed: tuple[PublishedNumber, ...] = ()  # for those two rows, if the paper has both
    columns: int = 1  # in which the paper makes the claim, whether or not they have been run
    is_matched: bool = False  # the other row is a matched control, in place of the paper's baseline
    obstacle: str = ""  # why our gain is not comparable with the published one
    objection: str = ""  # why it cannot be tested on these runs
    remark: str = ""
    # `judged` fills in the rest.
    seeds: int = 0
    difference: float | None = None
    interval: Interval | None = None
    p_value: float | None = None
    deviation: float | None = None  # of one seed's gain
    rules_out_published: bool = False

    def judged(self, better: Sequence[float], than: Sequence[float]) -> "ClaimTest":
        """The test of the two rows' values on the seeds that they share."""
        gains = [self._sign * (own - other) for own, other in zip(better, than, strict=True)]
        test = replace(self, seeds=len(gains), difference=fmean(gains) if gains else None)
        if self.objection or len(gains) < FEWEST_SEEDS:
            return test
        interval, p_value = paired_test(gains)
        if interval is None:
            return replace(test, objection="every seed gives the same gain, so there is no spread to test")
        test = replace(test, interval=interval, p_value=p_value, deviation=stdev(gains))
        if self.obstacle or self.published_gain is None or self.published_gain <= max(interval.high, 0):
            return test
        # A number printed with no spread is not exact: the paper's runs are taken to vary as ours do.
        first, second = (
            Estimate(number.mean, variance(ours) / number.paper.runs, len(ours) - 1)
            if number.spread is None
            else number.estimate
            for number, ours in zip(self.printed, (better, than), strict=True)
        )
        shortfall = replace(first - second, mean=self.published_gain) - Estimate.of(gains)
        return replace(test, rules_out_published=shortfall.p * self.columns < LEVEL)

    @property
    def _sign(self) -> int:
        return 1 if metric(self.metric).higher_is_better else -1

    @property
    def note(self) -> str:
        return "; ".join(filter(None, (self.objection, self.remark)))

    @property
    def adjusted_p_value(self) -> float | None:
        """With Bonferroni's correction which, unlike Holm's, lets no other run change a verdict."""
        return None if self.p_value is None else min(1.0, self.p_value * self.columns)

    @property
    def outcome(self) -> Outcome:
        if self.objection:
            return "undecided"
        if self.adjusted_p_value is None or self.difference is None:
            return "too few seeds" if self.seeds or self.remark else "not run"
        if self.adjusted_p_value < LEVEL:
            return "supported" if self.difference > 0 else "contradicted"
        return "below published" if self.rules_out_published else "undecided"

    @property
    def published_gain(self) -> float | None:
        return self._sign * (self.printed[0].mean - self.printed[1].mean) if self.printed else None

    @cached_property
    def published_interval(self) -> Interval | None:
        """Welch's interval for the published gain, if the paper prints this comparison with its spreads."""
        if self.published_gain is None or self.is_matched or any(each.spread is None for each in self.printed):
            return None
        return replace(self.printed[0].estimate - self.printed[1].estimate, mean=self.published_gain).interval

    @property
    def published_outcome(self) -> Outcome | None:
        """What the published means and spreads alone show, with no correction."""
        if (interval := self.published_interval) is None:
            return None
        return "supported" if interval.low > 0 else "contradicted" if interval.high < 0 else "undecided"

    @property
    def level(self) -> float | None:
        """If the seeds leave it undecided, the uncorrected p-value that would decide it."""
        return LEVEL / self.columns if self.p_value is not None and self.outcome == "undecided" else None

    @property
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
    def verdict(self) -> str:
        """The outcome in sentences, with the published gain."""
        if self.interval is None:
            return ""
        said = [_OPENINGS.get(self.outcome, "") + self._seeds_wanted]
        if self.published_gain is not None:
            gain, high = f"The published gain of {self.published_gain:+.2f}", self.interval.high
            if self.obstacle:
                said.append(f"{gain} is not comparable: we ran with {self.obstacle}")
            elif self.rules_out_published:
                said.append(f"{gain} is ruled out" + f", and any real one is at most {high:.2f}" * (high > 0))
            elif self.published_gain > max(high, 0):
                said.append(f"{gain} is above our interval, but too uncertain to rule out")
            else:
                said.append(f"The published gain is {self.published_gain:+.2f}")
            said += ["Unlike the paper's, our baseline is a matched control"] * self.is_matched
        return " ".join(f"{sentence}." for sentence in said if sentence)

    @property
    def _seeds_wanted(self) -> str:
        if self.seeds_needed is None:
            return ""
        count = f"{'over' if self.seeds_needed == MOST_SEEDS else 'about'} {self.seeds_needed} seeds"
        return f"; {count} would find a difference of {self.assumed_gain:.1f}"


def judge_claims(tables: Iterable[TableRuns], results: Results) -> list[ClaimTest]:
    """Tests each claim in each column of these tables, paper by paper."""
    tests, made, known = [], set(), results.literature.tables
    real = [each for each in tables if not each.manifest.smoke]
    for paper in results.literature.papers:
        columns = Counter[str]()  # a claim may be made in several tables
        for claim in paper.claims:
            columns[claim.text] += len(claim.rows_by_column(known[claim.table]))
        for table_runs, claim in product(real, paper.claims):
            found = claim.rows_by_column(table_runs.table) if claim.table == table_runs.table_id else {}
            for scenario, rows in found.items():
                places = tuple(CellAddress(row, scenario) for row in rows)
                subject = (paper.name, claim.metric, *(table_runs.cell(place).source for place in places))
                if all(subject) and subject in made:  # a variation may leave both rows as they were
                    continue
                made.add(subject)
                tests.append(_test(claim, paper.name, max(1, columns[claim.text]), table_runs, places, results))
    return tests


def _test(
    claim: PaperClaim,
    paper: str,
    columns: int,
    table_runs: TableRuns,
    places: tuple[CellAddress, ...],
    results: Results,
) -> ClaimTest:
    literature, values = results.literature, table_runs.with_metrics([claim.metric]).values
    numbers = [literature.number_for(table_runs.table, place, claim.metric, claim.control_for) for place in places]
    printed = tuple(map(literature.with_spread, filter(None, numbers)))
    test = ClaimTest(
        claim.text,
        claim.metric,
        table_runs.name,
        table_runs.scenario_name(places[0].scenario),
        paper,
        table_runs.display_name,
        claim.plain or claim.text,
        places,
        printed if len(set(map(id, printed))) == 2 else (),
        columns,
        is_matched=bool(claim.control_for),
    )
    rows = [(table_runs.row_name(place.row), table_runs.cell(place)) for place in places]
    if not all(cell.records for _, cell in rows):
        return test
    lines = [values[place, claim.metric] for place in places]
    better, than = (line.by_seed for line in lines)
    shared = sorted(better.keys() & than.keys())
    obstacles = [obstacle(table_runs, line, number, results) for line, number in zip(lines, test.printed, strict=False)]
    objections = [f"{name} {objection}" for name, cell in rows if (objection := cell.objection_to_pairing())]
    remarks = [f"{name}: {len(cell.missing_seeds)} missing" for name, cell in rows if cell.missing_seeds]
    remarks += [f"{name} was tuned for other code" for name, cell in rows if cell.tuned_for_other_code]
    remarks += ["the rows ran on different seeds"] * (len(shared) < min(len(better), len(than)))
    remarks += [f"the control is {name}" for name, cell in rows if cell.has_other_compute]
    test = replace(
        test, obstacle=max(obstacles, default=""), objection="; ".join(objections), remark="; ".join(remarks)
    )
    return test.judged([better[seed] for seed in shared], [than[seed] for seed in shared])


def published_evidence(tests: Iterable[ClaimTest]) -> list[ClaimTest]:
    """A test for each pair of numbers that a paper prints with spreads. Variations and readings share such pairs."""
    pairs: dict[tuple[int, ...], ClaimTest] = {}
    for test in filter(lambda test: test.published_interval, tests):
        pairs.setdefault(tuple(map(id, test.printed)), test)
    return list(pairs.values())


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
