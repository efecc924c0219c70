"""What `bench verify` finds, as plain listings that the terminal and any writer can lay out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from oclbench.records.metrics import metric
from oclbench.records.statistics import LEVEL, Interval, summarise
from oclbench_reports.claims import ClaimTest, published_evidence
from oclbench_reports.comparison import Comparison
from oclbench_reports.published import PublishedNumber

CORRECTION_NOTE = (
    f"A claim is decided at p < {LEVEL}, after Bonferroni's correction for the columns in which its paper makes it; "
    "the intervals are not corrected."
)
_SPREADS = {
    "std": "{name}'s is too",
    "sem": "{name}'s is a standard error, which becomes a deviation with n = {runs}",
    "ci95": "{name}'s is half of a 95% interval, which becomes a deviation by Student's t with n = {runs}",
}


@dataclass(frozen=True)
class Listing:
    """A titled table of plain text."""

    title: str
    explanation: str
    headers: list[str]
    rows: list[list[str]]


def cell_listing(
    cells: Sequence[Comparison], counted: Sequence[bool], margin: float, counts: Mapping[str, int]
) -> Listing:
    rows = [
        [
            *subject_of(comparison),
            _ours(comparison),
            comparison.published.printed,
            difference_text(comparison.difference, comparison.interval),
            _noted(comparison.verdict, comparison.note, "repeat" if comparison.ours.n and not is_counted else ""),
        ]
        for comparison, is_counted in zip(cells, counted, strict=True)
        if comparison.verdict != "not run" or comparison.note
    ]
    papers = {comparison.published.paper.name: comparison.published.paper for comparison in cells}
    spreads = "; ".join(
        text.format(name=paper.name, runs=paper.runs)
        for kind, text in _SPREADS.items()
        for paper in papers.values()
        if paper.spread == kind
    )
    explanation = (
        f"Ours less the published mean, with Welch's 95% interval, against a margin of {margin:g} points. "
        f"Our ± is the standard deviation. {spreads and f'{spreads}. '}"
        "A number with no published spread counts as exact. "
        "A result that several tables show is counted once, and marked as a repeat in the others. "
        f"In all: {', '.join(f'{count} {verdict}' for verdict, count in counts.items() if count) or 'none'}."
    )
    headers = ["Table", "Cell", "Metric", "Ours", "Published", "Difference", "Verdict"]
    return Listing("Published numbers", explanation, headers, rows)


def unrun_listing(cells: Sequence[Comparison]) -> Listing:
    """The cells that `cell_listing` leaves out."""
    rows = [
        [*subject_of(each), each.published.printed] for each in cells if each.verdict == "not run" and not each.note
    ]
    explanation = "Published numbers that have no run here, in each table that shows them."
    return Listing("Not run", explanation, ["Table", "Cell", "Metric", "Published"], rows)


def claim_listing(claims: Sequence[ClaimTest]) -> Listing:
    rows = [
        [
            test.table_name,
            test.claim,
            test.where,
            str(test.seeds),
            difference_text(test.difference, test.interval),
            "" if test.adjusted_p_value is None else f"{test.adjusted_p_value:.3f}",
            difference_text(test.published_gain, None),
            _noted(test.outcome, test.note, test.obstacle, "matched control" * test.is_matched),
        ]
        for test in claims
        if test.outcome != "not run"
    ]
    metrics = " or ".join(dict.fromkeys(metric_name(test.metric) for test in claims)) or "a metric"
    explanation = (
        f"The gain in {metrics} over shared seeds, with its paired 95% t interval. "
        f"{CORRECTION_NOTE} Not run: {len(claims) - len(rows)}."
    )
    return Listing("Claims", explanation, ["Table", "Claim", "Where", "n", "Gain", "p", "Published", "Outcome"], rows)


def evidence_listing(claims: Sequence[ClaimTest]) -> Listing:
    rows = [
        [
            f"{test.printed[0].paper.name} {test.printed[0].table_title}",
            test.claim,
            test.where,
            " against ".join(number.printed for number in test.printed),
            difference_text(test.published_gain, test.published_interval),
            test.published_outcome or "",
        ]
        for test in published_evidence(claims)
    ]
    explanation = (
        "Each claim by the published means and spreads, with Welch's 95% interval and no correction. "
        "This needs no run. A paper whose seeds were paired may have better evidence than it prints."
    )
    headers = ["Source", "Claim", "Where", "As printed", "Gain", "Outcome"]
    return Listing("Claims by the published numbers alone", explanation, headers, rows)


def disagreement_listing(disagreements: Sequence[list[PublishedNumber]]) -> Listing:
    rows = [
        [
            first.paper.name,
            f"{first.method} on {first.dataset}, M={first.buffer}",
            metric_name(first.metric),
            "; ".join(f"{each.mean:.2f} in {each.table_title}" for each in (first, *rest)),
        ]
        for first, *rest in disagreements
    ]
    explanation = f"{len(rows)} results that a paper prints more than once, with different values."
    return Listing("Where a paper disagrees with itself", explanation, ["Paper", "Cell", "Metric", "As printed"], rows)


def subject_of(comparison: Comparison) -> list[str]:
    """The names of its table, cell and metric."""
    table_runs = comparison.table_runs
    return [table_runs.display_name, table_runs.place_name(comparison.place), metric_name(comparison.ours.metric)]


def metric_name(name: str) -> str:
    return metric(name).title


def difference_text(difference: float | None, interval: Interval | None) -> str:
    if difference is None:
        return ""
    return f"{difference:+.2f}" + (f" [{interval.low:+.2f}, {interval.high:+.2f}]" if interval else "")


def _noted(verdict: str, *notes: str) -> str:
    return f"{verdict} ({'; '.join(filter(None, notes))})" if any(notes) else verdict


def _ours(comparison: Comparison) -> str:
    """With the standard deviation, whichever spread its table shows."""
    return f"{summarise(comparison.ours.values).text()} (n={comparison.ours.n})" if comparison.ours.n else ""
