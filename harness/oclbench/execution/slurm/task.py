"""What a Slurm job does, and the pickle that carries it there. The batch script runs this module."""

import copyreg
import io
import pickle
import signal
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from oclbench.execution.job import JobConfig
from oclbench.execution.listener import Listener
from oclbench.execution.local.scheduler import LocalScheduler
from oclbench.execution.signals import stoppable
from oclbench.execution.slots import make_slots
from oclbench.execution.slurm.queue import REFUSAL
from oclbench.records.record import Record
from oclbench.specs.runs import RunSpec
from oclbench.support.errors import InputError, Stopped
from oclbench.support.files import replacing

REQUEUE = 99  # the exit status on which the batch script requeues its job


def refuse(error: Exception) -> NoReturn:
    """Prints why the job cannot run, on one line that `bench status` finds in the log, and exits."""
    print(REFUSAL + " ".join(str(error).split()))
    sys.exit(2)


class _Log(Listener):
    """Writes a job's log. `bench status` reads progress from the claims."""

    def note(self, run: RunSpec, text: str) -> None:
        print(f"{run.id} {text}")

    def finish(self, record: Record) -> None:
        print(f"{record.id} {record.status} {record.error or ''}")


@dataclass(frozen=True)
class SlurmJob:
    """The runs of one Slurm job. Calling it trains them, and exits with a status that the batch script acts on."""

    specs: list[RunSpec]
    known: dict[str, Record]
    config: JobConfig
    device: str
    threads: int
    side_by_side: int

    def __call__(self) -> None:
        count = min(len(self.specs), self.side_by_side)
        try:
            slots = make_slots(self.device, count, self.threads, one_per_device=False)
            with stoppable(), LocalScheduler(slots, self.config) as scheduler:
                records = scheduler.run(self.specs, self.known, _Log())
        except (InputError, OSError) as error:
            refuse(error)
        except Stopped as stop:
            print(f"Stopped by {signal.Signals(stop.signal).name}.")
            sys.exit(REQUEUE if stop.signal == signal.SIGUSR2 else 128 + stop.signal)
        if any(record.status != "done" for record in records.values()):
            sys.exit(1)


@dataclass(frozen=True)
class Question:
    """A task whose result is wanted back."""

    task: Callable[[], object]
    answer: Path

    def __call__(self) -> None:
        _save(self.answer, self.task())


def save_tasks(path: Path, tasks: Iterable[Callable[[], object]]) -> None:
    """Saves an array's tasks. Each is pickled apart, so that a job loads no plug-in but its own."""
    _save(path, [_pickled(task) for task in tasks])


def _save(path: Path, value: object) -> None:
    with replacing(path) as file:
        file.write(_pickled(value))


def _path(text: str) -> Path:
    return Path(text)


def _pickled(value: object) -> bytes:
    """A pickle that an image's older Python can read: 3.13 pickles paths under a name that others lack."""
    pickler = pickle.Pickler(data := io.BytesIO(), protocol=5)
    pickler.dispatch_table = {**copyreg.dispatch_table, type(Path()): lambda path: (_path, (str(path),))}
    pickler.dump(value)
    return data.getvalue()


def main(path: str, place: str) -> None:
    try:
        pickle.loads(pickle.loads(Path(path).read_bytes())[int(place)])()
    except InputError as error:
        refuse(error)


if __name__ == "__main__":
    main(*sys.argv[1:])
