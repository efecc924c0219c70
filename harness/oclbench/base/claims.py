"""Claims: how several commands share a results folder without doing a run twice.

Cluster file systems do not all honour locks, so a claim is a file that only one process can create, kept
alive by rewriting it. Taking over means creating the next generation, which again only one can.
"""

import json
import os
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from oclbench.base.files import digest

LEASE_SECONDS = 120  # of silence from another machine; its clock and its cache of the folder may both lag
_SECONDS_BETWEEN_BEATS = 2


@cache
def _process_space() -> str:
    """Equal for processes that can see each other's ids. Containers on one host cannot."""
    parts = [socket.gethostname()]
    with suppress(OSError):
        parts += [Path("/proc/sys/kernel/random/boot_id").read_text(), str(Path("/proc/self/ns/pid").readlink())]
    return digest(parts)


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except ProcessLookupError:
        return False
    except OSError:  # someone else's process, or no /proc
        return True


def _generations(folder: Path, run_id: str) -> list[int]:
    return sorted(int(path.name.split(".")[1]) for path in folder.glob(f"{run_id}.[0-9]*.claim"))


def _if_alive(path: Path) -> dict[str, Any] | None:
    try:
        if time.time() - path.stat().st_mtime > LEASE_SECONDS:
            return None
        state: dict[str, Any] = json.loads(path.read_text())
    except OSError:
        return None
    except ValueError:  # caught in the middle of a beat
        return {}
    return None if state.get("space") == _process_space() and not _is_running(state["pid"]) else state


def live_claims(folder: Path) -> dict[str, dict[str, Any]]:
    """By run id: what each living holder last said (`share` done, `seconds_left`)."""
    states = ((path.name.split(".")[0], _if_alive(path)) for path in sorted(folder.glob("*.claim")))
    return {run_id: state for run_id, state in states if state is not None}


@dataclass
class Claim:
    folder: Path
    run_id: str
    generation: int
    _last_beat: float = -_SECONDS_BETWEEN_BEATS
    is_lost: bool = False

    @classmethod
    def take(cls, folder: Path, run_id: str) -> Self | None:
        """None if a living process holds the run."""
        folder.mkdir(parents=True, exist_ok=True)
        newest = max(_generations(folder, run_id), default=-1)
        if newest >= 0 and _if_alive(cls(folder, run_id, newest)._path()) is not None:
            return None
        claim = cls(folder, run_id, newest + 1)
        try:
            claim._path().touch(exist_ok=False)
        except FileExistsError:
            return None
        claim.beat(None, None)
        return claim

    def _path(self, later: int = 0) -> Path:
        return self.folder / f"{self.run_id}.{self.generation + later}.claim"

    def beat(self, share: float | None, seconds_left: float | None) -> None:
        """Keeps the claim alive, and notices if it was taken over while this process was suspended."""
        if self.is_lost or time.monotonic() - self._last_beat < _SECONDS_BETWEEN_BEATS:
            return
        self._last_beat = time.monotonic()
        self.is_lost = self._path(1).exists() or not self._path().exists()
        if not self.is_lost:
            state = {"space": _process_space(), "pid": os.getpid(), "share": share, "seconds_left": seconds_left}
            with suppress(OSError):  # a full disk is met, and reported, where it matters
                self._path().write_text(json.dumps(state))

    def release(self) -> None:
        if not (self.is_lost or self._path(1).exists()):
            for earlier in range(-self.generation, 1):
                self._path(earlier).unlink(missing_ok=True)
