"""Writes out the rows that a table only implies: sweeps, "X + ours", equal-compute controls, and their baselines."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

from oclbench.planning.keys import for_method, usual_values
from oclbench.specs.plugins import describe_error
from oclbench.specs.runs import Setup
from oclbench.specs.settings import as_typed, owner_and_name
from oclbench.specs.tables import CONTROL, Row, Table
from oclbench.support.errors import InputError
from oclbench.support.wording import spelt, unknown
from oclbench.training.device import CPU
from oclbench.training.dry_run import DryRun
from oclbench.training.pair import split_pair
from oclbench.training.randomness import seeded
from oclbench.training.registry import Registry, method_of
from oclbench.training.stream import expected_steps

TIMES = f"{CONTROL}.times"
_MOST_TASKS, _MOST_STEPS = 5, 30  # the steps are those of each task
_COUNTED: dict[str, float] = {}


def swept(row: Row, values: dict[str, list[Any]]) -> list[Row]:
    """A row for each combination of the values, whose keys are exact."""
    rows = []
    for combination in product(*values.values()):
        chosen = dict(zip(values, combination, strict=True))
        text = ", ".join(f"{owner_and_name(key)[1]} = {as_typed(value)}" for key, value in chosen.items())
        label = [*row.label[:-1], ", ".join(filter(None, (row.label[-1], text)))]
        rows.append(row.model_copy(update={"label": label, "set": row.set | chosen, "sweep": {}}))
    return rows


def beside(table: Table, row: Row, stacks: Sequence[str], registry: Registry) -> list[Row]:
    """The row with each stack of add-ons, and each one's control if the table asks for those."""
    host, rows = registry.find_method(row.method), []
    for stack in stacks:
        if row.equal_compute or set(map(registry.find_add_on, stack.split("+"))) & set(split_pair(host)[1]):
            continue
        pair = registry.with_add_ons(host, stack)
        added = pair.title.removeprefix(host.title)
        own = {"method": pair.name, "baseline": table.name_of(row), "hidden": False}
        rows.append(paired := _relabelled(row, added).model_copy(update=own))
        if table.equal_compute:
            suffix = " (equal compute)" if len(stacks) == 1 else f" (compute of {added.removeprefix(' + ')})"
            control = own | {"method": f"{host.name}+{CONTROL}", "equal_compute": table.name_of(paired)}
            rows.append(_relabelled(row, suffix).model_copy(update=control))
    return rows


def _relabelled(row: Row, suffix: str) -> Row:
    return row.model_copy(update={"label": [row.label[0] + suffix, *row.label[1:]]})


def linked(table: Table, row: Row, registry: Registry) -> Row:
    """With the exact names of the rows that it is compared with. A pair's baseline is by default its host's row."""
    names = {key: row_named(table, name, row) for key in ("baseline", "equal_compute") if (name := getattr(row, key))}
    return row.model_copy(update={"baseline": _host_row(table, row, registry)} | names)


def row_named(table: Table, name: str, asking: Row | None = None) -> str:
    """The exact name of a row that is given by its label, or by its method where only one row has that."""
    others = [row for row in table.rows if row is not asking]
    labels = [table.name_of(row) for row in others]
    if label := spelt(name, labels):
        return label
    method = spelt(name, [row.method for row in others])
    matches = list(dict.fromkeys(table.name_of(row) for row in others if row.method == method))
    if len(matches) > 1:
        raise InputError(f"'{name}' has several rows. Name one by its label: {'; '.join(matches)}.")
    if not matches:
        raise unknown("row", name, labels)
    return matches[0]


def _host_row(table: Table, row: Row, registry: Registry) -> str:
    """The row that lacks its last add-on, or else more of them, and is otherwise the same."""
    pair = registry.find_method(row.method)
    host, add_ons = split_pair(pair)
    for kept in reversed(range(len(add_ons))):
        lesser = registry.find_method("+".join([host.name, *(each.name for each in add_ons[:kept])]))
        own = usual_values(for_method(for_method(row.set, pair), lesser), [lesser], registry)
        for other in sorted(table.rows, key=lambda other: (other.predictor != row.predictor, bool(other.predictor))):
            if other.method == lesser.name and usual_values(for_method(other.set, lesser), [lesser], registry) == own:
                return table.name_of(other)
    return ""


def steps_to_match(baseline: Setup, proposal: Setup) -> float:
    """Counted in a rehearsal, so it is the same on every machine. The records show how near it came."""
    per_image = [
        _images_in_a_step(setup) / setup.settings.batch_size * setup.settings.epochs for setup in (baseline, proposal)
    ]
    return max(1.0, round(per_image[1] / per_image[0], 2)) if per_image[0] else 1.0


def _images_in_a_step(setup: Setup) -> float:
    if setup.id not in _COUNTED:
        try:
            _COUNTED[setup.id] = _rehearse(setup)
        except Exception as error:
            raise InputError(f"{method_of(setup).title}'s cost cannot be counted: {describe_error(error)}.") from None
    return _COUNTED[setup.id]


def _rehearse(setup: Setup) -> float:
    dry_run, total, tasks = DryRun(setup, method_of(setup), CPU), 0, setup.settings.tasks
    count, meter = min(tasks, _MOST_TASKS), dry_run.learner.meter
    steps = min(math.ceil(expected_steps(setup.settings, setup.data) / tasks), _MOST_STEPS)
    with seeded(0, "rehearsal", CPU):
        for number in range(count):
            rows = dry_run.skip_to(int((number + 0.5) * tasks / count))
            total -= meter.forward + meter.backward
            for _ in range(steps):
                dry_run.learner.step(rows)
            total += meter.forward + meter.backward
    return total / (count * steps)
