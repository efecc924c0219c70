"""A mean over seeds with its spread, and a paired difference with its test."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Literal, NamedTuple

LEVEL = 0.05  # of significance
SIGNIFICANT = "*"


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


def paired_test(differences: Sequence[float]) -> tuple[Interval, float] | tuple[None, None]:
    """The 95% t interval of the mean difference, and the two-sided p-value of its being zero.

    Equal differences give neither: they are a coincidence of a few seeds, or show that the seed changes nothing.
    """
    from scipy.stats import ttest_1samp

    if max(differences) - min(differences) < 1e-9:
        return (Interval(0, 0), 1.0) if abs(differences[0]) < 1e-9 else (None, None)
    test = ttest_1samp(differences, 0)
    return Interval(*map(float, test.confidence_interval())), float(test.pvalue)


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
