"""How many steps of a baseline pass as many images forward as one step of a proposal."""

import numpy as np

from oclbench.specs.plugins import describe_error
from oclbench.specs.runs import Setup
from oclbench.support.errors import InputError
from oclbench.training.device import CPU
from oclbench.training.dry_run import DryRun
from oclbench.training.randomness import seeded
from oclbench.training.registry import method_of

CONTROL, TIMES = "repeat", "repeat.times"  # the add-on that spends the images, and its option
_TASKS, _STEPS = 5, 10
_COUNTED: dict[str, int] = {}


def steps_to_match(baseline: Setup, proposal: Setup) -> float:
    """Counted in a rehearsal with a full replay batch, so it is the same on every machine."""
    per_image = [
        _images_forward(setup) / setup.settings.batch_size * setup.settings.epochs for setup in (baseline, proposal)
    ]
    return max(1.0, round(per_image[1] / per_image[0], 2)) if per_image[0] else 1.0


def _images_forward(setup: Setup) -> int:
    if setup.id not in _COUNTED:
        try:
            _COUNTED[setup.id] = _rehearse(setup)
        except Exception as error:
            raise InputError(f"{method_of(setup).title}'s cost cannot be counted: {describe_error(error)}.") from None
    return _COUNTED[setup.id]


def _rehearse(setup: Setup) -> int:
    dry_run, total = DryRun(setup, method_of(setup), CPU), 0
    learner = dry_run.learner
    with seeded(0, "rehearsal", CPU):
        for task in ((np.arange(_TASKS) + 0.5) * setup.settings.tasks / _TASKS).astype(int).tolist():
            rows, before = dry_run.skip_to(task), learner.meter.forward
            for _ in range(_STEPS):
                learner.step(rows)
            total += learner.meter.forward - before
    return total
