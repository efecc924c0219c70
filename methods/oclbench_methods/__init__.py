"""The methods, one file each, and the pieces that they share. The names below are public."""

from oclbench_methods.parts.class_means import nearest_class_mean
from oclbench_methods.parts.class_statistics import ClassMeans, Discriminant, OnFixedFeatures
from oclbench_methods.parts.contrastive import ContrastiveOptions, replay_size, supcon
from oclbench_methods.parts.distillation import DistillationOptions, Teacher, move_towards
from oclbench_methods.parts.experts import SideBranch
from oclbench_methods.parts.gradients import FlatGradients
from oclbench_methods.parts.layer_inputs import input_moments
from oclbench_methods.parts.losses import cross_entropy_among, masked_logits
from oclbench_methods.parts.meta_learning import adapted, augmented, logits_at, move_statistics
from oclbench_methods.parts.prompts import Prompting, Prompts
from oclbench_methods.parts.rand_augment import RandAugment
from oclbench_methods.parts.rotation_contrast import RotationContrast, RotationOptions
from oclbench_methods.parts.views import LightViews, rotated, views_of
from oclbench_methods.parts.weights import (
    agem_weights,
    alpha_fair_weights,
    gem_weights,
    mega_i_weights,
    mega_ii_weights,
    min_norm_weights,
    uniform_weights,
)

__all__ = [
    "ClassMeans",
    "ContrastiveOptions",
    "Discriminant",
    "DistillationOptions",
    "FlatGradients",
    "LightViews",
    "OnFixedFeatures",
    "Prompting",
    "Prompts",
    "RandAugment",
    "RotationContrast",
    "RotationOptions",
    "SideBranch",
    "Teacher",
    "adapted",
    "agem_weights",
    "alpha_fair_weights",
    "augmented",
    "cross_entropy_among",
    "gem_weights",
    "input_moments",
    "logits_at",
    "masked_logits",
    "mega_i_weights",
    "mega_ii_weights",
    "min_norm_weights",
    "move_statistics",
    "move_towards",
    "nearest_class_mean",
    "replay_size",
    "rotated",
    "supcon",
    "uniform_weights",
    "views_of",
]
