"""All that a workflow tells its front while it works. Each front overrides what it shows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from oclbench.support.reporter import Reporter

if TYPE_CHECKING:  # most need torch, and a front is built before that is imported
    from oclbench.checking.results import CheckResult, Diagnosis
    from oclbench.execution.schedule import Schedule
    from oclbench.records.record import Record
    from oclbench.specs.runs import RunSpec
    from oclbench.tuning.search import Search


class Listener(Reporter):
    """Between `started` and `ended`, calls come from several threads."""

    def planned(self, schedule: Schedule) -> None:
        pass

    def searching(self, searches: Sequence[Search]) -> None:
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

    def checked(self, check: CheckResult) -> None:
        pass

    def examined(self, diagnosis: Diagnosis) -> None:
        """The findings so far."""
