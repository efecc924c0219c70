"""Remembers which records a rerun set out to replace, so that it can be stopped and go on."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from oclbench.execution.workspace import Workspace
from oclbench.records.record import Record
from oclbench.specs.runs import RunSpec
from oclbench.support.files import write_json
from oclbench.support.hashes import digest


@dataclass(frozen=True)
class Rerun:
    path: Path
    runs: Sequence[RunSpec]

    @classmethod
    def of(cls, runs: Sequence[RunSpec], workspace: Workspace, how: object) -> Self:
        """The same runs, executed in the same way, are the same rerun."""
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
