"""What the results say about each paper: its claims, and how our numbers compare with its own."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import get_args

from oclbench.records.metrics import metric
from oclbench.support.wording import counted
from oclbench_reports.claims import POWER_NOTE, ClaimTest, published_evidence
from oclbench_reports.comparison import Comparison, ComparisonVerdict
from oclbench_reports.gather import Results
from oclbench_reports.listings import CORRECTION_NOTE, difference_text, metric_name
from oclbench_reports.published import Paper
from oclbench_reports.verification import Verification

GAIN_NOTE = (
    "A gain is in points, paired by seed, with its 95% interval, and is positive if it favours the claim. "
    f"{CORRECTION_NOTE} {POWER_NOTE}"
)
MOST_TESTS_SHOWN = 3  # of one claim; more are summed up


@dataclass(frozen=True)
class PaperFindings:
    """The tests of one paper's claims, and the comparisons with its numbers."""

    paper: Paper
    claims: dict[str, list[ClaimTest]]  # by their plain words; a claim has a test in each column of its tables
    cells: list[Comparison]  # each of its results once
    margin: float
    variations: Collection[str]  # the names of the tables that ran with other settings

    @cached_property
    def tested(self) -> dict[str, list[ClaimTest]]:
        found = {text: [test for test in tests if test.outcome != "not run"] for text, tests in self.claims.items()}
        return {text: tests for text, tests in found.items() if tests}

    @property
    def untested(self) -> list[str]:
        return [text for text in self.claims if text not in self.tested]

    def tables_of(self, claim: str) -> list[str]:
        return list(dict.fromkeys(each.table for each in self.paper.claims if claim == (each.plain or each.text)))

    @property
    def compared(self) -> list[Comparison]:
        return [cell for cell in self.cells if cell.is_made]

    @property
    def verdicts(self) -> dict[str, int]:
        counts = Counter(comparison.verdict for comparison in self.compared)
        return {verdict: counts[verdict] for verdict in get_args(ComparisonVerdict) if counts[verdict]}

    @property
    def incomparable(self) -> dict[str, int]:
        """The number of results that cannot be compared, by reason."""
        return Counter(each.note for each in self.cells if each.verdict == "not comparable")

    @property
    def printed(self) -> int:
        """The number of its published results. One that we run in two ways counts twice."""
        return sum(not comparison.has_other_settings for comparison in self.cells)

    @property
    def has_results(self) -> bool:
        return bool(self.tested or self.compared or self.incomparable)

    @property
    def summary(self) -> list[str]:
        """A sentence each on its claims, its numbers and its published evidence, as far as it has those."""
        own = [_evidence_summary(tests)] if (tests := published_evidence(chain(*self.claims.values()))) else []
        if self.has_results:
            return [self._claim_summary] * bool(self.claims) + [self._number_summary] * bool(self.printed) + own
        counts = {"claim": len(self.claims), "published number": self.printed}
        return [f"Not run yet: {' and '.join(counted(count, noun) for noun, count in counts.items() if count)}.", *own]

    @property
    def _claim_summary(self) -> str:
        outcomes = Counter(_outcome(tests) for tests in self.tested.values())
        varied = sum(all(test.table in self.variations for test in tests) for tests in self.tested.values())
        which = "" if varied == len(self.tested) else f" {varied} of them"
        caveat = f",{which} only with other settings than the paper's" if varied else ""
        said = _tally(dict(outcomes.most_common()))
        return f"{len(self.tested)} of {counted(len(self.claims), 'claim')} tested{caveat}{said}."

    @property
    def _number_summary(self) -> str:
        verdicts = Counter(self.verdicts)
        near, far = verdicts["reproduced"], verdicts["higher"] + verdicts["lower"]
        counts = {
            f"reproduced within {self.margin:g} points": near,
            "off by more" if near else f"off by over {self.margin:g} points": far,
            "not settled by the seeds": len(self.compared) - near - far,
        }
        return f"{len(self.compared)} of {counted(self.printed, 'published number')} compared{_tally(counts)}."


def _tally(counts: dict[str, int]) -> str:
    said = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    return said and f": {said}"


def _evidence_summary(tests: list[ClaimTest]) -> str:
    supported = sum(test.published_outcome == "supported" for test in tests)
    return f"The published means and spreads support {supported} of {counted(len(tests), 'claimed gain')}."


def published_support(tests: list[ClaimTest]) -> str:
    """In words, whether the published means and spreads support a claim in the columns of these tests."""
    if not (own := published_evidence(tests)):
        return ""
    if own[1:]:
        supported = sum(test.published_outcome == "supported" for test in own)
        return f"The published spreads support the claim in {supported} of {len(own)} columns."
    verb = {"supported": "support", "contradicted": "contradict"}.get(own[0].published_outcome or "", "do not support")
    return (
        f"The published spreads {verb} the claim: {difference_text(own[0].published_gain, own[0].published_interval)}."
    )


def metric_words(name: str) -> str:
    return metric(name).words or metric_name(name)


def outcome_counts(tests: list[ClaimTest]) -> list[tuple[str, int]]:
    return Counter[str](test.outcome for test in tests).most_common()


def gain_range(tests: list[ClaimTest]) -> str:
    """The lowest and highest gain, in words. Gains that could not be tested are left out."""
    gains = [test.difference for test in tests if test.difference is not None and test.interval]
    metrics = " or ".join(dict.fromkeys(metric_words(test.metric) for test in tests))
    return f"Gains from {min(gains):+.2f} to {max(gains):+.2f} in {metrics}" if gains else ""


def p_text(test: ClaimTest) -> str:
    if (p := test.adjusted_p_value) is None:
        return ""
    return "corrected p < 0.001" if p < 0.001 else f"corrected p = {p:.{2 if p >= 0.1 else 3}f}"


def _outcome(tests: list[ClaimTest]) -> str:
    """A claim's outcome, from those of its tests."""
    outcomes = {test.outcome for test in tests}
    decided = outcomes - {"undecided", "too few seeds"}
    if not decided:
        return "undecided" if "undecided" in outcomes else "with too few seeds"
    outcome = "mixed" if len(decided) > 1 else min(decided) + " in part" * (outcomes != decided)
    return outcome + " against a matched control" * all(test.is_matched for test in tests)


def findings_of(verification: Verification, results: Results) -> list[PaperFindings]:
    """The findings on each paper that the verification covers, the one with most results first."""
    found, variations = [], {name for name, each in results.tables.items() if each.changes}
    for paper in results.literature.papers:
        claims = defaultdict(list)
        for test in verification.claims:
            if test.paper == paper.name:
                claims[test.plain].append(test)
        cells = [cell for cell in verification.distinct if cell.published.paper.name == paper.name]
        if claims or cells:
            found.append(PaperFindings(paper, dict(claims), cells, verification.margin, variations))
    return sorted(found, key=lambda each: (-len(each.compared) - len(each.tested), not each.has_results))
