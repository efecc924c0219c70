"""How many steps of a baseline pass as many images, forward and backward, as one step of a proposal."""

import math

from oclbench.specs.plugins import describe_error
from oclbench.specs.runs import Setup
from oclbench.specs.tables import CONTROL
from oclbench.support.errors import InputError
from oclbench.training.device import CPU
from oclbench.training.dry_run import DryRun
from oclbench.training.randomness import seeded
from oclbench.training.registry import method_of
from oclbench.training.stream import expected_steps

TIMES = f"{CONTROL}.times"
_MOST_TASKS, _MOST_STEPS = 5, 30  # the steps are those of each task
_COUNTED: dict[str, float] = {}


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
