"""Gets a schedule done, on this machine or through Slurm."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from oclbench.execution.estimate import cheaper_twins
from oclbench.execution.gpu_estimate import too_large
from oclbench.execution.job import JobConfig
from oclbench.execution.listener import Listener
from oclbench.execution.local.pool import NoUsableDeviceError
from oclbench.execution.local.scheduler import LocalScheduler
from oclbench.execution.local.worker import Worker
from oclbench.execution.resources import SLURM_CHOICES, Resources
from oclbench.execution.schedule import Schedule
from oclbench.execution.slots import Slot, make_slots
from oclbench.execution.slurm.scheduler import SlurmScheduler
from oclbench.execution.slurm.settings import slurm_settings
from oclbench.records.record import Record
from oclbench.specs.runs import Setup
from oclbench.support.advice import flag
from oclbench.support.errors import InputError, argument_error
from oclbench.support.reporter import Reporter

_FEW_IMAGES = 2000


class Local:
    """Gets a schedule done on this machine: tries its devices, decides which runs share them, and estimates."""

    def __init__(self, scheduler: LocalScheduler, resources: Resources, listener: Listener) -> None:
        self._scheduler, self._pool, self._resources, self._listener = scheduler, scheduler.pool, resources, listener

    def _try_devices(self) -> list[str]:
        """A note for each GPU that is left out. If none is left, that is bad input."""
        troubles = self._pool.try_gpus()
        if not self._pool.usable:
            raise NoUsableDeviceError(self._pool.troubles)
        return [f"GPU {gpu} is left out, as it cannot run a convolution: {reason}." for gpu, reason in troubles.items()]

    def check(self, setups: Sequence[Setup]) -> None:
        """Before any training: names the GPUs that are left out, and the runs that no GPU has room for."""
        for note in self._try_devices():
            self._listener.say(note)
        for warning in self._too_large(setups):
            self._listener.warn(warning)

    def _too_large(self, setups: Sequence[Setup]) -> list[str]:
        return too_large(setups, free) if (free := self._pool.most_free) else []

    def preview(self, schedule: Schedule) -> tuple[Schedule, list[str]]:
        """Returns the schedule with time estimates, and warnings about GPUs that are unusable or too small."""
        try:
            notes = self._try_devices() + self._too_large(schedule.setups)
        except InputError as error:
            return schedule, [str(error)]
        schedule, twins = self._placed(schedule), cheaper_twins(schedule.setups)
        seconds = self._scheduler.estimate([*schedule.setups, *(twin for _, twin in twins.values())])
        return replace(schedule, twins=twins, seconds=seconds), notes

    def run(self, schedule: Schedule, known: Mapping[str, Record], *, estimate: bool = False) -> dict[str, Record]:
        schedule, listener, scheduler = self._placed(schedule), self._listener, self._scheduler
        if self._resources.graphs and not schedule.slots[0].gpu:
            listener.say("CUDA graphs need a GPU, so these runs are eager.")

        def tell(seconds: dict[str, float]) -> None:
            listener.estimated(replace(schedule, seconds=seconds))

        try:
            with ExitStack() as stack:
                listener.started(schedule)
                stack.callback(listener.ended)
                if estimate and _estimates_beside_runs(schedule):
                    stack.enter_context(scheduler.estimating(schedule.setups, tell))
                elif estimate:
                    tell(scheduler.estimate(schedule.setups, quickly=True))
                return scheduler.run(schedule.missing, known, listener)
        except KeyboardInterrupt:
            workspace = scheduler.config.workspace
            left = [run.id for run in schedule.missing if run.id not in scheduler.finished]
            listener.stopped({run_id: workspace.saved_progress(run_id) for run_id in left})
            raise

    def _placed(self, schedule: Schedule) -> Schedule:
        """Several runs share a GPU, unless the user has set their number or they are timed."""
        pool, workers = self._pool, self._pool.usable
        is_free_to_share = not (self._resources.jobs or schedule.plan.is_timed)
        if workers[0].slot.gpu and is_free_to_share and len(schedule.missing) > len(pool.gpus):
            for warning in pool.share(schedule.setups, graphs=self._resources.graphs):
                self._listener.warn(warning)
            workers = max(map(pool.for_runs_of, schedule.setups), key=len)
        return replace(schedule, slots=[worker.slot for worker in workers])


def _estimates_beside_runs(schedule: Schedule) -> bool:
    """Only a single CPU thread can be timed on a busy machine, and only large runs repay a process for it."""
    is_large = any(setup.data.train_images > _FEW_IMAGES for setup in schedule.setups)
    return is_large and schedule.slots[0] == Slot(None, threads=1) and not schedule.plan.is_timed


def slurm_for(resources: Resources, config: JobConfig, reporter: Reporter) -> SlurmScheduler | None:
    """None if the work stays on this machine."""
    chosen = {name: getattr(resources, name) for name in SLURM_CHOICES}
    if resources.executor != "slurm":
        if stray := next((name for name, value in chosen.items() if value), None):
            raise argument_error(stray, f"it goes with {flag('executor', 'slurm')}.")
        return None
    settings = slurm_settings(resources.site, chosen | {"jobs": resources.jobs})
    scheduler = SlurmScheduler(settings, config, resources.device, resources.threads, reporter)
    if settings.gpu_count and (scheduler.device == "cpu" or resources.gpus == "0"):
        reporter.warn(
            f"each job books a GPU, and trains on {scheduler.device}. To book none, give {flag('gpus', '0')}, and "
            f"leave out any sbatch option that asks for one with {flag('sbatch', 'false', 'NAME')}."
        )
    return scheduler


@contextmanager
def executor_for(
    resources: Resources, config: JobConfig, listener: Listener, *, is_timed: bool, started: Worker | None = None
) -> Iterator[Local | SlurmScheduler]:
    if slurm := slurm_for(resources, config, listener):
        yield slurm
        return
    slots = make_slots(resources.device, resources.jobs, resources.threads, one_per_device=is_timed)
    with LocalScheduler(slots, config, started) as scheduler:
        yield Local(scheduler, resources, listener)
