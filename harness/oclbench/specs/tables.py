"""Table files. The same file tells `bench run` what to run and `bench report` how to lay it out."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import AfterValidator, AliasChoices, ConfigDict, Field, NonNegativeInt, model_validator

from oclbench.support.advice import call
from oclbench.support.errors import InputError
from oclbench.support.validation import Strict, Texts, read_toml
from oclbench.support.values import digest
from oclbench.support.wording import choose, did_you_mean, spelt, unknown

FigureKind = Literal[
    "task-confusion",
    "task-accuracy",
    "task-weights",
    "per-task",
    "stream",
    "radar",
    "sweep",
    "anytime",
    "cost",
    "buffer",
    "class-confusion",
    "tsne",
]
TABLE_FORMAT = 1
LEADERBOARD = "leaderboard"  # the table whose finished runs come with the package
SMOKE_BUFFERS = {"digits": 100, "micro": 20}  # the columns of a smoke run
CONTROL = "repeat"  # the add-on with which an equal-compute control takes more steps
_MOST_COLUMNS, _MOST_CELLS = 500, 10_000
_FOLDER = Path(__file__).parents[1] / "tables"

# The figures that need no dataset, by the id that `--table` takes.
ILLUSTRATIONS = {
    "figure-1": "FairOCL Figure 1: how each family of methods combines task gradients",
    "figure-5": "FairOCL Figure 5: α-fair descent on a problem with two objectives",
    "pocl-figure-1": "POCL Figure 1: replay methods as weightings of task gradients",
    "pocl-figure-4": "POCL Figure 4: gradient alignment with one past task",
    "pocl-figure-5": "POCL Figure 5: gradient alignment with two past tasks",
}

# The metrics that a table may name; `records/metrics.py` computes them.
FLOPS = "flops"
COST_METRICS = ("train_seconds", "images_forward", "images_backward", "kept_megabytes", FLOPS)
METRICS = (
    *("acc", "aaa", "forgetting", "fm", "forgetting_all", "anytime_acc", "worst_case_acc", "past_acc"),
    *("worst_past_acc", "jain_past", "learning_acc", "backward_transfer", "relative_forgetting"),
    *("task_incremental_acc", "image_acc", "auc", "min_acc", "probe_acc", *COST_METRICS),
)
AFTER_TASK = re.compile(r"(past_)?acc_after_task_([1-9]\d*)")


def is_built_in_metric(name: str) -> bool:
    return name in METRICS or bool(AFTER_TASK.fullmatch(name))


def unknown_metric(name: str, own: Iterable[str] = ()) -> InputError:
    return unknown("metric", name, [*METRICS, "acc_after_task_N", "past_acc_after_task_N", *own])


def _known_metric(name: str) -> str:
    if not is_built_in_metric(name):
        raise ValueError(str(unknown_metric(name)).removesuffix("."))
    return name


MetricName = Annotated[str, AfterValidator(_known_metric)]
EachOnce = AfterValidator(lambda values: list(dict.fromkeys(values)))
_ONLY_SHOWN = ("figures", "style", "gains", "show_cost", "baseline", "rank", "headings")
_WITH = AliasChoices("with", "add_ons")


class FigureStyle(Strict):
    """None leaves the choice to the figure. A row is named by its label or its method."""

    width: float | None = Field(None, ge=1, le=20)  # inches
    height: float | None = Field(None, ge=1, le=20)
    font: str | None = None
    font_size: float | None = Field(None, ge=4, le=24)
    colours: dict[str, str] | None = None  # by row
    rows: Texts | None = None
    metric: str | None = None  # of `buffer` and `sweep`
    heading: bool | None = None
    x_label: str | None = None
    y_label: str | None = None

    def under(self, other: "FigureStyle") -> "FigureStyle":
        values = {key: getattr(self if getattr(other, key) is None else other, key) for key in FigureStyle.model_fields}
        return FigureStyle(**values | {"colours": (self.colours or {}) | (other.colours or {})})


class FigureStyles(FigureStyle):
    """For all of a table's figures; and under the name of a kind, for that kind."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, FigureStyle] = Field(init=False)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        known = [*cls.model_fields, *get_args(FigureKind)]
        if isinstance(values, dict) and (others := [key for key in values if key not in known]):
            raise ValueError(str(unknown("key", others[0], known)))
        return values

    def of(self, kind: str) -> FigureStyle:
        return self.under(self.__pydantic_extra__.get(kind, FigureStyle()))


class Row(Strict):
    method: str
    label: Texts = []  # one text for each of the table's row headers; by default the method's title
    set: dict[str, Any] = {}
    skip: Texts = []  # datasets on which this row is not run
    only: Texts = []  # if given, the labels of the columns that it is run in
    baseline: str = ""  # the row that its gain is over
    equal_compute: str = ""  # the row whose compute it matches, by more steps
    hidden: bool = False  # run, and a baseline to others, but not shown
    predictor: str = ""  # one of the method's other predictors, whose accuracy it shows
    # Planning writes these two out, so no manifest has them.
    add_ons: Texts = Field([], validation_alias=_WITH, exclude=True)
    sweep: dict[str, Any] = Field({}, exclude=True)


class Columns(Strict):
    dataset: str
    buffers: list[NonNegativeInt] = Field(min_length=1)
    label: str = ""
    set: dict[str, Any] = {}
    protocol: str = ""  # if not the table's
    published: Texts = []  # if not the table's


class Scenario(NamedTuple):
    dataset: str
    buffer: int
    label: str = ""


class CellAddress(NamedTuple):
    """Where one setup sits in a table."""

    row: int
    scenario: Scenario


class Table(Strict):
    format: int = Field(TABLE_FORMAT, ge=1, le=TABLE_FORMAT)
    title: str
    caption: str = ""
    protocol: str
    seeds: int = Field(5, ge=1, le=1000)
    metrics: Annotated[list[str], EachOnce] = Field(min_length=1, fail_fast=True)  # planning checks the names
    spread: Literal["std", "ci95"] = "std"
    gains: Annotated[list[str], EachOnce] | None = None  # the metrics that show one; by default, all but costs
    baseline: str = ""  # the row that every other row's gain is over, whatever its host
    rank: str = ""  # the metric by which rows are sorted and ranked; over several columns, by their mean rank
    headings: dict[str, str] = {}  # the text to print in a heading's place
    show_cost: bool | None = None  # beside the gains; by default, if a row is an equal-compute control
    figures: Annotated[list[FigureKind], EachOnce] = Field([], fail_fast=True)
    style: FigureStyles = FigureStyles()  # of its figures
    published: Texts = []  # the papers' tables that its cells are compared with
    show_published: bool = False
    row_headers: list[str] = Field(["Method"], min_length=1)
    transpose: bool = False
    stack: bool = False  # one block of rows for each scenario, in place of a group of columns
    set: dict[str, Any] = {}
    add_ons: Texts = Field([], validation_alias=_WITH, exclude=True)  # each adds a row beside each method
    equal_compute: bool = Field(False, exclude=True)  # and a control beside that
    rows: list[Row] = Field(min_length=1, fail_fast=True)
    columns: list[Columns] = Field(min_length=1, fail_fast=True)

    @model_validator(mode="after")
    def _check_layout(self) -> Self:
        labels = list(dict.fromkeys(group.label for group in self.columns))
        for number, row in enumerate(self.rows, 1):
            if (len(row.label) or 1) != len(self.row_headers):
                raise ValueError(f"rows[{number}].label needs one text for each of the row_headers")
            for at, name in enumerate(row.only):
                if (label := spelt(name, labels)) is None:
                    advice = did_you_mean(name, labels)
                    raise ValueError(f"rows[{number}].only names '{name}', which is no column's label.{advice}")
                row.only[at] = label
        if all(row.hidden for row in self.rows) and not self.add_ons:
            raise ValueError("every row is hidden. Show at least one")
        if absent := [name for name in self.gains or [] if name not in self.metrics]:
            raise ValueError(f"gains names '{absent[0]}', which is not among the metrics. Add it there")
        if self.rank and self.rank not in self.metrics:
            raise ValueError(f"rank names '{self.rank}', which is not among the metrics. Add it there")
        if len(self.scenarios) < sum(len(group.buffers) for group in self.columns):
            raise ValueError("two columns have the same dataset, buffer size and label")
        return self

    @property
    def scenarios(self) -> dict[Scenario, Columns]:
        """From left to right, each with the group of columns that it belongs to."""
        return {Scenario(group.dataset, size, group.label): group for group in self.columns for size in group.buffers}

    def rows_in(self, scenario: Scenario) -> list[int]:
        return [
            number
            for number, row in enumerate(self.rows)
            if scenario.dataset not in row.skip and (not row.only or scenario.label in row.only)
        ]

    @property
    def places(self) -> list[CellAddress]:
        places = [CellAddress(row, scenario) for scenario in self.scenarios for row in self.rows_in(scenario)]
        return sorted(places, key=lambda place: place.row)

    @property
    def rows_with_baseline(self) -> list[int]:
        return [number for number, row in enumerate(self.rows) if row.baseline]

    @property
    def metrics_with_gain(self) -> list[str]:
        return [name for name in self.metrics if name not in COST_METRICS] if self.gains is None else self.gains

    def heading(self, text: str, *ids: str) -> str:
        """What is printed for a heading. The table file may rename it, by its usual text or by an id."""
        return next((self.headings[key] for key in (text, *ids) if key in self.headings), text)

    def row_name(self, number: int) -> str:
        return self.name_of(self.rows[number])

    def place_named(self, name: str, scenario: Scenario) -> CellAddress | None:
        """The first row of that name in the column."""
        return next((CellAddress(row, scenario) for row in self.rows_in(scenario) if self.row_name(row) == name), None)

    def name_of(self, row: Row) -> str:
        """A row's label for use away from the table, where no row headers explain it."""
        label = row.label or [row.method]
        if self.row_headers == ["Method"] or not all(label):
            return label[0]
        return ", ".join(f"{header} {text}" for header, text in zip(self.row_headers, label, strict=True))

    def control_label(self, number: int, relation: str = "control for") -> list[str]:
        """A control's label that does not call it equal: its host's, and how it stands to the row that it matches."""
        row = self.rows[number]
        hosts = (each for each in self.rows if (f"{each.method}+{CONTROL}", each.set) == (row.method, row.set))
        host = next((each.label[0] for each in hosts if each.label), row.method)
        return [f"{host} ({relation} {row.equal_compute})", *row.label[1:]]

    def has_cells_of(self, other: "Table") -> bool:
        """Whether they differ at most in their figures, and in the gains and costs that they show."""
        return self == other.model_copy(update={key: getattr(self, key) for key in _ONLY_SHOWN})

    def with_rows(self, rows: list[Row]) -> Self:
        return self.model_copy(update={"rows": [*self.rows, *rows]})

    def row_for(self, method: str, title: str) -> Row:
        """A row for a method that the table does not have."""
        return Row(method=method, label=[title, *[""] * (len(self.row_headers) - 1)])

    @property
    def is_timed(self) -> bool:
        return "train_seconds" in self.metrics


def natural_key(text: str) -> list[str]:
    """Sorts `pocl-2` before `pocl-10`."""
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", text)]


def table_ids() -> list[str]:
    return sorted((path.stem for path in _FOLDER.glob("*.toml")), key=natural_key)


def is_path(name: str) -> bool:
    return name.lower().endswith(".toml") or "/" in name


def table_id(name: str) -> str:
    """The id under which a built-in table, or the table file at a path, is reported."""
    if not is_path(name):
        return choose("table", name, [*table_ids(), *ILLUSTRATIONS])
    stem = unicodedata.normalize("NFC", Path(name).stem)
    # Ids go into macro keys, so they are ASCII. A digest stands for the letters that this loses.
    is_whole = all(letter.isascii() for letter in stem if letter.isalnum())
    plain = re.sub(r"[^A-Za-z0-9]+", "-", stem).strip("-") or "table"
    plain = f"own-{plain}" if plain in [*table_ids(), *ILLUSTRATIONS, "all"] else plain
    return plain if is_whole else f"{plain}-{digest(stem)[:6]}"


def load_table(name: str) -> Table:
    path = Path(name).expanduser() if is_path(name) else _FOLDER / f"{table_id(name)}.toml"
    if not path.is_file():
        raise InputError(f"There is no table file at {path}. `{call('list', 'tables')}` shows the built-in ones.")
    table = read_toml(Table, path)
    rows, columns = len(table.rows), len(table.scenarios)
    if columns > _MOST_COLUMNS or rows * columns > _MOST_CELLS:
        raise InputError(
            f"{path} is {rows:,} by {columns:,} cells, and the limit is {_MOST_COLUMNS} columns and "
            f"{_MOST_CELLS:,} cells. Split it into several tables."
        )
    return table
