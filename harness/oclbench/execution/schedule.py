"""Schedules, which say what is left of a plan and how long it will take, and the bookkeeping of `--rerun`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from oclbench.execution.slots import Slot
from oclbench.execution.workspace import Workspace
from oclbench.planning.plan import Plan
from oclbench.records.record import Record
from oclbench.specs.runs import RunSpec, Setup
from oclbench.support.files import write_json
from oclbench.support.values import digest
from oclbench.training.interface.needs import Need
from oclbench.training.registry import method_of


@dataclass(frozen=True)
class Schedule:
    """A plan's runs that are still to do, where they will run, and for how long."""

    plan: Plan = field(default_factory=Plan)
    missing: Sequence[RunSpec] = ()
    slots: Sequence[Slot] = ()  # none, if they will run elsewhere
    seconds: Mapping[str, float] = field(default_factory=dict)  # the estimate for one run, by setup id
    twins: Mapping[str, tuple[str, Setup]] = field(default_factory=dict)  # cheaper ways to the same result

    @cached_property
    def setups(self) -> list[Setup]:
        return list({run.setup.id: run.setup for run in self.missing}.values())

    @cached_property
    def names(self) -> dict[str, str]:
        """Each run's name for the user, by run id."""
        return {
            run.id: f"{entry.label} {run.setup.data.name} M={run.setup.buffer} seed {run.seed}"
            for entry in self.plan.entries
            for run in entry.runs
        }

    @cached_property
    def underestimated(self) -> set[str]:
        """By id, the setups whose estimate is a lower bound, since it leaves out their passes over the buffer."""
        return {setup.id for setup in self.setups if self.seconds and Need.BUFFER_PASS in method_of(setup).needs}

    @property
    def wall_seconds(self) -> float:
        """The estimated total time. Each run goes to the core or GPU that is free first; on a GPU they take turns."""
        ends = [0.0] * max(1, len({slot.gpu for slot in self.slots} - {None}) or len(self.slots))
        for run in self.missing:
            ends[ends.index(min(ends))] += self.seconds.get(run.setup.id, 0)
        return max(ends)

    @property
    def savings(self) -> dict[str, tuple[float, float]]:
        """For each cheaper way, the summed seconds of the runs that it concerns: as planned, and that way."""
        totals: dict[str, tuple[float, float]] = {}
        for run in self.missing if self.seconds else []:
            if run.setup.id in self.twins:
                way, twin = self.twins[run.setup.id]
                usual, cheaper = totals.get(way, (0, 0))
                totals[way] = usual + self.seconds[run.setup.id], cheaper + self.seconds[twin.id]
        return {way: pair for way, pair in totals.items() if pair[1] < pair[0]}

    def rows(self) -> list[dict[str, Any]]:
        """Every run of the plan, as plain values."""
        to_run = {run.id for run in self.missing}
        sources = {entry.setup.id: dict(entry.sources) for entry in self.plan.entries}
        return [
            {
                "id": run.id if run.setup.data.fingerprint else None,
                "method": run.setup.method,
                "dataset": run.setup.data.name,
                "buffer": run.setup.buffer,
                "seed": run.seed,
                "to_run": run.id in to_run,
                "estimated_seconds": self.seconds.get(run.setup.id),
                "estimate_is_lower_bound": run.setup.id in self.underestimated,
                "settings": run.setup.settings.model_dump(mode="json"),
                "options": run.setup.options.model_dump(mode="json"),
                "sources": sources[run.setup.id],
            }
            for run in self.plan.runs
        ]


@dataclass(frozen=True)
class Rerun:
    """A `--rerun` in progress. Its file lists the records from before it began, so that it can go on after a stop."""

    path: Path
    runs: Sequence[RunSpec]

    @classmethod
    def of(cls, runs: Sequence[RunSpec], workspace: Workspace, how: object) -> Self:
        """The rerun of these runs, executed in this way. Repeating a command finds the same file."""
        return cls(workspace.reruns / f"{digest([sorted(run.id for run in runs), how])}.rerun", runs)

    def redone(self, records: Mapping[str, Record]) -> dict[str, Record]:
        """The records that have been written since it began."""
        try:
            before = dict(json.loads(self.path.read_bytes()))
        except (OSError, ValueError, TypeError, RecursionError):  # it has not begun, or it starts over
            return {}
        return {
            key: records[key] for key, created in before.items() if key in records and records[key].created != created
        }

    def begin(self, records: Mapping[str, Record]) -> None:
        write_json(self.path, {run.id: records[run.id].created if run.id in records else None for run in self.runs})

    def end(self) -> None:
        self.path.unlink(missing_ok=True)
