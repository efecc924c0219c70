"""Which figures a table file can ask for, and how they are to look."""

from typing import Any, Literal, get_args

from pydantic import ConfigDict, Field, model_validator

from oclbench.records.metrics import MetricName
from oclbench.support.spelling import unknown
from oclbench.support.validation import Strict, Texts

FigureKind = Literal[
    "task-confusion",
    "task-accuracy",
    "task-weights",
    "per-task",
    "stream",
    "radar",
    "sweep",
    "cost",
    "buffer",
    "class-confusion",
    "tsne",
]


class FigureStyle(Strict):
    """None leaves the choice to the figure. A row is named by its label or its method."""

    width: float | None = Field(None, ge=1, le=20)  # inches
    height: float | None = Field(None, ge=1, le=20)
    font: str | None = None
    font_size: float | None = Field(None, ge=4, le=24)
    colours: dict[str, str] | None = None  # by row
    rows: Texts | None = None
    metric: MetricName | None = None  # of `buffer` and `sweep`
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
