"""Counts a step's tensor operations. On a GPU each is at least one launch, and that can be counted anywhere.

These counts are for ResNet-18 on a CPU. About 4,250 of `paper`'s are its Frank-Wolfe solver, which stays on the CPU in
a GPU run.

    Method              5 tasks  20 tasks
    ER                  265      265
    ER-MKD              608      608
    DER++               903      903
    FairOCL, exact      1,811    5,486
    FairOCL, grouped    1,538    2,198
    POCL, paper         11,346   32,271
    POCL, released      9,121    36,316
"""

import dataclasses

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from sides import ours

_LAUNCH_NOTHING = ("empty", "new_empty", "_unsafe_view", "_record_function", "lift_fresh")


class _Counter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        is_view = func.is_view or torch.Tag.inplace_view in func.tags
        self.count += not (is_view or func.__name__.startswith(_LAUNCH_NOTHING))
        return func(*args, **(kwargs or {}))


def operations(case, device):
    """The count depends on neither the width nor the images' size, so both are small."""
    step = ours(dataclasses.replace(case, size=16).but(width=8, pooling="global"), device)
    step()  # the optimiser makes its state in the first
    with _Counter() as counter:
        step()
    return counter.count
