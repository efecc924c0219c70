"""The papers' figures that need no dataset. `bench run` computes their numbers, so that reports need no torch."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from oclbench.support.advice import call
from oclbench.support.files import write_json
from oclbench.support.formats import Many, read_all

ILLUSTRATION_FORMAT = 1


_Number = Annotated[float, Field(strict=True, ge=-1e9, le=1e9)]
_Points = Annotated[Many[tuple[_Number, _Number]], Field(min_length=1)]


class _Directions(BaseModel):
    title: str
    method: str
    gradients: _Points
    weights: Many[_Number]

    @model_validator(mode="after")
    def _check_arrows(self) -> Self:
        if len(self.weights) != len(self.gradients) or not all(map(any, [*self.gradients, self.weights])):
            raise ValueError("each gradient needs a direction and a weight")
        return self


class _Descent(BaseModel):
    title: str
    front: _Points
    paths: Many[_Points]
    arrived: Many[bool]

    @model_validator(mode="after")
    def _check_paths(self) -> Self:
        if len(self.arrived) != len(self.paths) or len(set(map(len, self.paths))) != 1:
            raise ValueError("the paths need one length, and an ending each")
        return self


class Illustration(BaseModel):
    """The stored numbers behind one such figure, with a dictionary for each panel."""

    format: int = ILLUSTRATION_FORMAT
    table_id: str = Field(pattern=r"^[\w-]{1,64}$")
    smoke: bool
    revision: int
    title: str
    kind: Literal["directions", "descent"]
    panels: Many[dict[str, Any]] = Field(min_length=1, max_length=12)

    @model_validator(mode="after")
    def _check_panels(self) -> Self:
        for number, panel in enumerate(self.panels, 1):
            try:
                (_Descent if self.kind == "descent" else _Directions).model_validate(panel)
            except ValidationError:
                raise ValueError(f"its panel {number} is damaged; `{call('run')}` computes it again") from None
        return self

    @property
    def name(self) -> str:
        return illustration_name(self.table_id, self.smoke)

    def save(self, results: Path) -> None:
        write_json(results / "illustrations" / f"{self.name}.illustration", self.model_dump(mode="json"))


def illustration_name(table_id: str, smoke: bool) -> str:
    return f"{table_id}-smoke" if smoke else table_id


def load_illustrations(results: Path) -> tuple[dict[str, Illustration], list[str]]:
    found, problems = read_all(Illustration, results.rglob("*.illustration"), ILLUSTRATION_FORMAT)
    return {each.name: each for each in sorted(found, key=lambda each: (each.name, each.revision))}, problems
