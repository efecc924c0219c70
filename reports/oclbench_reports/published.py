"""What the papers print and claim. Each paper is a folder of data: see docs/verifying.md."""

import io
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from pathlib import Path
from typing import Any, Literal, Self

import pandas as pd
from pydantic import Field, computed_field, model_validator

from oclbench.records.statistics import Estimate, Summary, student_quantile
from oclbench.specs.settings import as_assignments
from oclbench.specs.tables import CellAddress, MetricName, Scenario, Table, load_table, table_id, table_ids
from oclbench.support.errors import InputError, first_line
from oclbench.support.formats import read_bounded
from oclbench.support.validation import Strict, read_toml, validate
from oclbench.support.values import grouped
from oclbench.support.wording import spelling_key, unknown

_PAPERS = "papers/*/paper.toml"
_MOST_MEGABYTES = 2  # some 50,000 numbers


class PaperClaim(Strict):
    """One row of a table is said to beat another in every column. Each is chosen by its method, label or settings."""

    table: str
    metric: MetricName = "acc"
    text: str
    plain: str = ""  # `text` for a reader who does not know the paper
    better: dict[str, Any]
    than: dict[str, Any]
    control_for: list[str] = []  # if `than` is a matched control: the printed tables with the baseline that it replaces

    def rows_by_column(self, table: Table) -> dict[Scenario, tuple[int, int]]:
        """The better row and the other, in each column that has both."""
        better, than = row_of(table, self.better), row_of(table, self.than)
        if better is None or than is None or better == than:
            return {}
        return {each: (better, than) for each in table.scenarios if {better, than} <= set(table.rows_in(each))}


def row_of(table: Table, wanted: dict[str, Any]) -> int | None:
    """The first row with the `wanted` method, label or settings. An exact match comes before another spelling."""
    rows = [row.set | {"method": row.method, "label": " ".join(row.label) or row.method} for row in table.rows]
    for given, found in ((wanted, rows), (_spelt(wanted), list(map(_spelt, rows)))):
        for number, facts in enumerate(found):
            if all(key in facts and facts[key] == value for key, value in given.items()):
                return number
    return None


def _spelt(facts: dict[str, Any]) -> dict[str, Any]:
    return {key: spelling_key(value) if isinstance(value, str) else value for key, value in facts.items()}


class ConfusionFigure(Strict):
    """The task confusion that a paper prints as a figure."""

    source: str  # what the paper calls it
    table: str  # the table whose runs are drawn beside it
    dataset: str
    buffer: int
    shares: dict[str, list[list[float]]]  # by method; a row is a true task

    @model_validator(mode="after")
    def _check_square(self) -> Self:
        if any({len(row) for row in rows} != {len(rows)} for rows in self.shares.values()):
            raise ValueError("each method's shares need one row and one column for each task")
        return self


class StandardCopy(Strict):
    """What a dataset that users assemble must be like, for its results to be compared with the paper's."""

    fewest_train_images: int = 0


class Paper(Strict):
    """A paper's `paper.toml`: how it reports its numbers, and what it claims."""

    name: str
    prefix: str  # makes the paper's table numbers into ids
    runs: int = Field(ge=1)
    spread: Literal["std", "sem", "ci95"] = "std"
    tables: list[str] = []  # its table files that are not built in, from its folder
    claims: list[PaperClaim] = []
    confusion_figures: list[ConfusionFigure] = []
    main_variants: list[str] = []
    same_metrics: dict[str, str] = {}
    standard_copies: dict[str, StandardCopy] = {}
    symbols: dict[str, dict[str, str]] = {}  # by method and setting


class PublishedNumber(Strict):
    """One printed number: a line of a paper's `numbers.csv`."""

    paper: Paper = Field(exclude=True, repr=False)
    table: str
    dataset: str
    buffer: int
    method: str
    variant: str = ""  # settings, as `key=value;…`
    metric: MetricName
    mean: float = Field(ge=-1e12, le=1e12)
    spread: float | None = Field(None, ge=0, le=1e12)

    @model_validator(mode="after")
    def _check_spread(self) -> Self:
        if self.spread is not None and self.paper.runs == 1:
            raise ValueError("a paper with runs = 1 can have no spread")
        return self

    @computed_field  # type: ignore[prop-decorator]
    @property
    def spread_kind(self) -> str:
        return "" if self.spread is None else self.paper.spread

    @property
    def result(self) -> tuple[object, ...]:
        """A key that is the same wherever its paper prints this result."""
        variant = "" if self.variant in self.paper.main_variants else self.variant
        names = spelling_key(self.dataset), self.buffer, spelling_key(self.method)
        return self.paper.name, *names, variant, self.plain_metric

    @property
    def plain_metric(self) -> str:
        return self.paper.same_metrics.get(self.metric, self.metric)

    @property
    def table_title(self) -> str:
        return f"Table {self.table.removeprefix(self.paper.prefix)}"

    @property
    def printed(self) -> str:
        return Summary(self.mean, self.spread).text()

    @property
    def estimate(self) -> Estimate:
        """The mean with its uncertainty. With no spread, it counts as exact."""
        if self.spread is None:
            return Estimate(self.mean)
        runs = self.paper.runs
        standard_errors = {"std": math.sqrt(runs), "sem": 1, "ci95": student_quantile(runs - 1)}[self.paper.spread]
        return Estimate(self.mean, (self.spread / standard_errors) ** 2, runs - 1)


@dataclass(frozen=True)
class Literature:
    """All papers together."""

    papers: list[Paper]
    numbers: list[PublishedNumber]
    tables: dict[str, Table]  # by id, those that may be set against the papers: the built-in ones and their own

    def number_for(
        self, table: Table, place: CellAddress, metric: str, sources: Sequence[str] = ()
    ) -> PublishedNumber | None:
        """The printed number that a cell stands for, in the printed tables `sources` or else those that it repeats."""
        row, columns = table.rows[place.row], table.scenarios[place.scenario]
        settings = set(as_assignments(table.set | columns.set | row.set))
        dataset, method = spelling_key(place.scenario.dataset), spelling_key(row.method)
        predictor = {f"predictor={row.predictor}"} if row.predictor else set()
        for source in sources or columns.published or table.published:
            for number in self._index[source, dataset, place.scenario.buffer, method, metric]:
                if predictor <= set(filter(None, number.variant.split(";"))) <= settings | predictor:
                    return number
        return None

    def with_spread(self, number: PublishedNumber) -> PublishedNumber:
        """The number itself or, if it has no spread, the same one from a table that prints it with its spread."""
        same = (each for each in (number, *self._by_result[number.result]) if each.mean == number.mean)
        return next((each for each in same if each.spread is not None), number)

    def disagreements(self) -> list[list[PublishedNumber]]:
        """Each result that a paper prints in several tables, with different values."""
        return [group for group in self._by_result.values() if len({number.mean for number in group}) > 1]

    @cached_property
    def _by_result(self) -> dict[tuple[object, ...], list[PublishedNumber]]:
        return grouped(self.numbers, lambda number: number.result)

    @cached_property
    def unmatched(self) -> list[str]:
        """Each number, claim or figure of a paper's that nothing in its tables stands for, and so is never judged."""
        reached = {
            id(self.number_for(table, place, name))
            for table in self.tables.values()
            for place in table.places
            for name in table.metrics
        }
        found = [
            f"{each.paper.name}'s {each.table_title}, {each.metric} of {f'{each.method} {each.variant}'.strip()} "
            f"on {each.dataset}, M={each.buffer} ({each.printed}): no cell of a table stands for it."
            for each in self.numbers
            if id(each) not in reached
        ]
        for paper in self.papers:
            found += [
                f"{paper.name}'s claim '{claim.text}': table {claim.table} has no column with one row for "
                f"{' '.join(as_assignments(claim.better))} and another for {' '.join(as_assignments(claim.than))}."
                for claim in paper.claims
                if not claim.rows_by_column(self.tables[claim.table])
            ]
            found += [
                f"{paper.name}'s {each.source}: table {each.table} has no column for {each.dataset}, M={each.buffer}."
                for each in paper.confusion_figures
                if (each.dataset, each.buffer) not in [column[:2] for column in self.tables[each.table].scenarios]
            ]
        return found

    @cached_property
    def _index(self) -> dict[tuple[str, str, int, str, str], list[PublishedNumber]]:
        index = defaultdict(list)
        for number in self.numbers:
            dataset, method = spelling_key(number.dataset), spelling_key(number.method)
            index[number.table, dataset, number.buffer, method, number.metric].append(number)
        return index


def load_literature(results: Path) -> tuple[Literature, list[str]]:
    """The built-in papers, then those under `results`; and the problems met."""
    found, problems = _built_in(), []
    for path in sorted(results.glob(_PAPERS)):
        try:
            found = _with_paper(found, path)
        except InputError as error:
            problems.append(str(error))
    return found, problems


@cache
def _built_in() -> Literature:
    tables = {name: load_table(name) for name in table_ids()}
    return reduce(_with_paper, sorted(Path(__file__).parent.glob(_PAPERS)), Literature([], [], tables))


def _with_paper(known: Literature, path: Path) -> Literature:
    paper = read_toml(Paper, path)
    if rivals := [each.name for each in known.papers if each.prefix == paper.prefix or each.name == paper.name]:
        raise InputError(f"{path}: {rivals[0]} has that name or prefix. Choose another.")
    files = [str(path.parent / name) for name in paper.tables]
    tables = known.tables | {table_id(file): load_table(file) for file in files}
    numbers = _read_numbers(path.with_name("numbers.csv"), paper)
    named = [claim.table for claim in paper.claims] + [figure.table for figure in paper.confusion_figures]
    printed = [name for claim in paper.claims for name in claim.control_for]
    for names, choices in ((named, list(tables)), (printed, sorted({number.table for number in numbers}))):
        if wrong := [name for name in names if name not in choices]:
            raise InputError(f"{path}: {unknown('table', wrong[0], choices)}")
    return Literature([*known.papers, paper], known.numbers + numbers, tables)


def _read_numbers(path: Path, paper: Paper) -> list[PublishedNumber]:
    text = io.BytesIO(read_bounded(path, _MOST_MEGABYTES))
    try:
        rows = pd.read_csv(text, dtype=str, na_filter=False, skipinitialspace=True).to_dict("records")
    except ValueError as error:
        raise InputError(f"Cannot read {path}: {first_line(error)}") from None
    numbers = []
    for count, row in enumerate(rows, 1):
        values = {str(column): text for column, text in row.items() if text} | {"paper": paper}
        number = validate(PublishedNumber, values, f"{path}, row {count}")
        numbers.append(number.model_copy(update={"table": paper.prefix + number.table}))
    return numbers
