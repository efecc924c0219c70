"""The methods, one file each, and the pieces that they share. The names below are public."""

from oclbench_methods.distillation import DistillationOptions, Teacher
from oclbench_methods.weights import alpha_fair_weights, min_norm_weights

__all__ = ["DistillationOptions", "Teacher", "alpha_fair_weights", "min_norm_weights"]
