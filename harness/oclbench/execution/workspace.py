"""The working files of a results folder, and the claims by which several commands share it without doing a run twice.

A claim is a lease on a file, and its holder's progress is in a file beside it.
"""

import errno
import json
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Self, TypeVar
from zipfile import BadZipFile, ZipFile

import psutil
from filelock import SoftFileLease, Timeout

from oclbench.support.files import LEASE_SECONDS, lease, write_text, writing
from oclbench.support.values import digest

_SECONDS_BETWEEN_BEATS = 1.0
# What NFS and Lustre answer while a handle is stale or a server is changing over.
_PASSING_ERRORS = {errno.ESTALE, errno.EIO, errno.EAGAIN, errno.EBUSY, errno.ETIMEDOUT, errno.ESHUTDOWN}
_PAUSES = (0.1, 0.5, 2, 5)

Result = TypeVar("Result")


@dataclass(frozen=True)
class Workspace:
    """The paths of what is kept beside the records: checkpoints, claims, logs and Slurm's files."""

    results: Path
    checkpoint_folder: Path | None = None

    def hide_from_git(self) -> None:
        """Writes a .gitignore, since working files would conflict when two results folders are merged."""
        if not (path := self.results / ".gitignore").exists():
            write_text(path, "checkpoints/\nclaims/\nlogs/\nreruns/\nslurm/\n")

    @property
    def claims(self) -> Path:
        return self.results / "claims"

    @property
    def reruns(self) -> Path:
        return self.results / "reruns"

    @property
    def slurm(self) -> Path:
        return self.results / "slurm"

    @property
    def checkpoints(self) -> Path:
        return self.checkpoint_folder or self.results / "checkpoints"

    def checkpoint(self, run_id: str) -> Path:
        return self.checkpoints / f"{run_id}.pt"

    def saved_progress(self, run_id: str) -> float | None:
        """The share of the run that its checkpoint holds. It is the archive's comment, so no torch is needed."""
        try:
            with ZipFile(self.checkpoint(run_id)) as archive:
                return float(archive.comment)
        except (OSError, BadZipFile, ValueError):
            return None

    def log(self, run_id: str) -> Path:
        return self.results / "logs" / f"{run_id}.log"


def _patiently(action: Callable[[], Result]) -> Result:
    for pause in _PAUSES:
        try:
            return action()
        except OSError as error:
            if error.errno not in _PASSING_ERRORS:
                raise
        time.sleep(pause)
    return action()


@cache
def _process_space() -> str:
    """An identifier shared by the processes that can see each other's ids. Containers on one host cannot."""
    parts = [socket.gethostname()]
    with suppress(OSError):
        parts += [Path("/proc/sys/kernel/random/boot_id").read_text(), str(Path("/proc/self/ns/pid").readlink())]
    return digest(parts)


def _is_running(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:  # gone, or someone else's and hidden
        return bool(psutil.pid_exists(pid))


def _if_alive(path: Path) -> dict[str, Any] | None:
    """The holder's progress, or None if it is dead. filelock itself can judge a lease only by taking it."""
    if time.time() - path.stat().st_mtime > LEASE_SECONDS:
        return None
    with suppress(OSError, ValueError):  # not written yet, or caught in the middle of it
        state: dict[str, Any] = json.loads(path.with_suffix(".progress").read_text())
        if (owner := lease(path).owner) and owner.token == state["token"]:
            return None if state["space"] == _process_space() and not _is_running(owner.pid) else state
    return {}


def live_claims(folder: Path) -> dict[str, dict[str, Any]]:
    """By run id: what each living holder last said (`share` done, `seconds_left`, a long `pause`, `is_hung`)."""
    try:
        paths = _patiently(lambda: sorted(folder.iterdir()))  # `glob` takes an error for an empty folder
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return {}
    live = {}
    for path in (path for path in paths if path.suffix == ".lease"):
        try:
            if (state := _if_alive(path)) is not None:
                live[path.stem] = state
        except FileNotFoundError:
            pass
        except OSError:  # unreadable for now: no sign of death
            live[path.stem] = {}
    return live


@cache  # so that one which was itself abandoned is watched until it expires
def _turn_to_break(path: Path) -> SoftFileLease:
    return lease(path.with_suffix(".turn"), blocking=False)


class RunLease:
    """This command's claim to a run."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lease = lease(path, heartbeat_interval=_SECONDS_BETWEEN_BEATS, thread_local=False, blocking=False)
        self._last_report = -_SECONDS_BETWEEN_BEATS

    @classmethod
    def take(cls, folder: Path, run_id: str) -> Self | None:
        """Claims the run, or returns None if a living process holds it."""
        _patiently(partial(folder.mkdir, parents=True, exist_ok=True))
        claim = cls(folder.absolute() / f"{run_id}.lease")
        with writing(claim._path):
            if not _patiently(claim._acquire):
                return None
        claim.report(None, None)
        return claim

    def _acquire(self) -> bool:
        try:
            with suppress(FileNotFoundError):
                if _if_alive(self._path) is not None:
                    return False
                with _turn_to_break(self._path):  # or one contender could break the lease that another has just taken
                    if _if_alive(self._path) is None:
                        self._lease.force_break()
            self._lease.acquire()
        except Timeout:
            return False
        return True

    @property
    def is_lost(self) -> bool:
        """Whether it was taken over while this process was suspended."""
        return self._lease.compromise is not None

    def report(
        self, share: float | None, seconds_left: float | None, pause: str = "", *, is_hung: bool = False
    ) -> None:
        if self.is_lost or time.monotonic() - self._last_report < _SECONDS_BETWEEN_BEATS:
            return
        self._last_report = time.monotonic()
        state: dict[str, Any] = {"token": self._lease.token, "space": _process_space(), "share": share, "pause": pause}
        state |= {"seconds_left": None if pause else seconds_left, "is_hung": is_hung}
        with suppress(OSError):  # the next one tries again; a full disk is met, and reported, where it matters
            self._path.with_suffix(".progress").write_text(json.dumps(state))

    def release(self) -> None:
        if not self.is_lost:
            with suppress(OSError):
                _patiently(partial(self._path.with_suffix(".progress").unlink, missing_ok=True))
        with suppress(OSError):  # one that is left behind runs out
            _patiently(self._lease.release)
