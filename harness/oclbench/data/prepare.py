"""Prepares a dataset: finds or downloads it, checks that it is what its name says, and stores it."""

import dataclasses
import errno
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from filelock import Timeout

from oclbench.data.catalogue import PUBLIC_DATASETS, Download, PublicDataset
from oclbench.data.convert import convert, write_contact_sheet
from oclbench.data.download import fetch, md5_of
from oclbench.data.imagenet import OWN_CLASSES, choose_imagenet100, describe_imagenet100
from oclbench.data.readers.layouts import UNPACKED, find_source
from oclbench.data.readers.pairs import Pairs, read_pairs
from oclbench.data.source import ClassChooser, Source, every_class
from oclbench.data.store import CONTACT_SHEET, DESCRIPTION, Description, Store
from oclbench.specs.runs import DatasetInfo
from oclbench.support.advice import call, flag
from oclbench.support.errors import InputError
from oclbench.support.files import lease, require_writable, write_json
from oclbench.support.reporter import Reporter
from oclbench.support.wording import unknown

_OWN_NAME = "To use it all the same, prepare it under a name of your own."


def locate(name: str, store: Store, *, offline: bool) -> Path | Download:
    """Where a dataset can be had without `--from`; otherwise an error that says what to supply."""
    if name not in PUBLIC_DATASETS:
        raise InputError(f"{unknown('dataset', name, PUBLIC_DATASETS)} For your own, add {flag('source', 'PATH')}.")
    known = PUBLIC_DATASETS[name]
    if known.download is None:
        raise InputError(
            f"{known.title} cannot be downloaded: ImageNet needs an account at image-net.org. Give a folder "
            f"with train/<wnid>/ and val/<wnid>/: {call('data prepare', name, source='FOLDER')}"
        )
    download = known.download
    for folder in (store.root, store.root / "downloads"):
        for candidate in (folder / download.file_name, folder / download.unpacked):
            if candidate.exists():
                return candidate
    if offline:
        raise InputError(
            f"{known.title} is not prepared in {store.root}, and downloads are off. Fetch {download.url} "
            f"(MD5 {download.md5}), then: {call('data prepare', name, source=download.file_name)}"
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
    with _turn(target, reporter), _scratch(target, store) as scratch:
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
        if known:
            _check_content(known, description.info, origin)
        write_contact_sheet(draft, description.class_names)
        if store.is_ready(name) and not replace:
            return _confirm(store, description, draft)
        draft.stat()  # it is gone if the lease was lost
        write_json(draft / DESCRIPTION, description.model_dump(mode="json"))
        _swap_in(draft, target)
        return description.info


def _confirm(store: Store, found: Description, draft: Path) -> DatasetInfo:
    """Checks that the stored dataset has the images just found, and gives it their summary and contact sheet."""
    name = found.info.name
    stored = store.info(name).model_copy(update={"overlap": found.info.overlap})
    if (stored.fingerprint, stored.listed_order) != (found.info.fingerprint, found.info.listed_order):
        raise InputError(f"{name} is already prepared, from other images. Pass {flag('replace')}, or another name.")
    store.load(name)  # damaged arrays are named
    with suppress(PermissionError):  # it may be a colleague's
        (draft / CONTACT_SHEET).replace(store.folder(name) / CONTACT_SHEET)
        updated = store.description(name).model_copy(update={"info": stored, "summary": found.summary})
        write_json(store.folder(name) / DESCRIPTION, updated.model_dump(mode="json"))
    return stored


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
def _turn(target: Path, reporter: Reporter) -> Iterator[None]:
    """Waits until no other process is preparing `target`."""
    turn = lease(target.with_name(f".{target.name}.lease"))
    try:
        held = turn.acquire(timeout=2)
    except Timeout:
        reporter.say(f"Waiting for another process that is preparing {target.name}.")
        held = turn.acquire()
    with held:
        yield


@contextmanager
def _scratch(target: Path, store: Store) -> Iterator[Path]:
    """A folder to work in. It first clears the work of earlier holders, which were killed or may yet wake up."""
    shared = target.with_name(f".{target.name}.part")
    shutil.rmtree(shared, ignore_errors=True)
    own = shared / uuid.uuid4().hex
    own.mkdir(parents=True)
    try:
        yield own
    except (OSError, InputError) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise InputError(
                f"The disk of {store.root} has no room left for {target.name}. "
                f"Make room, or choose another {flag('data')} folder."
            ) from None
        if own.is_dir():
            raise
        raise InputError(
            f"Another process took over preparing {target.name} while this one was suspended. Repeat the command."
        ) from None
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
            raise InputError(f"{origin} is not {known.title}: it has {found:,} {what}, not {expected:,}. {_OWN_NAME}")
    if known.subset:
        described = describe_imagenet100(source.class_names, selection)
        return dataclasses.replace(source, note=described, has_own_classes=described == OWN_CLASSES)
    return source if source.listed_order else dataclasses.replace(source, note=known.note_without_list)


def _check_content(known: PublicDataset, found: DatasetInfo, origin: Path | Pairs) -> None:
    if found.size != known.info.size:
        raise InputError(
            f"{origin} is not {known.title}: its images are not {known.info.size} pixels wide. {_OWN_NAME}"
        )
    if known.info.fingerprint in (None, found.fingerprint):
        return
    if not (known.download and isinstance(origin, Path) and origin.is_file() and md5_of(origin) == known.download.md5):
        raise InputError(
            f"{origin} is not the official {known.title}: its pixels or labels differ, as in a JPEG copy. {_OWN_NAME}"
        )
