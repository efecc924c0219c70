"""What `bench verify` shows: one screen, or with `--all` every cell."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from oclbench.cli.views.output import (
    WIDE,
    fits,
    heading,
    make_console,
    print_json,
    print_lines,
    print_table,
    results_flag,
    table,
    text_width,
    wrapped,
)
from oclbench.records.metrics import abbreviations
from oclbench.support.values import grouped
from oclbench.support.wording import counted
from oclbench_reports.claims import POWER_NOTE, ClaimTest, Outcome, published_evidence
from oclbench_reports.comparison import Comparison
from oclbench_reports.findings import published_support
from oclbench_reports.listings import (
    difference_text,
    metric_name,
    subject_of,
    unrun_listing,
)
from oclbench_reports.verification import Verification, next_runs

_SCREEN_LINES = 60
_MOST_CLAIMS, _MOST_CELLS, _FEWEST_SHOWN = 10, 20, 3
_MOST_PAPERS, _MOST_COMMANDS = 6, 3
_OUTCOMES = get_args(Outcome)
_NOTHING_COMPARED = (
    "Nothing was compared. Run a paper's table, or name the folder with --results. "
    "Smoke runs, variations and your own tables are never judged against published numbers."
)


def show_verification(verification: Verification, results: Path, *, as_json: bool, in_full: bool) -> None:
    if as_json:
        print_json(verification.as_json())
        return
    console, width = make_console(), text_width(WIDE)
    claims, cells = [test for test in verification.claims if test.outcome != "not run"], _differing(verification)
    opening, closing = _counts(verification, claims, width), _next(verification, results, width)
    most_claims, most_cells = len(claims), len(cells)
    if not in_full:
        most_claims, most_cells = min(most_claims, _MOST_CLAIMS), min(most_cells, _MOST_CELLS)
        closing += ["", *wrapped(_what_else(verification), width)]
    while True:
        said, differing = _claims(claims, most_claims, width), _cells(cells, most_cells, width)
        lines = [*opening, *said, *differing, *closing]
        if in_full or len(lines) <= _SCREEN_LINES or max(most_claims, most_cells) <= _FEWEST_SHOWN:
            break
        # The longer of the two lists gives way.
        if most_cells <= _FEWEST_SHOWN or (most_claims > _FEWEST_SHOWN and len(said) > 1.5 * len(differing)):
            most_claims -= 1
        else:
            most_cells -= 1
    print_lines(console, lines)
    if in_full:
        run, _, *others = verification.listings()  # the claims are already there, in full
        for listing in (run, *others, unrun_listing(verification.cells)):
            if listing.rows:
                print_lines(console, ["", *heading(listing.title, width), *wrapped(listing.explanation, width)])
                print_table(console, listing.headers, listing.rows)


def _counts(verification: Verification, claims: Sequence[ClaimTest], width: int) -> list[str]:
    differing, outcomes = verification.counts["higher"] + verification.counts["lower"], Counter[str]()
    outcomes.update(test.outcome for test in claims)
    answer = f"{counted(verification.compared, 'result')} compared; {differing or 'none'} beyond the margin"
    answer = f"{answer} of {verification.margin:g} points." if verification.compared else _NOTHING_COMPARED
    if claims:
        answer += f" Claims: {', '.join(f'{outcomes[each]} {each}' for each in _OUTCOMES if outcomes[each])}."

    by_paper = defaultdict[str, Counter[str]](Counter)
    for comparison in verification.distinct:
        by_paper[comparison.published.paper.name][comparison.verdict] += 1
    papers = sorted(by_paper, key=lambda paper: (by_paper[paper]["not run"] - by_paper[paper].total(), paper.lower()))
    if len(papers) > _MOST_PAPERS:
        papers, others = papers[: _MOST_PAPERS - 1], papers[_MOST_PAPERS - 1 :]
        papers.append(f"{len(others)} others")
        by_paper[papers[-1]] = sum((by_paper[paper] for paper in others), Counter[str]())
    verdicts = ["reproduced", "consistent", "inconclusive", "higher", "lower", "not comparable", "not run"]
    lines = table(["Paper", *verdicts], ([paper, *(by_paper[paper][each] for each in verdicts)] for paper in papers))
    if not fits(lines, width):
        counts = {paper: [f"{n} {each}" for each in verdicts if (n := by_paper[paper][each])] for paper in papers}
        lines = [line for paper in papers for line in wrapped(", ".join(counts[paper]), width, lead=f"{paper}: ")]
    meanings = (
        "Reproduced: within the margin of the published number, with 95% confidence. Higher, lower: beyond it. "
        "Consistent: the seeds show no difference, but could hide one. Inconclusive: none of these."
    )
    lines = (
        heading(answer, width) + ["", *lines] * bool(papers) + wrapped(meanings, width) * bool(verification.compared)
    )
    own = grouped(published_evidence(verification.claims), lambda test: test.paper)
    shares = ", ".join(
        f"{paper} {sum(test.published_outcome == 'supported' for test in tests)} of {len(tests)}"
        for paper, tests in own.items()
    )
    return lines + wrapped(f"Claimed gains that the published means and spreads support: {shares}.", width) * bool(own)


def _claims(claims: Sequence[ClaimTest], most: int, width: int) -> list[str]:
    if not claims:
        return []
    # Papers take turns, so that a short list is not all one paper's.
    turns, ranks = Counter[tuple[str, str]](), []
    for test in claims:
        turns[test.outcome, test.paper] += 1
        ranks.append((_OUTCOMES.index(test.outcome), turns[test.outcome, test.paper]))
    chosen = sorted(range(len(claims)), key=ranks.__getitem__)[:most]
    shown = [claims[number] for number in sorted(chosen, key=lambda number: (ranks[number][0], number))]
    lines = ["", *heading("Claims, with the gain in points and its 95% interval. M is the buffer size.", width)]
    for test in shown:
        gain = difference_text(test.difference, test.interval)
        found = f"{metric_name(test.metric)} {gain} on {counted(test.seeds, 'seed')}" if gain else "No shared seed"
        lines += wrapped(f"{test.plain}.", width, lead=f"{test.outcome}: ")
        verdict = f"{test.verdict} {published_support([test])}".strip()
        for text in (f"{found}; table {test.table_name}, {test.where}", verdict, test.note):
            lines += wrapped(text, width, lead="  ") if text else []
    lines += _more(len(claims) - len(shown), "claim")
    return lines + wrapped(POWER_NOTE, width) * any(test.seeds_needed for test in shown)


def _differing(verification: Verification) -> list[Comparison]:
    differing = (cell for cell in verification.distinct if cell.verdict in ("higher", "lower"))
    return sorted(differing, key=lambda cell: -abs(cell.difference or 0))


def _cells(cells: Sequence[Comparison], most: int, width: int) -> list[str]:
    if not cells:
        return []
    rows = [
        [
            *subject_of(comparison),
            f"{comparison.ours.mean:.2f}",
            f"{comparison.published.mean:.2f}",
            difference_text(comparison.difference, comparison.interval),
        ]
        for comparison in cells[:most]
    ]
    lines = table(["Table", "Cell", "Metric", "Ours", "Published", "Difference [95%]"], rows)
    if not fits(lines, width):
        lines = []
        for name, cell, metric, ours, published, difference in rows:
            lines += wrapped(f"{cell}, in table {name}", width, hang=2)
            lines += wrapped(f"{metric} {ours}, published {published}: {difference}", width, lead="  ")
    used = {comparison.published.metric for comparison in cells[:most]}
    meanings = "; ".join(
        f"{each.title} is {each.words}{'' if each.higher_is_better else ' (lower is better)'}"
        for each in abbreviations(used)
    )
    lines += _more(len(cells) - len(rows), "result") + (wrapped(f"{meanings}.", width) if meanings else [])
    return ["", *heading("Results that differ from the published number, the largest difference first", width), *lines]


def _next(verification: Verification, results: Path, width: int) -> list[str]:
    lines = []
    for purpose, arguments in next_runs(verification)[:_MOST_COMMANDS]:
        command = f"bench run {shlex.join(arguments)}{results_flag(results)}"  # never wrapped, so it can be copied
        line = f"{purpose}: {command}"
        lines += [line] if len(line) <= width else [*wrapped(f"{purpose}:", width), f"  {command}"]
    return ["", *heading("To run next. Add --dry-run for the time.", width), *lines] if lines else []


def _what_else(verification: Verification) -> str:
    if not (count := len(verification.disagreements)):
        return "--all gives every cell and claim."
    return (
        f"--all gives every cell and claim, and the {counted(count, 'result')} on which a paper disagrees with itself."
    )


def _more(count: int, noun: str) -> list[str]:
    return [f"… and {counted(count, f'more {noun}')}."] if count else []
