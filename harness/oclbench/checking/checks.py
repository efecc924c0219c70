"""The checks, each under the claim that it tests."""

from collections.abc import Callable

from oclbench.checking import determinism, fair_play, guard, learning, repeatability
from oclbench.checking.guard import GuardError
from oclbench.checking.probe import CheckResult, Probe, UnrepeatableError, failed
from oclbench.specs.plugins import describe_error
from oclbench.training.interface.needs import UndeclaredError
from oclbench.training.state.snapshots import SnapshotError

Check = Callable[[Probe], CheckResult]

REPEATS, RESUMES = "The same seed gives the same bits", "Resuming mid-task is exact"
INPUTS = "Its id covers the files that it reads"
DETERMINISM = "It runs in CUDA's deterministic mode"

CHECKS: dict[str, Check] = {
    "It learns": learning.learns,
    REPEATS: repeatability.repeats,
    RESUMES: repeatability.resumes,
    "Evaluating changes nothing": repeatability.evaluation_is_harmless,
    "A task's end leaves BatchNorm's statistics alone": repeatability.task_end_keeps_statistics,
    "Its own parameters move": learning.parameters_move,
    "Each option has an effect": learning.options_matter,
    "It sees each stream sample once": fair_play.sees_samples_once,
    "It keeps no more than its buffer": fair_play.keeps_to_its_buffer,
    "A step's work does not grow with the buffer": fair_play.replay_is_bounded,
    "It gets no task identity": fair_play.is_blind_to_tasks,
    "It scores each test image alone": fair_play.predicts_images_alone,
    INPUTS: repeatability.reads_only_declared_files,
    "Its step is free of read-backs": guard.never_reads_back,
    DETERMINISM: determinism.method_is_deterministic,
}
POLICY_CHECKS = {claim: CHECKS[claim] for claim in (REPEATS, RESUMES, INPUTS)}


def run_check(check: Check, probe: Probe, *, passing_on: tuple[type[Exception], ...] = ()) -> CheckResult:
    """An error in the method fails the check that met it, unless it is of a kind that the caller wants."""
    try:
        return check(probe)
    except passing_on:
        raise
    except UnrepeatableError:
        return CheckResult("skipped", "this compares two runs, which differ anyway")
    except (UndeclaredError, SnapshotError, GuardError) as error:  # ours, whose messages need no class name
        return failed(describe_error(error).removeprefix(f"{type(error).__name__}: "))
    except Exception as error:
        return failed(f"it raised {describe_error(error)}")
