"""Progress for a notebook or a script: one bar, which needs no widgets."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

from tqdm import tqdm

from oclbench.execution.listener import Listener
from oclbench.records.record import Record
from oclbench.specs.runs import RunSpec
from oclbench.support.wording import counted

if TYPE_CHECKING:
    from oclbench.execution.schedule import Schedule

_BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"


class Notebook(Listener):
    """Shows progress as one text bar, and remembers the schedule."""

    _bar: tqdm[NoReturn]

    def __init__(self) -> None:
        self.schedule: Schedule | None = None
        self._shares: dict[str, float] = {}
        self._names: Mapping[str, str] = {}
        self._lock = threading.Lock()

    def say(self, text: str) -> None:
        tqdm.write(text)

    def warn(self, text: str) -> None:
        tqdm.write(f"oclbench: {text}", sys.stderr)

    @contextmanager
    def working(self, what: str, total: int | None, *, in_bytes: bool = False) -> Iterator[Callable[[int], object]]:
        with tqdm(desc=what, total=total, unit="B" if in_bytes else "it", unit_scale=in_bytes, file=sys.stdout) as bar:
            yield bar.update

    def planned(self, schedule: Schedule) -> None:
        self.schedule = schedule

    def started(self, schedule: Schedule) -> None:
        count, self._names, self._shares = len(schedule.missing), schedule.names, {}
        self._bar = tqdm(desc=counted(count, "run"), total=count, bar_format=_BAR, smoothing=0, file=sys.stdout)

    def update(self, run: RunSpec, share: float, resumed_at: float) -> None:
        self._advance(run.id, share)

    def note(self, run: RunSpec, text: str) -> None:
        self.say(f"{self._names[run.id]} {text}.")

    def finish(self, record: Record) -> None:
        self._advance(record.id, 1)
        if record.status != "done":
            self.warn(f"{self._names[record.id]} {record.status}: {record.error}")

    def ended(self) -> None:
        self._bar.close()

    def stopped(self, saved: Mapping[str, float | None]) -> None:
        self.say(f"Stopped with {counted(len(saved), 'run')} unfinished. The same call goes on from here.")

    def _advance(self, run_id: str, share: float) -> None:
        with self._lock:
            self._shares[run_id] = max(share, self._shares.get(run_id, 0))
            self._bar.n = sum(self._shares.values())
            self._bar.refresh()


NOTEBOOK = Notebook()  # for the functions that show no runs, and so keep no state
