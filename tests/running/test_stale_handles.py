"""Claims on a network file system that fails now and then."""

import errno
import os
from pathlib import Path

import pytest

from oclbench.execution import workspace
from oclbench.execution.workspace import RunLease, live_claims

CLAIMS = Path("claims")
CALLS = ["os.stat", "os.lstat", "os.open", "os.unlink", "os.mkdir", "Path.read_text", "Path.write_text", "Path.iterdir"]


@pytest.fixture
def fail(monkeypatch):
    """Makes the next calls of one function fail in the claims' folder."""
    monkeypatch.setattr(workspace, "_SECONDS_BETWEEN_BEATS", 0.001)
    monkeypatch.setattr(workspace, "_PAUSES", (0, 0))

    def arrange(call, times=1, code=errno.ESTALE):
        owner, name = os if call.startswith("os.") else Path, call.partition(".")[2]
        real, left = getattr(owner, name), [code] * times

        def flaky(path, *arguments, **options):
            if left and CLAIMS.name in Path(str(path)).parts:
                raise OSError(left.pop(), os.strerror(code))
            return real(path, *arguments, **options)

        monkeypatch.setattr(owner, name, flaky)

    return arrange


@pytest.mark.parametrize("stage", range(5))
@pytest.mark.parametrize("call", CALLS)
def test_one_passing_error_at_any_point_changes_nothing(fail, call, stage):
    def reach(point):
        if point == stage:
            fail(call, code=errno.EIO if stage % 2 else errno.ESTALE)

    reach(0)
    claim = RunLease.take(CLAIMS, "run")
    reach(1)
    claim.report(0.5, 1)
    reach(2)
    assert RunLease.take(CLAIMS, "run") is None
    reach(3)
    assert list(live_claims(CLAIMS)) == ["run"]
    assert not claim.is_lost
    reach(4)
    claim.release()
    assert not os.listdir(CLAIMS)  # noqa: PTH208


@pytest.mark.parametrize(("times", "code"), [(100, errno.ESTALE), (100, errno.ENOSPC)])
def test_a_lasting_error_is_raised_and_not_taken_for_another_holder(fail, times, code):
    fail("os.open", times, code)
    with pytest.raises(OSError, match=os.strerror(code)):
        RunLease.take(CLAIMS, "run")
