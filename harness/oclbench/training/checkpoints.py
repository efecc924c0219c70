"""A run's checkpoint file. Trouble with it costs progress and a message, never the run."""

import pickle
import time
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from oclbench.base.errors import InputError
from oclbench.base.files import replacing
from oclbench.training.snapshots import SnapshotError

CHECKPOINT_FORMAT = 1

State = dict[str, Any]


@dataclass
class Checkpoints:
    path: Path
    every_seconds: float
    tell: Callable[[str], None]
    _last: float = field(default_factory=time.monotonic)

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._last >= self.every_seconds

    def save(self, state: Callable[[], State], path: Path | None = None) -> None:
        try:
            with replacing(path or self.path) as file:
                torch.save({"format": CHECKPOINT_FORMAT, **state()}, file)
        except (OSError, RuntimeError, SnapshotError, pickle.PicklingError) as error:
            reason = error.__context__ if isinstance(error.__context__, OSError) else error  # torch hides a full disk
            self.tell(f"could not write {path or self.path} ({reason}); it goes on without that checkpoint")
        self._last = time.monotonic()

    def load(self, run_id: str) -> State | None:
        if not self.path.exists():
            return None
        try:
            with zipfile.ZipFile(self.path) as archive:
                if archive.testzip():  # torch itself does not check the sums
                    raise ValueError("a checksum is wrong")
            state: State = torch.load(self.path, map_location="cpu", weights_only=True)
            if state["id"] != run_id:
                raise ValueError("it belongs to another run")
        except Exception as error:  # a damaged archive can raise almost anything
            self.tell(f"cannot use {self.path} ({str(error).partition(chr(10))[0][:100]}), so it starts over")
            return None
        if state["format"] > CHECKPOINT_FORMAT:
            raise InputError(f"{self.path} is from a newer oclbench. Upgrade, or delete it to start over")
        return state
