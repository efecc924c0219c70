"""Downloads a public archive, going on from where an earlier try stopped, and checks it.

Pooch and torchvision start again after a cut, and urllib3's `Retry` does not cover a response that breaks off.
"""

import hashlib
import os
import re
import ssl
import time
from http import HTTPStatus
from http.client import HTTPException, InvalidURL
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from oclbench.data.catalogue import Download
from oclbench.support.advice import call, flag
from oclbench.support.errors import InputError
from oclbench.support.reporter import Reporter

_PAUSES = (1, 2, 4, 8)  # seconds before each new try; a try that got further starts them again
_SECONDS_OF_SILENCE = 60


def fetch(download: Download, folder: Path, reporter: Reporter) -> Path:
    """The checked archive in `folder`. `OCLBENCH_MIRROR` names a folder URL to take it from instead."""
    target = folder / download.file_name
    mirror = os.environ.get("OCLBENCH_MIRROR")
    url = f"{mirror.rstrip('/')}/{download.file_name}" if mirror else download.url
    folder.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"{target.name}.part")
    try:
        is_in_pieces = _complete(url, partial, reporter)
        if (found := md5_of(partial)) != download.md5 and is_in_pieces:
            reporter.say(f"The pieces of {target.name} fail its checksum, so it starts again.")
            partial.unlink()
            _complete(url, partial, reporter)
            found = md5_of(partial)
    except (OSError, ValueError, HTTPException) as error:
        kept = f" from the {_size(partial):,} bytes that it has" if _size(partial) else ""
        raise InputError(
            f"Could not download {url}: {error}. Repeat the command to resume{kept}. {_other_routes()}"
        ) from None
    if found != download.md5:
        partial.unlink()
        raise InputError(f"{url} has the MD5 checksum {found}, not {download.md5}. Try again. {_other_routes()}")
    return partial.replace(target)


def _complete(url: str, path: Path, reporter: Reporter) -> bool:
    """Tries until the file is whole, and says whether the last try began with a part of it."""
    pauses = iter(_PAUSES)
    while True:
        before = _size(path)
        try:
            _transfer(url, path, reporter)
            return before > 0
        except (OSError, HTTPException) as error:
            if _size(path) > before:
                pauses = iter(_PAUSES)
            if not _may_pass(error) or (pause := next(pauses, None)) is None:
                raise
            reporter.say(f"The download failed ({error}). Trying again in {pause} s.")
            time.sleep(pause)


def _may_pass(error: Exception) -> bool:
    """Whether another try may succeed. It will not with a missing file, a bad address or a full disk."""
    if isinstance(error, HTTPError):
        return error.code >= 500 or error.code in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
    if isinstance(error, URLError):
        return not isinstance(error.reason, str | FileNotFoundError | ssl.SSLCertVerificationError)
    is_broken_off = isinstance(error, ConnectionError | TimeoutError | ssl.SSLError | HTTPException)
    return is_broken_off and not isinstance(error, InvalidURL)


def _transfer(url: str, path: Path, reporter: Reporter) -> None:
    request = Request(url, headers={"Range": f"bytes={_size(path)}-"} if _size(path) else {})
    try:
        response = urlopen(request, timeout=_SECONDS_OF_SILENCE)
    except HTTPError as error:
        error.close()
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE and _size(path):
            return  # nothing lies beyond what is here; the checksum decides
        raise
    path.touch()
    with response, path.open("r+b") as file:
        # A server that ignores Range sends it all. That overwrites the part, so an early cut loses nothing.
        start, expected = 0, int(response.headers.get("Content-Length", 0))
        if sent := re.fullmatch(r"bytes (\d+)-(\d+)/(\d+|\*)", response.headers.get("Content-Range", "")):
            start, expected = int(sent[1]), int(sent[2]) + 1 if sent[3] == "*" else int(sent[3])
        with reporter.working(f"Downloading {path.stem}", expected or None, in_bytes=True) as advance:
            advance(file.seek(start))
            while chunk := response.read1(1 << 16):
                advance(file.write(chunk))
        if file.tell() < expected:
            raise ConnectionError(f"it was cut off after {file.tell():,} of {expected:,} bytes")
        file.truncate()


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def md5_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _other_routes() -> str:
    return (
        "Or fetch it yourself, or Hugging Face's parquet files of the same dataset, "
        f"and pass that to `{call('data prepare')}` with {flag('source')}."
    )
