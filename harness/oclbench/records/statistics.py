"""A mean over seeds with its spread, and a paired difference with its test."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev, variance
from typing import Literal, NamedTuple, Self

LEVEL = 0.05  # of significance
SIGNIFICANT = "*"
SPREADS = {"std": "standard deviation", "ci95": "half of the 95% confidence interval"}


class Interval(NamedTuple):
    """A 95% confidence interval."""

    low: float
    high: float


@dataclass(frozen=True)
class Summary:
    """A mean over seeds, and its spread."""

    mean: float
    spread: float | None  # one seed has none

    def parts(self, decimals: int = 2) -> tuple[str, str]:
        return f"{self.mean:z.{decimals}f}", "" if self.spread is None else f"{self.spread:.{decimals}f}"

    def text(self, decimals: int = 2) -> str:
        return " ± ".join(filter(None, self.parts(decimals)))


def summarise(values: Sequence[float], spread: Literal["std", "ci95"] = "std") -> Summary:
    """The mean, with the sample deviation (`std`) or half of Student's 95% interval (`ci95`)."""
    if len(values) == 1:
        return Summary(values[0], None)
    deviation = stdev(values)
    if spread == "ci95":
        deviation *= student_quantile(len(values) - 1) / math.sqrt(len(values))
    return Summary(fmean(values), deviation)


@dataclass(frozen=True)
class Estimate:
    """A mean with its uncertainty, by Student's t. Subtracting an independent one gives Welch's test."""

    mean: float
    variance: float = 0  # of the mean; none if it is exact
    degrees: float = 1  # of freedom

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        return cls(fmean(values), variance(values) / len(values), len(values) - 1)

    def __sub__(self, other: "Estimate") -> "Estimate":
        total = self.variance + other.variance
        degrees = 1 / sum((each.variance / total) ** 2 / each.degrees for each in (self, other)) if total else 1
        return Estimate(self.mean - other.mean, total, degrees)

    @property
    def interval(self) -> Interval:
        half = student_quantile(self.degrees) * math.sqrt(self.variance)
        return Interval(self.mean - half, self.mean + half)

    @property
    def p(self) -> float:
        """The two-sided p-value of its being zero."""
        from scipy.special import stdtr

        if not self.variance:
            return float(not self.mean)
        return 2 * float(stdtr(self.degrees, -abs(self.mean) / math.sqrt(self.variance)))


def paired_test(differences: Sequence[float]) -> tuple[Interval, float] | tuple[None, None]:
    """The 95% t interval of the mean difference, and the two-sided p-value of its being zero.

    Equal differences give neither: they are a coincidence of a few seeds, or show that the seed changes nothing.
    """
    if max(differences) - min(differences) < 1e-9:
        return (Interval(0, 0), 1.0) if abs(differences[0]) < 1e-9 else (None, None)
    estimate = Estimate.of(differences)
    return estimate.interval, estimate.p


def student_quantile(degrees_of_freedom: float) -> float:
    """The multiple of a standard error that makes a two-sided 95% interval."""
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, 0.975))


@dataclass(frozen=True)
class Gain:
    """The mean difference between a row and its baseline, paired by seed, with its t-test."""

    mean: float  # the row minus its baseline, whichever way the metric is better
    seeds: int
    interval: Interval | None = None  # one seed has none, and no test
    p: float | None = None

    @property
    def mark(self) -> str:
        return SIGNIFICANT if self.p is not None and self.p < LEVEL else ""

    def parts(self, decimals: int = 2) -> tuple[str, str]:
        bounds = ", ".join(f"{bound:z.{decimals}f}" for bound in self.interval or ())
        return f"{self.mean:+z.{decimals}f}", bounds and f"[{bounds}]"
