"""Hugging Face's parquet files: an encoded image and a label in each row."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from oclbench.data.readers.files import MOST_BYTES, check_size, is_litter
from oclbench.data.source import MOST_IMAGES, ClassChooser, Named, Part, Source, source_of, split_in
from oclbench.support.errors import InputError, require_extra
from oclbench.support.values import grouped
from oclbench.support.wording import some

_IMAGE_COLUMNS, _LABEL_COLUMNS = ("img", "image"), ("fine_label", "label")


def read_parquet(folder: Path, scratch: Path, choose_classes: ClassChooser) -> Source | None:
    """The dataset in `folder`, if it has one. Its images are written into `scratch`, so that none stays in memory."""
    found = [path for path in sorted(folder.glob("*.parquet")) if split_in(path.stem) and not is_litter(path)]
    files = grouped(found, lambda path: split_in(path.stem) or "")
    if "train" not in files:
        return None
    require_extra("pyarrow", "parquet", "Parquet")
    parts = {}
    for split, paths in files.items():
        rows = {path: _labels(path, may_lack_them=split != "train")[1] for path in paths}
        if (classes := {name for names in rows.values() for name in names}) or split == "train":
            title = some((path.name for path in paths), 1)
            parts[split] = Part(title, classes, partial(_spooled, rows, scratch / folder.name), paths)
    if len(parts) == 1 < len(files):
        raise InputError(f"{folder} has no labelled test or validation files. Add them, or move the others away.")
    return source_of(parts, choose_classes, folder, numbered=_labels(files["train"][0], may_lack_them=False)[0])


@contextmanager
def _opened(path: Path, wanted: tuple[str, ...]) -> Iterator[tuple[Any, str]]:
    """The file, and the first of the `wanted` columns that it has."""
    from pyarrow import ArrowException
    from pyarrow.parquet import ParquetFile

    try:
        file = ParquetFile(path)
        if file.metadata.num_rows > MOST_IMAGES:
            raise InputError(f"{path} has {file.metadata.num_rows:,} rows, and the limit is {MOST_IMAGES:,}.")
        groups, columns = map(file.metadata.row_group, range(file.num_row_groups)), file.schema_arrow.names
        check_size(path, sum(group.total_byte_size for group in groups), 0, MOST_BYTES)
        if set(wanted).isdisjoint(columns):
            raise InputError(f"{path} has no column named {' or '.join(wanted)}. It has: {', '.join(columns)}.")
        yield file, next(name for name in wanted if name in columns)
    except (ArrowException, KeyError, IndexError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a whole parquet file of images and labels ({error}). Fetch it again."
        ) from None


def _labels(path: Path, *, may_lack_them: bool) -> tuple[list[str], list[str]]:
    """The names of its labels, if any, and each row's class: by name, so that classes sort as their folders would."""
    with _opened(path, _LABEL_COLUMNS) as (file, column):
        description = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        names = description.get("info", {}).get("features", {}).get(column, {}).get("names") or []
        # Two classes can share a name, as ImageNet's bird and machine share "crane".
        names = [f"{name} ({label})" if name in names[:label] else name for label, name in enumerate(names)]
        labels = file.read([column])[column].to_pylist()
        if may_lack_them and set(labels) <= {None, -1}:
            return names, []
        if None in labels or -1 in labels:
            raise InputError(f"{path} has rows with no label. Use a split that has them all.")
        return names, [names[label] if names else str(label) for label in labels]


def _spooled(rows: dict[Path, list[str]], scratch: Path, classes: list[str]) -> Iterator[Named]:
    """Writes out one split's images of these classes. `rows` has the class of each row of each file."""
    if (shard := re.search(r"-\d+-of-(\d+)", min(rows).name)) and len(rows) < int(shard[1]):
        raise InputError(f"{min(rows)} is one of {int(shard[1])} files, and only {len(rows)} are here. Fetch the rest.")
    for path, names in rows.items():
        (folder := scratch / path.name).mkdir(parents=True, exist_ok=True)
        with _opened(path, _IMAGE_COLUMNS) as (file, column):
            cells = (cell for batch in file.iter_batches(256, columns=[column]) for cell in batch[column].to_pylist())
            for row, (name, cell) in enumerate(zip(names, cells, strict=True)):
                if name in classes:
                    (folder / f"row-{row}").write_bytes(cell["bytes"])
                    yield name, folder / f"row-{row}"
