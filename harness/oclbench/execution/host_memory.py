"""The memory that this process may use, within any limit of its container or job."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_GROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def memory_for_workers() -> int:
    own = psutil.Process().memory_info().rss
    return int(min([psutil.virtual_memory().available, *(limit - own for limit in _limits())]))


def _limits() -> Iterator[int]:
    """Of this process's control group and each one above it, in either version of Linux's interface."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controllers, path = line.split(":", 2)
        group, name = Path(path.lstrip("/")), "memory.limit_in_bytes" if controllers else "memory.max"
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # it is not mounted, or says `max`
                yield int((_GROUPS / controllers / folder / name).read_text())
