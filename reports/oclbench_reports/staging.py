"""Puts a report's files in place all at once, and only over files that an earlier report wrote."""

import hashlib
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from oclbench.support.errors import InputError
from oclbench.support.files import write_text
from oclbench.support.wording import some

_PREFIX = ".unfinished-"
_ABANDONED_AFTER_SECONDS = 3600
_WRITTEN = ".oclbench-written"  # a line for each file of a report: its digest and its name
_COVERS = ("macros.tex", "report.tex", "index.html")  # these speak for all the other files


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Yields a hidden folder to write in. Until that is done, `out` holds what it held."""
    _remove_abandoned(out)
    try:
        with TemporaryDirectory(prefix=_PREFIX, dir=out) as folder:
            yield Path(folder)
            _claim(out, sorted(Path(folder).iterdir()))
            for name in reversed(_COVERS):
                (out / name).unlink(missing_ok=True)
            for path in sorted(Path(folder).iterdir(), key=lambda path: _turn(path.name)):
                path.replace(out / path.name)
    except OSError as error:
        blamed = error.filename2 or error.filename
        where = out / Path(blamed).name if blamed and not Path(blamed).name.startswith(_PREFIX) else out
        advice = "Make room there, or choose another folder"
        raise OSError(f"Cannot write the report to {where}: {error.strerror or error}. {advice}.") from None


def _claim(out: Path, drafts: list[Path]) -> None:
    """Refuses if a draft would replace a file of the user's, or one that they have edited. Then lists the drafts."""
    present = {_line(path): path.name for draft in drafts if (path := out / draft.name).is_file()}
    new, listed, page = set(map(_line, drafts)), out / _WRITTEN, out / "index.html"
    if listed.is_file():
        written = set(listed.read_text(errors="replace").splitlines())
    else:  # a report that was copied without its hidden files, or stored before they were listed
        written = set(present) if page.is_file() and b"<title>oclbench report</title>" in page.read_bytes() else set()
    if foreign := [name for line, name in present.items() if line not in written | new]:
        raise InputError(
            f"The report would overwrite {some(foreign)} in {out}, which oclbench did not write, or which was edited "
            "since. Move that away, or choose another folder with --out."
        )
    # What is present stays listed, in case this command is stopped before it has replaced them all.
    names = {draft.name for draft in drafts}
    others = {line for line in written if line.partition(" ")[2] not in names}
    write_text(listed, "".join(f"{line}\n" for line in sorted(others | present.keys() | new)))


def _line(path: Path) -> str:
    """git may have changed the line endings."""
    content = path.read_bytes().replace(b"\r\n", b"\n")
    return f"{hashlib.sha256(content).hexdigest()[:16]} {path.name}"


def _turn(name: str) -> int:
    return _COVERS.index(name) if name in _COVERS else -1


def _remove_abandoned(out: Path) -> None:
    """What a killed report left. A younger folder may be another command's."""
    for folder in out.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                shutil.rmtree(folder)
