"""Prepares a dataset: finds or downloads it, checks that it is what its name says, and stores it."""

import dataclasses
import hashlib
import os
import shutil
import ssl
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import URLError
from urllib.request import Request, urlopen

from filelock import Timeout

from oclbench.data.catalogue import (
    OWN_CLASSES,
    PUBLIC_DATASETS,
    Download,
    PublicDataset,
    choose_imagenet100,
    describe_imagenet100,
)
from oclbench.data.convert import convert, write_contact_sheet
from oclbench.data.readers.arrays import Pairs, read_pairs
from oclbench.data.readers.layouts import UNPACKED, find_source
from oclbench.data.source import ClassChooser, Source, every_class
from oclbench.data.store import DESCRIPTION, Store
from oclbench.specs.runs import DatasetInfo
from oclbench.support.advice import call, flag
from oclbench.support.errors import InputError
from oclbench.support.files import lease, require_writable, write_json, writing
from oclbench.support.reporter import Reporter
from oclbench.support.wording import unknown

_PAUSES = (1, 2, 4, 8)  # seconds before each new try; a try that got further than any before starts them again
_SECONDS_OF_SILENCE = 60
_BUSY = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


def locate(name: str, store: Store, *, offline: bool) -> Path | Download:
    """Where a dataset can be had without `--from`; otherwise an error that says what to supply."""
    if name not in PUBLIC_DATASETS:
        raise InputError(f"{unknown('dataset', name, PUBLIC_DATASETS)} For your own, add {flag('source', 'PATH')}.")
    known = PUBLIC_DATASETS[name]
    if known.download is None:
        raise InputError(
            f"{known.title} cannot be downloaded: ImageNet needs an account at image-net.org. Give a folder "
            f"with train/<wnid>/ and val/<wnid>/:\n  {call('data prepare', name, source='FOLDER')}"
        )
    download = known.download
    for folder in (store.root, store.root / "downloads"):
        for candidate in (folder / download.file_name, folder / download.unpacked):
            if candidate.exists():
                return candidate
    if offline:
        raise InputError(
            f"{known.title} is not prepared in {store.root}, and downloads are off. Fetch {download.url} "
            f"(MD5 {download.md5}), then:\n  {call('data prepare', name, source=download.file_name)}"
        )
    return download


def prepare(
    name: str,
    origin: Path | Download | Pairs,
    store: Store,
    reporter: Reporter,
    *,
    classes: str | None = None,
    size: int | None = None,
    replace: bool = False,
    if_missing: bool = False,
) -> DatasetInfo:
    """Prepares a dataset from `origin`. It appears under its name only once all of it is written and checked."""
    target = store.folder(name)
    require_writable(target.parent, "data")
    with _turn(target, reporter) as scratch, writing(store.root):
        if if_missing and store.is_ready(name):  # another process had the lock first
            return store.info(name)
        if isinstance(origin, Download):
            origin = fetch(origin, store.root / "downloads", reporter)
        if (known := PUBLIC_DATASETS.get(name)) and known.subset:
            size = known.info.size
        draft = scratch / "draft"
        draft.mkdir()
        try:
            source = _read(known, origin, scratch / "unpacked", classes)
            description = convert(name, source, size, draft, reporter, as_shown=known is None)
        except InputError as error:  # the scratch folder will be gone when the message is read
            message = str(error).replace(str(scratch / "unpacked" / UNPACKED), str(origin))
            raise InputError(message.replace(str(draft), str(store.root))) from None
        found = description.info
        if known and not _is_official(known, found, origin):
            raise _not_public(known, origin, "its image size, pixels or labels differ, as in a JPEG copy")
        if store.is_ready(name) and not replace:
            stored = store.load(name).info  # damaged arrays are named
            if (stored.fingerprint, stored.listed_order) != (found.fingerprint, found.listed_order):
                raise InputError(f"{name} is prepared from other images. Pass {flag('replace')}, or another name.")
            return stored
        write_contact_sheet(draft, description.class_names)
        draft.stat()  # it is gone if the lease was lost
        write_json(draft / DESCRIPTION, description.model_dump(mode="json"))
        _swap_in(draft, target)
        return found


def _swap_in(draft: Path, target: Path) -> None:
    """Puts the draft in the target's place by renames, since a half-deleted folder could pass for a dataset."""
    replaced = draft.with_name("replaced")
    try:
        if target.exists():
            target.rename(replaced)
        draft.rename(target)
    finally:
        if replaced.exists() and not target.exists():
            replaced.rename(target)


@contextmanager
def _turn(target: Path, reporter: Reporter) -> Iterator[Path]:
    """Waits until no other process is preparing `target`, and yields a folder to work in."""
    turn, shared = lease(target.with_name(f".{target.name}.lease")), target.with_name(f".{target.name}.part")
    try:
        held = turn.acquire(timeout=2)
    except Timeout:
        reporter.say(f"Waiting for another process that is preparing {target.name}.")
        held = turn.acquire()
    with held:
        shutil.rmtree(shared, ignore_errors=True)  # the work of earlier holders, which were killed or may yet wake up
        (own := shared / uuid.uuid4().hex).mkdir(parents=True)
        try:
            yield own
        finally:
            shutil.rmtree(own, ignore_errors=True)
            with suppress(OSError):
                shared.rmdir()


def _read(known: PublicDataset | None, origin: Path | Pairs, scratch: Path, selection: str | None) -> Source:
    """The source, which for a public dataset must have its numbers of classes and images."""
    choose: ClassChooser = partial(choose_imagenet100, selection=selection) if known and known.subset else every_class
    if isinstance(origin, Pairs):
        source = read_pairs(origin, scratch / UNPACKED, choose)
    else:
        source = find_source(origin, scratch, choose, known.info.classes if known else None)
    if known is None:
        return source
    counts = [("classes", len(source.class_names), known.info.classes)]
    if not known.subset:
        counts.append(("training images", len(source.train), known.info.train_images))
        counts.append(("test images", len(source.test or ()), known.info.test_images))
    for what, found, expected in counts:
        if found != expected:
            raise _not_public(known, origin, f"it has {found:,} {what}, not {expected:,}")
    if known.subset:
        described = describe_imagenet100(source.class_names, selection)
        return dataclasses.replace(source, note=described, has_own_classes=described == OWN_CLASSES)
    return source if source.listed_order else dataclasses.replace(source, note=known.note_without_list)


def _is_official(known: PublicDataset, found: DatasetInfo, origin: Path | Pairs) -> bool:
    if found.size == known.info.size and known.info.fingerprint in (None, found.fingerprint):
        return True
    return isinstance(origin, Path) and origin.is_file() and _md5_of(origin) == (known.download and known.download.md5)


def _not_public(known: PublicDataset, origin: Path | Pairs, reason: str) -> InputError:
    return InputError(f"{origin} is not {known.title}: {reason}. To use it, prepare it under a name of your own.")


def fetch(download: Download, folder: Path, reporter: Reporter) -> Path:
    """The checked archive in `folder`. Pooch and torchvision would start again after a cut; this resumes."""
    mirror = os.environ.get("OCLBENCH_MIRROR")
    url = f"{mirror.rstrip('/')}/{download.file_name}" if mirror else download.url
    folder.mkdir(parents=True, exist_ok=True)
    part = folder / f"{download.file_name}.part"
    try:
        _complete(url, part, reporter)
        if (found := _md5_of(part)) != download.md5:
            part.unlink()
            raise ValueError(f"it has the MD5 checksum {found}, not {download.md5}")
    except (OSError, ValueError, HTTPException) as error:
        raise InputError(
            f"Could not download {url}: {error}. Repeat the command, which resumes. Or fetch it yourself, or Hugging "
            f"Face's parquet files of the same dataset, and give that to `{call('data prepare', source='PATH')}`."
        ) from None
    return part.replace(folder / download.file_name)


def _complete(url: str, path: Path, reporter: Reporter) -> None:
    """Tries until the file is whole, or meets an error that another try would not mend."""
    pauses, furthest = iter(_PAUSES), _size(path)
    while True:
        try:
            return _transfer(url, path, reporter)
        except (URLError, HTTPException, ConnectionError, TimeoutError, ssl.SSLError) as error:
            code = getattr(error, "code", 500)
            if code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return None  # nothing lies beyond what is here; the checksum decides
            if _size(path) > furthest:
                pauses, furthest = iter(_PAUSES), _size(path)
            is_final = isinstance(getattr(error, "reason", None), FileNotFoundError | ssl.SSLCertVerificationError)
            if is_final or (code < 500 and code not in _BUSY) or (pause := next(pauses, None)) is None:
                raise
            reporter.say(f"The download failed ({error}). Trying again in {pause} s.")
            time.sleep(pause)


def _transfer(url: str, path: Path, reporter: Reporter) -> None:
    request = Request(url, headers={"Range": f"bytes={_size(path)}-"} if _size(path) else {})
    with (
        urlopen(request, timeout=_SECONDS_OF_SILENCE) as response,
        path.open("ab" if response.status == HTTPStatus.PARTIAL_CONTENT else "wb") as file,
    ):
        expected = file.tell() + int(response.headers.get("Content-Length", 0))
        with reporter.working(f"Downloading {path.stem}", expected or None, in_bytes=True) as advance:
            advance(file.tell())
            while chunk := response.read1(1 << 16):
                advance(file.write(chunk))
        if file.tell() < expected:
            raise ConnectionError(f"it was cut off after {file.tell():,} of {expected:,} bytes")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _md5_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
