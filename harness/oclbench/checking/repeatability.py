"""Checks that nothing but the spec, its files and the seed decides a run's bits, and says why two runs differ."""

import io
import sys
from collections import deque
from collections.abc import Callable, Iterable
from copy import deepcopy
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oclbench.checking.probe import IMAGE_SIZE, STEPS, CheckResult, Probe, failed, ok
from oclbench.specs.input_files import ABSENT, forget_reads
from oclbench.specs.plugins import Plugin
from oclbench.specs.runs import Setup
from oclbench.specs.siblings import SourceImporter
from oclbench.training.device import CPU
from oclbench.training.learner import Learner
from oclbench.training.pair import split_pair
from oclbench.training.randomness import seeded
from oclbench.training.state.clones import first_difference

_INTERRUPTIONS = (3, 2 * STEPS + 7)  # in the first task, and late in the third
_DEEPEST = 6


def repeats(probe: Probe) -> CheckResult:
    for plugin in probe.spec().setup.plugins:
        if plugin.is_file and (name := drawn_on_import(plugin)):
            return failed(f"{name} is drawn as the file is loaded, with no seed. Draw it in `setup`")
    return ok() if probe.is_repeatable else failed(f"two runs differ: {cause_of_difference(probe)}")


def saved_and_loaded(learner: Learner) -> dict[str, Any]:
    """A snapshot that has been through a file."""
    torch.save(learner.snapshot(), file := io.BytesIO())
    snapshot: dict[str, Any] = torch.load(io.BytesIO(file.getvalue()), map_location="cpu", weights_only=True)
    return snapshot


def resumes(probe: Probe) -> CheckResult:
    for step in _INTERRUPTIONS:
        with probe.learner() as learner:
            learner.train(until=step)
            snapshot = saved_and_loaded(learner)
        with probe.learner() as learner:
            learner.restore(snapshot)
            learner.train()
            if probe.differs(probe.bits(learner)):
                return failed(
                    f"a run resumed after step {step} ends differently. Keep all state in attributes, "
                    "not in closures, iterators or `.grad`"
                )
    return ok()


def evaluation_is_harmless(probe: Probe) -> CheckResult:
    if not probe.differs(probe.outcome(after_step=lambda learner: probe.scores(learner, every=40))):
        return ok()
    return failed("a run evaluated after every step ends differently. `predictor` must change and draw nothing")


def task_end_keeps_statistics(probe: Probe) -> CheckResult:
    with probe.learner() as learner:
        before = _statistics(learner)
        for rows in learner.steps():
            if rows is None and not all(map(torch.equal, before, _statistics(learner))):
                return failed("they moved. Make its passes inside `with self.network.evaluating():`")
            before = _statistics(learner)
    return ok()


def _statistics(learner: Learner) -> list[torch.Tensor]:
    return [statistic.clone() for statistic in learner.method.network.buffers()]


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


def reads_only_declared_files(probe: Probe) -> CheckResult:
    return _judge(probe.spec().setup, probe.outcome)


def network_reads_only_declared_files(probe: Probe, name: str) -> CheckResult:
    """Builds the network's body alone, which may well be for larger images than the digits."""
    setup = probe.spec(network=name).setup
    return _judge(setup, lambda: probe.registry.networks[name]().body(setup.settings, IMAGE_SIZE))


def _judge(setup: Setup, action: Callable[[], object]) -> CheckResult:
    forget_reads()  # of the other methods in its file
    action()
    for path in (path for path, content in setup.undeclared_files() if content != ABSENT):
        return failed(f'it reads {path}, so a change to that would replace its records. Add: input_files = ("{path}",)')
    return ok(", ".join(path for path, _ in setup.input_files))
