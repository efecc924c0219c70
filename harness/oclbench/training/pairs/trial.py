"""Some pairings, and some changes to a backbone, show that they make no sense only once they step."""

from dataclasses import replace

from oclbench.specs.runs import Setup
from oclbench.support.errors import SetupError
from oclbench.training.device import CPU
from oclbench.training.dry_run import DryRun
from oclbench.training.interface.add_on import NoOptimiserError
from oclbench.training.learner import Learner
from oclbench.training.pairs.pair import Pair
from oclbench.training.randomness import seeded

_STEPS = 4
_LARGEST = {"batch_size": 4, "replay_batch": 8}


def require_first_step(learner: Learner) -> None:
    """On two images. Any other error than the method's refusal is the run's to meet and to log."""
    try:
        with seeded(0, "trial", CPU):
            learner.step(learner.stream.phases[0][0][:2])
    except Exception as error:
        if isinstance(error, SetupError):
            raise


def require_fit(setup: Setup, pair: type[Pair]) -> None:
    """Any other error is the run's to meet and to log: it may come from the miniature alone."""
    sizes = {name: min(getattr(setup.settings, name), most) for name, most in _LARGEST.items()}
    setup, learner = replace(setup, settings=setup.settings.model_copy(update=sizes)), None
    try:
        with seeded(0, "trial", CPU):
            learner = DryRun(setup, pair, CPU).learner
            learner.train(until=_STEPS)
    except Exception as error:
        if isinstance(error, SetupError if learner else NoOptimiserError):  # `setup` may object to the tiny network
            raise
        return
    assert isinstance(learner.method, Pair)
    if misfit := learner.method.misfit():
        raise SetupError(f"{misfit} Name the other methods with --method.")
