"""Checks that a method learns, and that each of its options takes part."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oclbench.checking.probe import CheckResult, Probe, failed, ok
from oclbench.support.errors import InputError
from oclbench.training.device import CPU
from oclbench.training.learner import Learner
from oclbench.training.randomness import seeded
from oclbench.training.state.walk import held

_PASS_MARK = 75  # halfway between chance and perfection, for two classes


def learns(probe: Probe) -> CheckResult:
    """Checks accuracy within each task just after it, since some sound methods forget and others favour old tasks."""
    spec, labels = probe.spec(buffer=100), probe.dataset.test.labels
    learner = Learner(spec, probe.method, probe.dataset, CPU)
    stream, within_task = learner.stream, []
    with seeded(spec.seed, "training", CPU):
        for phase, _ in enumerate(rows for rows in learner.steps() if rows is None):
            scores = probe.scores(learner).numpy()
            if np.isnan(scores).any() or not learner.tracer.flush(0):
                return failed(f"it diverged in task {phase + 1}")
            for classes in stream.class_order[stream.tasks_seen(phase) : stream.tasks_seen(phase + 1)]:
                own = np.isin(labels, classes)
                within_task.append(100 * np.mean(classes[scores[own][:, classes].argmax(1)] == labels[own]))
    final = 100 * np.mean(scores.argmax(1) == labels)
    detail = f"it tells each new task's two digits apart {fmean(within_task):.0f}% of the time; {final:.0f}% on all ten"
    return (
        ok(f"{detail} at the end") if fmean(within_task) >= _PASS_MARK else failed(f"{detail}; {_PASS_MARK}% is needed")
    )


def parameters_move(probe: Probe) -> CheckResult:
    """Checks that each layer of the method's own changes. Not each weight: a bias before a norm has no gradient."""
    with probe.learner() as learner:
        given = learner.context.new_network().trainable()  # what the method has added or unfrozen is its own
        of_network = {id(weight) for name, weight in learner.method.network.named_parameters() if name in given}
        layers: dict[str, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for path, value in held(learner.method):
            if isinstance(value, Tensor) and value.requires_grad and id(value) not in of_network:
                layers[path.partition("._parameters")[0]].append((value, value.detach().clone()))
        learner.train()
    if still := [path for path, pairs in layers.items() if all(torch.equal(*pair) for pair in pairs)]:
        return failed(
            f"{still[0].replace('._modules', '')} never moves. Make it with `self.trained(...)` and use it in the "
            "loss, or freeze it with `.requires_grad_(False)`"
        )
    return ok()


def options_matter(probe: Probe) -> CheckResult:
    """Checks that each option changes the bits, if only under some other choice of another option."""
    options = probe.spec().setup.options
    schemas = options.model_json_schema()
    values = options.model_dump(mode="json")
    choices = {name: _choices(schemas, name) for name in values}
    contexts = [{}, *({name: choice} for name in values for choice in choices[name] or [] if choice != values[name])]

    def matters(name: str, candidates: list[Any]) -> bool:
        return any(
            _changes(probe, context, name, each) for context in contexts if name not in context for each in candidates
        )

    idle, untried = [], []
    for name, value in values.items():
        if (listed := choices[name]) is not None:
            idle += [f"{name}={each}" for each in listed if each != value and not matters(name, [each])]
        elif not isinstance(value, int | float):
            untried.append(name)
        elif not matters(name, list(_other_numbers(value))):
            idle.append(name)
    if idle:
        return failed(f"the network and its predictions are the same bits whatever is given for: {', '.join(idle)}")
    if untried:
        return ok(f"not tried, as we cannot guess other values: {', '.join(untried)}")
    return ok(", ".join(name for name in values if choices[name] != [values[name]]) or "it has none")


def _choices(schemas: dict[str, Any], name: str) -> list[Any] | None:
    schema = schemas["properties"][name]
    if "$ref" in schema:
        schema = schemas["$defs"][schema["$ref"].rsplit("/", 1)[1]]
    if schema.get("type") == "boolean":
        return [False, True]
    return [schema["const"]] if "const" in schema else schema.get("enum")


def _other_numbers(value: float) -> Iterator[float]:
    """Values to try: near ones first, then far ones, for a bound that the short run does not reach."""
    if isinstance(value, int):
        yield from dict.fromkeys(each for each in (value // 2, value + 1, 1, 2 * value) if each != value)
    else:
        yield from (value * factor for factor in (0.5, 2, 0.01, 100)) if value else (0.5, 0.01)


def _changes(probe: Probe, context: dict[str, Any], name: str, value: Any) -> bool:
    try:
        changed = probe.outcome(**context, **{name: value})
    except InputError:  # outside the option's bounds
        return False
    return probe.differs(changed, probe.outcome(**context) if context else None)
