"""Downloads a public archive and checks it."""

import hashlib
import http.client
import os
import urllib.request
from pathlib import Path

from rich.console import Console
from rich.progress import DownloadColumn, Progress, TransferSpeedColumn

from oclbench.base.errors import InputError
from oclbench.data.catalogue import Download


def fetch(download: Download, folder: Path, console: Console) -> Path:
    """The checked archive in `folder`. `OCLBENCH_MIRROR` names a folder URL to take it from instead."""
    target = folder / download.file_name
    mirror = os.environ.get("OCLBENCH_MIRROR")
    url = f"{mirror.rstrip('/')}/{download.file_name}" if mirror else download.url
    advice = "Try again, or fetch it yourself and pass it to `bench data prepare` with --from."
    folder.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"{target.name}.part")
    try:
        _transfer(url, partial, console)
        if (found := md5_of(partial)) != download.md5:
            raise InputError(f"{url} has the MD5 checksum {found}, not {download.md5}. {advice}")
        return partial.replace(target)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise InputError(f"Could not download {url}: {error}. {advice}") from None
    finally:
        partial.unlink(missing_ok=True)


def _transfer(url: str, path: Path, console: Console) -> None:
    columns = (*Progress.get_default_columns(), DownloadColumn(), TransferSpeedColumn())
    with urllib.request.urlopen(url, timeout=60) as response, path.open("wb") as file:
        expected = int(response.headers.get("Content-Length", 0)) or None
        with Progress(*columns, console=console) as progress:
            bar = progress.add_task(f"Downloading {path.stem}", total=expected)
            while chunk := response.read(1 << 16):
                progress.advance(bar, file.write(chunk))
        if expected and file.tell() < expected:
            raise ConnectionError(f"it was cut off after {file.tell():,} of {expected:,} bytes")


def md5_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
