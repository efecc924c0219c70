"""Accounts for each file of a source that did not become part of the dataset."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from oclbench.data.readers import archives
from oclbench.data.readers.files import entries, files_under, is_image, is_litter
from oclbench.data.readers.list_rows import is_list
from oclbench.data.readers.splits import LIST_FILE, hints_at_split
from oclbench.data.source import Source
from oclbench.support.wording import counted, some

_CODE = (".py", ".ipynb", ".sh", ".log")
_NAMED, _MOST_COUNTED, _MOST_SEARCHED = 5, 10_000, 200


def left_out(root: Path, source: Source) -> Iterator[str]:
    """Folders that gave nothing are named whole, so a large neighbour costs little."""
    pictures = [picture for _, picture in source.samples if isinstance(picture, Path)]
    used = {os.path.normpath(path.absolute()) for path in (*pictures, *source.files_read)}
    top = Path(os.path.normpath(root.absolute()))
    parents = {Path(folder) for folder in {path.rpartition(os.sep)[0] for path in used}}
    entered = {above for folder in parents for above in (folder, *folder.parents) if above.is_relative_to(top)}
    folders: list[Path] = []
    files: list[Path] = []
    for folder in sorted(entered):
        inner, own = entries(folder)
        folders += [path for path in inner if path not in entered and str(path) not in used]
        files += [path for path in own if str(path) not in used]

    reasons = defaultdict(list)
    for path in (*folders, *files):
        reasons[_reason(path)].append(path)
    for reason, paths in reasons.items():
        named = [_named(path, top) for path in paths[:_NAMED]]
        yield f"Left out, {reason} ({len(paths):,}): {some([*named, *paths[_NAMED:]], _NAMED)}."

    nearby = [*files, *(path for folder in folders[:_MOST_SEARCHED] for path in _first_files(folder, _MOST_SEARCHED))]
    if source.test is None:
        with suppress(OSError):
            nearby += [path for path in entries(top.parent)[1] if str(path) not in used]
    if unused := [os.path.relpath(path, top) for path in nearby if _may_hold_split(path, top, source)]:
        yield f"Warning: not used, though it may hold a split: {some(unused)}. To use one, give --from {LIST_FILE}."


def _reason(path: Path) -> str:
    if is_litter(path):
        return "as hidden or system files"
    if not path.exists():
        return "as broken links"
    if path.is_dir():
        return "as folders outside the splits and classes in use"
    return "as images with no class in use" if is_image(path) else "as no images that Pillow opens"


def _named(path: Path, top: Path) -> str:
    if not path.is_dir():
        return str(path.relative_to(top))
    count = len(_first_files(path, _MOST_COUNTED + 1))
    files = f"over {_MOST_COUNTED:,} files" if count > _MOST_COUNTED else counted(count, "file")
    return f"{path.relative_to(top)}/ with {files}"


def _first_files(folder: Path, count: int) -> list[Path]:
    with suppress(OSError):
        return list(islice(files_under(folder), count))
    return []


def _may_hold_split(path: Path, top: Path, source: Source) -> bool:
    if is_litter(path) or path.name.lower().endswith((*_CODE, *archives.SUFFIXES)):
        return False
    if path.parent == top and source.test is None and is_list(path):
        return True
    # A name such as test_0001.txt is that of one image's annotation.
    return hints_at_split(path.stem) and not re.search(r"\d{3}$", path.stem) and not is_image(path)
