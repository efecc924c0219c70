"""Checkpoint files."""

import pickle
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from oclbench.support.errors import InputError, first_line
from oclbench.support.files import remove_partials, replacing
from oclbench.training.state.snapshots import SnapshotError

CHECKPOINT_FORMAT = 1

State = dict[str, Any]


@dataclass
class Checkpoints:
    """Saves and loads one run's checkpoint. Trouble with it costs progress and a message, never the run."""

    path: Path
    every_seconds: float
    tell: Callable[[str], None]
    _last: float = field(default_factory=time.monotonic)

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._last >= self.every_seconds

    @property
    def _previous(self) -> Path:
        return self.path.with_suffix(".previous")

    def save(self, state: Callable[[], State], *, share: float = 1.0, final: bool = False) -> None:
        """Writes `state()`. The last checkpoint is kept as a spare, in case this one is damaged."""
        path = self.path.with_suffix(".final.pt") if final else self.path
        try:
            with replacing(path) as file:
                torch.save({"format": CHECKPOINT_FORMAT, **state()}, file)
                file.flush()
                with zipfile.ZipFile(file.name, "a") as archive:
                    archive.comment = str(share).encode()  # for `bench status`
                if not final and path.exists():
                    self._previous.unlink(missing_ok=True)
                    with suppress(OSError):  # a file system without links has no spare
                        self._previous.hardlink_to(path)
        except (OSError, RuntimeError, SnapshotError, pickle.PicklingError) as error:
            reason = error.__context__ if isinstance(error.__context__, OSError) else error  # torch hides a full disk
            self.tell(f"could not write {path} ({reason}); it goes on without that checkpoint")
        self._last = time.monotonic()

    def load(self, run_id: str) -> State | None:
        remove_partials(self.path)
        for path in (each for each in (self.path, self._previous) if each.exists()):
            try:
                state = _read(path, run_id)
            except Exception as error:  # a damaged archive can raise almost anything
                path.unlink()
                outcome = "goes back to the one before" if self._previous.exists() else "starts over"
                self.tell(f"cannot use {path} ({first_line(error)[:100]}), so it {outcome}")
                continue
            if state["format"] > CHECKPOINT_FORMAT:
                raise InputError(f"{path} is from a newer oclbench. Upgrade, or delete it to start over")
            return state
        return None

    def remove(self) -> None:
        for path in (self._previous, self.path):
            path.unlink(missing_ok=True)


def _read(path: Path, run_id: str) -> State:
    with zipfile.ZipFile(path) as archive:
        if archive.testzip():  # torch itself does not check the sums
            raise ValueError("a checksum is wrong")
    state: State = torch.load(path, map_location="cpu", weights_only=True)
    if state["id"] != run_id:
        raise ValueError("it belongs to another run")
    return state
