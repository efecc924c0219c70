"""Some pairings show that they make no sense only once they step."""

from contextlib import suppress
from dataclasses import replace

from oclbench.specs.runs import Setup
from oclbench.support.errors import SetupError
from oclbench.training.device import CPU
from oclbench.training.dry_run import DryRun
from oclbench.training.pairs.pair import Pair
from oclbench.training.randomness import seeded

_STEPS = 4
_LARGEST = {"batch_size": 4, "replay_batch": 8}


def require_fit(setup: Setup, pair: type[Pair]) -> None:
    """Any other error is the run's to meet and to log: it may come from the miniature alone."""
    sizes = {name: min(getattr(setup.settings, name), most) for name, most in _LARGEST.items()}
    setup, misfit = replace(setup, settings=setup.settings.model_copy(update=sizes)), None
    with suppress(Exception), seeded(0, "trial", CPU):
        learner = DryRun(setup, pair, CPU).learner
        learner.train(until=_STEPS)
        assert isinstance(learner.method, Pair)
        misfit = learner.method.misfit()
    if misfit:
        raise SetupError(f"{misfit} Name the other methods with --method.")
