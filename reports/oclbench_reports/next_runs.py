"""The runs that would add most to a verification."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import compress
from typing import NamedTuple

from oclbench.records.cells import TableRuns
from oclbench.specs.settings import as_assignments
from oclbench.specs.tables import Scenario, table_ids
from oclbench.support.wording import counted
from oclbench_reports.claims import ClaimTest
from oclbench_reports.inference import FEWEST_SEEDS
from oclbench_reports.power import MOST_SEEDS
from oclbench_reports.verification import Verification


class NextRun(NamedTuple):
    purpose: str
    arguments: list[str]  # of `bench run`


def next_runs(verification: Verification) -> list[NextRun]:
    """The claim that takes the fewest runs, then a column for each paper. Only a built-in table can be run by id."""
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
    """With the number of runs that it adds. Its filters may take in more than the claim's two cells."""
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
    """Papers with nothing compared come first; and within a paper, a column that has been begun."""
    lacking = defaultdict[str, dict[tuple[str, Scenario], TableRuns]](dict)
    to_gain = Counter[str]()
    begun, compared_papers, runnable = set(), set(), set(tables)
    for table_runs, place, comparison in compress(verification.cells, verification.counted):
        paper, column = comparison.published.paper.name, (table_runs.name, place.scenario)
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
