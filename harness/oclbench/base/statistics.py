"""A mean over seeds and its spread."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Literal


@dataclass(frozen=True)
class Summary:
    mean: float
    spread: float | None  # one seed has none


def summarise(values: Sequence[float], spread: Literal["std", "ci95"] = "std") -> Summary:
    """`std` is the sample deviation (n − 1); `ci95` is half of Student's 95% interval for the mean."""
    if len(values) == 1:
        return Summary(values[0], None)
    deviation = stdev(values)
    if spread == "ci95":
        from scipy.special import stdtrit

        deviation *= float(stdtrit(len(values) - 1, 0.975)) / math.sqrt(len(values))
    return Summary(fmean(values), deviation)
