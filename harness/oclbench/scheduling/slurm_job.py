"""What one Slurm job does: a few runs side by side, through the same scheduler as on any machine."""

import signal
import sys
from dataclasses import dataclass

from oclbench.base.errors import Stopped
from oclbench.base.records import Record
from oclbench.base.specs import RunSpec
from oclbench.scheduling.job import Site
from oclbench.scheduling.local import LocalScheduler
from oclbench.scheduling.signals import stoppable
from oclbench.scheduling.slots import make_slots

REQUEUE = 99  # the exit status on which the batch script requeues its job


class _Log:
    def update(self, run: RunSpec, share: float, resumed_at: float) -> None:
        """`bench status` reads progress from the claims."""

    def note(self, run: RunSpec, text: str) -> None:
        print(f"{run.id} {text}")

    def finish(self, record: Record) -> None:
        print(f"{record.id} {record.status} {record.error or ''}")


@dataclass(frozen=True)
class SlurmJob:
    specs: list[RunSpec]
    known: dict[str, Record]
    site: Site
    device: str
    threads: int

    def __call__(self) -> None:
        """submitit's own handlers ignore SIGTERM and may act in the middle of a step, so ours replace them."""
        slots = make_slots(self.device, len(self.specs), self.threads, one_per_device=False)
        try:
            with stoppable(), LocalScheduler(slots, self.site) as scheduler:
                records = scheduler.run(self.specs, self.known, _Log())
        except Stopped as stop:
            print(f"Stopped by {signal.Signals(stop.signal).name}.")
            sys.exit(REQUEUE if stop.signal == signal.SIGUSR2 else 128 + stop.signal)
        if any(record.status != "done" for record in records.values()):
            sys.exit(1)
