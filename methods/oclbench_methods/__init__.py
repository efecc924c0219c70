"""The methods, one file each, and the pieces that they share. The names below are public."""

from oclbench_methods.distillation import DistillationOptions, Teacher
from oclbench_methods.gradients import FlatGradients
from oclbench_methods.weights import (
    agem_weights,
    alpha_fair_weights,
    gem_weights,
    mega_i_weights,
    mega_ii_weights,
    min_norm_weights,
    uniform_weights,
)

__all__ = [
    "DistillationOptions",
    "FlatGradients",
    "Teacher",
    "agem_weights",
    "alpha_fair_weights",
    "gem_weights",
    "mega_i_weights",
    "mega_ii_weights",
    "min_norm_weights",
    "uniform_weights",
]
