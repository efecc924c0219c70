"""Why two runs of one seed differ."""

import sys
from collections import deque
from collections.abc import Iterable
from copy import deepcopy
from types import ModuleType
from typing import Any

import numpy as np
from torch import Tensor

from oclbench.checking.probe import Probe
from oclbench.specs.plugins import Plugin
from oclbench.specs.siblings import SourceImporter
from oclbench.training.device import CPU
from oclbench.training.pairs.pairing import split_pair
from oclbench.training.randomness import seeded
from oclbench.training.state.clones import first_difference

_DEEPEST = 6


def cause_of_difference(probe: Probe) -> str:
    host, add_ons = split_pair(probe.method)
    kinds = [kind for part in (host, *add_ons) for kind in part.__mro__]
    modules = [sys.modules[kind.__module__] for kind in kinds if not _is_core(kind.__module__)]
    modules += [each for plugin in probe.registry.plugins for each in _modules_under(plugin.load().__name__)]
    before = _shared_state(modules)
    probe.outcome()
    if where := first_difference(before, _shared_state(modules)):
        return f"a run changes {where}, which the next one inherits. Make it an attribute of `self`, in `setup`"
    starts = []
    for _ in range(2):
        with probe.learner() as learner:
            starts.append(deepcopy(learner.snapshot()["method"]))
    if where := first_difference(*starts):
        name = where.removesuffix(".state.state")
        return f"self.{name} differs already after `setup`. Draw from `self.random`, which has the run's seed"
    return (
        "its step or predictor uses something that no seed controls: the clock, a generator made with no seed, "
        "`id()`, or a file that changes. Draw from `self.random`"
    )


def drawn_on_import(plugin: Plugin) -> str | None:
    """A value that the plug-in draws as it is loaded, which is before any run has set a seed."""
    states = []
    for seed in range(2):
        importer = SourceImporter(root := f"{plugin.load().__name__}_again", plugin.sources)
        with seeded(seed, "import", CPU):
            importer.load()
        states.append(_shared_state(_modules_under(root)))
        importer.unload()
    return first_difference(*states)


def _is_core(module: str) -> bool:
    return module.partition(".")[0] in ("oclbench", "builtins", "abc")


def _modules_under(root: str) -> list[ModuleType]:
    return [module for name, module in sys.modules.items() if f"{name}.".startswith(f"{root}.")]


def _shared_state(modules: Iterable[ModuleType]) -> dict[str, Any]:
    """A copy of the data in the modules and in their classes."""
    state: dict[str, Any] = {}
    for module in modules:
        for name, value in vars(module).items():
            is_own_class = isinstance(value, type) and value.__module__ == module.__name__
            members = {f"{name}.{key}": each for key, each in vars(value).items()} if is_own_class else {name: value}
            state |= {path: _data(each) for path, each in members.items() if not path.endswith("__")}
    return state


def _data(value: Any, depth: int = 0) -> Any:
    if isinstance(value, Tensor):
        return value.detach().clone()
    if isinstance(value, np.ndarray | np.generic):
        return value.tobytes()
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, dict | list | tuple | set | deque) and depth < _DEEPEST:
        return [_data(each, depth + 1) for each in (value.values() if isinstance(value, dict) else value)]
    return value if isinstance(value, int | float) else None
