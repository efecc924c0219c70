"""Setups that a method offers as cheaper ways to the same result, for `--dry-run` to price."""

import dataclasses
from collections.abc import Iterable

from oclbench.base.settings import as_typed
from oclbench.base.specs import Setup
from oclbench.training.registry import method_of


def cheaper_twins(setups: Iterable[Setup]) -> dict[str, tuple[str, Setup]]:
    """By setup id: the flag that gives the twin, and the twin."""
    twins = {}
    for setup in setups:
        cheaper = method_of(setup).cheaper
        twin = dataclasses.replace(setup, options=setup.options.model_copy(update=cheaper))
        if twin.id != setup.id:
            assignments = " ".join(f"{setup.method}.{key}={as_typed(value)}" for key, value in cheaper.items())
            twins[setup.id] = f"--set {assignments}", twin
    return twins
