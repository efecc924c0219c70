"""All that `bench verify` finds, as data, and the runs that would add most to it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple, get_args

import pandas as pd

from oclbench.records.cells import TableRuns
from oclbench.records.manifests import Manifest
from oclbench.records.statistics import Interval
from oclbench.specs.settings import as_assignments
from oclbench.specs.tables import Scenario, table_id, table_ids
from oclbench.support.wording import counted
from oclbench_reports.claims import MOST_SEEDS, ClaimTest, judge_claims
from oclbench_reports.comparison import FEWEST_SEEDS, Comparison, ComparisonVerdict, compare
from oclbench_reports.gather import Results, is_everything
from oclbench_reports.listings import Listing, cell_listing, claim_listing, disagreement_listing, evidence_listing
from oclbench_reports.published import PublishedNumber

_CELL_COLUMNS = "table row method dataset buffer label metric n mean published difference low high verdict note counted"
_CLAIM_KEYS = (
    "claim table where seeds difference interval p_value adjusted_p_value outcome note "
    "paper plain detectable seeds_needed assumed_gain level verdict "
    "published_gain rules_out_published published_interval published_outcome"
)
_CLAIM_COLUMNS = (
    "claim metric table where seeds difference low high p_value adjusted_p_value outcome note published_gain "
    "published_outcome"
)
_FLOATS = {"mean", "published", "difference", "low", "high", "p_value", "adjusted_p_value", "published_gain"}


@dataclass(frozen=True, repr=False)
class Verification:
    """Our results against the papers: a verdict on each published number and each claim."""

    margin: float
    cells: list[Comparison]
    claims: list[ClaimTest]
    disagreements: list[list[PublishedNumber]]
    unmatched: list[str]  # what the papers print or claim, and no row stands for
    tables: Sequence[TableRuns] = ()  # all that it covers

    @cached_property
    def counted(self) -> list[bool]:
        """For each of `cells`, whether the totals count it. A result that several tables show counts in one of them."""
        results, begun = defaultdict[tuple[object, ...], list[int]](list), set[object]()
        for number, comparison in enumerate(self.cells):
            published = comparison.published
            if comparison.ours.n:
                results[published.paper.name, comparison.source, published.plain_metric].append(number)
                begun |= set() if comparison.has_other_settings else {published.result}
        for number, comparison in enumerate(self.cells):
            if not comparison.ours.n and comparison.published.result not in begun:
                results[comparison.published.result].append(number)
        chosen = {max(numbers, key=lambda number: _weight(self.cells[number])) for numbers in results.values()}
        return [number in chosen for number in range(len(self.cells))]

    @property
    def distinct(self) -> list[Comparison]:
        """The cells that the totals count: each result once."""
        return list(compress(self.cells, self.counted))

    @property
    def counts(self) -> dict[str, int]:
        counts = Counter(comparison.verdict for comparison in self.distinct)
        return {verdict: counts[verdict] for verdict in get_args(ComparisonVerdict)}

    @property
    def compared(self) -> int:
        return sum(comparison.is_made for comparison in self.distinct)

    @property
    def passed(self) -> bool:
        return self.compared > 0 and not (self.counts["higher"] or self.counts["lower"])

    def __repr__(self) -> str:
        return f"<Verification: {', '.join(f'{count} {verdict}' for verdict, count in self.counts.items())}>"

    @property
    def cell_frame(self) -> pd.DataFrame:
        """One row for each published number. `low` and `high` bound the difference."""
        cells = [cell | {"published": cell["published"]["mean"]} for cell in self.as_json()["cells"]]
        return _frame(cells, _CELL_COLUMNS.split())

    @property
    def claim_frame(self) -> pd.DataFrame:
        """One row for each claim in each column of its table."""
        keys = {"interval", *_CLAIM_COLUMNS.split()} - set(Interval._fields)
        return _frame([{key: getattr(test, key) for key in keys} for test in self.claims], _CLAIM_COLUMNS.split())

    def as_json(self) -> dict[str, Any]:
        cells = [
            {
                "table": comparison.ours.table,
                "row": comparison.table_runs.full_name(comparison.place.row),
                "method": comparison.published.method,
                **comparison.place.scenario._asdict(),
                "metric": comparison.published.metric,
                "n": comparison.ours.n,
                "mean": comparison.ours.mean,
                "published": comparison.published.model_dump(),
                "difference": comparison.difference,
                "interval": comparison.interval,
                "verdict": comparison.verdict,
                "note": comparison.note,
                "counted": is_counted,
            }
            for comparison, is_counted in zip(self.cells, self.counted, strict=True)
        ]
        return {
            "margin": self.margin,
            "passed": self.passed,
            "counts": self.counts,
            "cells": cells,
            "claims": [{key: getattr(test, key) for key in _CLAIM_KEYS.split()} for test in self.claims],
            "disagreements": [[number.model_dump() for number in group] for group in self.disagreements],
            "unmatched": self.unmatched,
        }

    def listings(self) -> list[Listing]:
        """The cells, claims, published evidence and disagreements as text. What has not been run is only counted."""
        return [
            cell_listing(self.cells, self.counted, self.margin, self.counts),
            claim_listing(self.claims),
            evidence_listing(self.claims),
            disagreement_listing(self.disagreements),
        ]


def _weight(comparison: Comparison) -> tuple[bool, ...]:
    """Ranks the verdicts on one result: a difference first, so that none is hidden, then the best founded."""
    return comparison.verdict in ("higher", "lower"), comparison.is_made, comparison.published.spread is not None


def _frame(rows: list[dict[str, Any]], columns: list[str]) -> pd.DataFrame:
    flat = [row | (row["interval"]._asdict() if row["interval"] else {}) for row in rows]
    return pd.DataFrame(flat, columns=columns).astype(dict.fromkeys(_FLOATS.intersection(columns), float))


def verify(results: Results, asked: Sequence[str], margin: float) -> Verification:
    """Judges every built-in table and every paper's, or those `asked` for, whether or not they have been run."""
    literature = results.literature
    names = list(literature.tables) if is_everything(asked) else [_table_id(name, results) for name in asked]
    variants = {name: _with_variations(name, results) for name in literature.tables}
    tables = [each for name in dict.fromkeys(names) for each in variants.get(name, [])]

    cells = [
        comparison
        for table_runs in tables
        for comparison in compare(table_runs, results, margin).values()
        # A variation adds only the cells that it changed; the rest are the plain table's.
        if not table_runs.manifest.overrides or comparison.has_other_settings
    ]
    sources = {comparison.published.table for comparison in cells}
    repeated = [group for group in literature.disagreements() if any(number.table in sources for number in group)]
    return Verification(margin, cells, judge_claims(tables, results), repeated, literature.unmatched, tables)


def _with_variations(name: str, results: Results) -> list[TableRuns]:
    unrun = TableRuns(Manifest(table_id=name, table=results.literature.tables[name], cells=[]), {})
    variations = [each for each in results.tables.values() if each.table_id == name and each.name != name]
    return [results.tables.get(name, unrun), *variations]


def _table_id(name: str, results: Results) -> str:
    """A variation's name, as a report shows it, stands for its table."""
    if name in results.tables:
        return results.tables[name].table_id
    return name if name in results.literature.tables else table_id(name)


class NextRun(NamedTuple):
    """A suggested `bench run` command, and what it is for."""

    purpose: str
    arguments: list[str]  # of `bench run`


def next_runs(verification: Verification) -> list[NextRun]:
    """Commands for the open claim that takes the fewest runs, then for one column of each paper."""
    built_in = set(table_ids())
    tables = {each.name: each for each in verification.tables if each.table_id in built_in}
    claims = [
        _more_seeds(test, tables[test.table], seeds)
        for test in verification.claims
        if test.table in tables and (seeds := _seeds_wanted(test))
    ]
    return [run for _, run in sorted(claims)[:1]] + _columns(verification, tables)


def _seeds_wanted(test: ClaimTest) -> int | None:
    if test.outcome == "too few seeds":
        return FEWEST_SEEDS
    return None if test.seeds_needed == MOST_SEEDS else test.seeds_needed


def _more_seeds(test: ClaimTest, table_runs: TableRuns, seeds: int) -> tuple[int, NextRun]:
    """The number of runs that more seeds for a claim would add, and their command."""
    rows, column = table_runs.table.rows, test.places[0].scenario
    methods = list(dict.fromkeys(rows[place.row].method for place in test.places))
    count = sum(
        seeds - sum(record.seed < seeds for record in table_runs.cell(place).records)
        for place in table_runs.table.places
        if rows[place.row].method in methods and place.scenario[:2] == column[:2]
    )
    arguments = [*_column_arguments(table_runs, column), "--method", *methods, "--seeds", str(seeds)]
    return count, NextRun(f'For more seeds on "{test.claim}" ({counted(count, "run")})', arguments)


def _columns(verification: Verification, tables: Iterable[str]) -> list[NextRun]:
    """A column to run for each paper, a begun one if possible. Papers with nothing compared come first."""
    lacking = defaultdict[str, dict[tuple[str, Scenario], TableRuns]](dict)
    to_gain = Counter[str]()
    begun, compared_papers, runnable = set(), set(), set(tables)
    for comparison in verification.distinct:
        table_runs = comparison.table_runs
        paper, column = comparison.published.paper.name, (table_runs.name, comparison.place.scenario)
        if comparison.is_made:
            begun.add(column)
            compared_papers.add(paper)
        if table_runs.name in runnable and not table_runs.changes and comparison.ours.n < FEWEST_SEEDS:
            lacking[paper][column] = table_runs
            to_gain[paper] += 1
    runs = []
    for paper in sorted(lacking, key=lambda paper: (paper in compared_papers, -to_gain[paper])):
        column = max(lacking[paper], key=begun.__contains__)
        purpose = f"To compare {'more of ' * (paper in compared_papers)}{paper}'s numbers"
        runs.append(NextRun(purpose, _column_arguments(lacking[paper][column], column[1])))
    return runs


def _column_arguments(table_runs: TableRuns, column: Scenario) -> list[str]:
    changes = as_assignments(table_runs.manifest.overrides)
    arguments = ["--table", table_runs.table_id, "--dataset", column.dataset, "--buffer", str(column.buffer)]
    return [*arguments, "--set", *changes] if changes else arguments
