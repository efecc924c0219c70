"""What is searched: the ranges that a method declares, and the learning rate."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from oclbench.specs.runs import Setup
from oclbench.specs.settings import Settings, as_typed, declared
from oclbench.support.errors import InputError

_RATES = {"sgd": (0.003, 0.3), "adam": (3e-5, 3e-3), "adamw": (3e-5, 3e-3)}
_EDGE = 0.1  # of a range, at each end


class Edge(NamedTuple):
    side: str
    beyond: float  # the next value outside the range


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    is_whole: bool

    @property
    def is_log(self) -> bool:
        return self.low > 0 and self.high >= 10 * self.low

    @property
    def distribution(self) -> BaseDistribution:
        if self.is_whole:
            return IntDistribution(int(self.low), int(self.high), log=self.is_log)
        return FloatDistribution(self.low, self.high, log=self.is_log)

    @property
    def extremes(self) -> list[Any]:
        return [self.low, self.high]

    @property
    def size(self) -> float:
        return self.high - self.low + 1 if self.is_whole else math.inf

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high

    def rounded(self, value: float) -> float:
        """To three digits, so that a settings file is readable and run ids do not hang on the last bit."""
        return value if self.is_whole else min(max(float(f"{value:.3g}"), self.low), self.high)

    def edge(self, value: float) -> Edge | None:
        low, at, high = (math.log(each) if self.is_log else each for each in (self.low, value, self.high))
        share = (at - low) / (high - low)
        if share <= _EDGE:
            return Edge("lower", self.low - 1 if self.is_whole else math.nextafter(self.low, -math.inf))
        if share >= 1 - _EDGE:
            return Edge("upper", self.high + 1 if self.is_whole else math.nextafter(self.high, math.inf))
        return None

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"


@dataclass(frozen=True)
class Choices:
    extremes: list[Any]

    @property
    def distribution(self) -> BaseDistribution:
        return CategoricalDistribution(self.extremes)

    @property
    def size(self) -> float:
        return len(self.extremes)

    def __contains__(self, value: object) -> bool:
        return value in self.extremes

    def rounded(self, value: Any) -> Any:
        return value

    def edge(self, _value: object) -> None:
        return None

    def __str__(self) -> str:
        return " or ".join(map(as_typed, self.extremes))


Space = dict[str, Range | Choices]


def space_of(setup: Setup, fixed: Collection[str], given: Mapping[str, Any], inherited: Mapping[str, Any]) -> Space:
    """`given` replaces or adds ranges, each a list of two numbers. What is `fixed` is not searched.

    A range that is not given stretches to hold the value that is `inherited` from a host.
    """
    fields = Settings.model_fields | type(setup.options).model_fields
    wanted = {"lr": _RATES[setup.settings.optimiser]} | {
        key: declared(field, "tune") for key, field in fields.items() if declared(field, "tune")
    }
    wanted |= {key: tuple(value) if _are_two_numbers(value) else value for key, value in given.items()}
    space: Space = {}
    for key, values in wanted.items():
        if key in fixed:
            continue
        if isinstance(values, tuple) and _are_two_numbers(values) and values[0] < values[1]:
            held = values if key in given else (*values, inherited.get(key, values[0]))
            space[key] = Range(min(held), max(held), is_whole=fields[key].annotation is int)
        elif isinstance(values, list) and len(values) > 1:
            space[key] = Choices(values)
        else:
            raise InputError(
                f"{setup.method}.{key}: a range is two rising numbers, as in [0.01,1], or a list of choices."
            )
    return space


def _are_two_numbers(values: Any) -> bool:
    return isinstance(values, list | tuple) and len(values) == 2 and all(type(each) in (int, float) for each in values)
