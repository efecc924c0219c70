"""What a worker process does: one run, ending in a record whatever happens."""

import re
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from oclbench.base.errors import InputError
from oclbench.base.files import write_text
from oclbench.base.records import Execution, Record
from oclbench.base.specs import RunSpec
from oclbench.data.store import Store
from oclbench.scheduling.slots import Slot
from oclbench.training.device import configure, device_name
from oclbench.training.environment import environment
from oclbench.training.loop import Run
from oclbench.training.registry import find_method

_SECONDS_BETWEEN_REPORTS = 0.5


def log_path(results: Path, run_id: str) -> Path:
    return results / "logs" / f"{run_id}.log"


@dataclass(frozen=True)
class Job:
    spec: RunSpec
    store: Store
    results: Path
    slot: Slot
    neighbours: int
    progress_file: Path

    def __call__(self) -> Record:
        try:
            record = self._train()
        except Exception as error:
            return self.fail(f"{type(error).__name__}: {error}", traceback.format_exc())
        record.save(self.results)
        log_path(self.results, self.spec.id).unlink(missing_ok=True)
        return record

    def fail(self, reason: str, details: str) -> Record:
        """Records are shared, so paths are cut to their last part there. The log keeps everything."""
        write_text(log_path(self.results, self.spec.id), details)
        first_line = re.sub(r"(?<![\w.])/(?:[^\s/'\"]+/)+", "", reason.splitlines()[0])
        record = Record.of(self.spec, "failed", error=first_line[:500])
        record.save(self.results)
        return record

    def progress(self) -> float:
        """The share of the stream done, as the worker last reported it."""
        try:
            return float(self.progress_file.read_text())
        except (OSError, ValueError):
            return 0.0

    def _train(self) -> Record:
        device, setup = self.slot.device, self.spec.setup
        configure(device, self.slot.threads)
        dataset = self.store.load(setup.data.name)
        if dataset.info.fingerprint != setup.data.fingerprint:
            raise InputError(f"the images of {setup.data.name} are not those that this run was planned on")
        last_report = 0.0

        def report(share: float) -> None:
            nonlocal last_report
            if time.monotonic() - last_report > _SECONDS_BETWEEN_REPORTS:
                last_report = time.monotonic()
                with suppress(OSError):  # a progress bar is not worth a run
                    self.progress_file.write_text(f"{share:.4f}")

        record = Run(self.spec, find_method(setup.method), dataset, device).train(report)
        record.execution = Execution(
            device=device_name(device),
            threads=self.slot.threads,
            neighbours=self.neighbours,
            environment=environment(),
        )
        return record
