"""All that a command tells its user while its runs go on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from oclbench.records.record import Record
from oclbench.specs.runs import RunSpec
from oclbench.support.reporter import Reporter

if TYPE_CHECKING:  # it needs torch, and a listener is built before that is imported
    from oclbench.execution.schedule import Schedule


class Listener(Reporter):
    """Ignores progress, unless a subclass shows it. From `started` to `ended`, calls come from several threads."""

    def planned(self, schedule: Schedule) -> None:
        pass

    def started(self, schedule: Schedule) -> None:
        pass

    def estimated(self, schedule: Schedule) -> None:
        pass

    def update(self, run: RunSpec, share: float, resumed_at: float) -> None:
        pass

    def note(self, run: RunSpec, text: str) -> None:
        pass

    def hung(self, run: RunSpec, is_hung: bool) -> None:
        """When that changes. A note says it in words."""

    def finish(self, record: Record) -> None:
        pass

    def ended(self) -> None:
        pass

    def stopped(self, saved: Mapping[str, float | None]) -> None:
        """For each run with no record yet, the share that its checkpoint holds."""
