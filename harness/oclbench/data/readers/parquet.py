"""Hugging Face's parquet files: an encoded image and a label in each row."""

import json
import re
from pathlib import Path
from typing import Any

from oclbench.data.readers.archives import MOST_BYTES, check_size
from oclbench.data.readers.files import is_litter
from oclbench.data.readers.splits import choose_test, describe_split, require_same_classes, split_in
from oclbench.data.source import MOST_IMAGES, ClassChooser, Sample, Source, sorted_classes
from oclbench.support.errors import InputError, require_extra
from oclbench.support.wording import some

_IMAGE_COLUMNS, _LABEL_COLUMNS = ("img", "image"), ("fine_label", "label")


def read_parquet(folder: Path, scratch: Path, choose_classes: ClassChooser) -> Source | None:
    """The images are written into `scratch`, so that none has to stay in memory."""
    files: dict[str | None, list[Path]] = {}
    for path in sorted(folder.glob("*.parquet")):
        if not is_litter(path):
            files.setdefault(split_in(path.stem), []).append(path)
    if "train" not in files:
        return None
    require_extra("pyarrow", "parquet", "Parquet")
    import pyarrow

    rows: dict[Path, list[str]] = {}
    samples: dict[Path, list[Sample]] = {}
    numbered: list[str] = []
    try:
        for split in ("train", "test", "val"):
            for path in files.get(split, ()):
                names, rows[path] = _classes_and_rows(path, may_lack_labels=split != "train")
                numbered = numbered or names
        labelled = {split: {name for path in paths for name in rows[path]} for split, paths in files.items() if split}
        test = choose_test([split for split, names in labelled.items() if names])
        if test is None and len(labelled) > 1:
            raise InputError(f"{folder} has no labelled test or validation files. Add them, or move the others away.")
        titles = {split: some((path.name for path in files[split]), 1) for split in labelled if labelled[split]}
        if test:
            require_same_classes({titles[split]: labelled[split] for split in titles}, titles[test], folder)
        classes = choose_classes(sorted_classes(labelled["train"]), numbered=numbered)
        for split in filter(None, ("train", test)):
            _require_every_shard(files[split])
            for path in files[split]:
                samples[path] = _spool(path, rows[path], classes, scratch / folder.name / path.name)
    except (pyarrow.ArrowException, KeyError, IndexError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a whole parquet file of images and labels ({error}). Fetch it again."
        ) from None
    train = [sample for path in files["train"] for sample in samples[path]]
    held_out = [sample for path in files[test] for sample in samples[path]] if test else None
    return Source(classes, train, held_out, describe_split(titles), files_read=list(samples))


def _require_every_shard(paths: list[Path]) -> None:
    if (shard := re.search(r"-\d+-of-(\d+)", paths[0].name)) and len(paths) < int(shard[1]):
        raise InputError(f"{paths[0]} is one of {int(shard[1])} files, and only {len(paths)} are here. Fetch the rest.")


def _open(path: Path, wanted: tuple[str, ...]) -> tuple[Any, str]:
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(path)
    if file.metadata.num_rows > MOST_IMAGES:
        raise InputError(f"{path} has {file.metadata.num_rows:,} rows, and the limit is {MOST_IMAGES:,}.")
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    check_size(path, sum(group.total_byte_size for group in groups), 0, MOST_BYTES)
    for name in wanted:
        if name in file.schema_arrow.names:
            return file, name
    raise InputError(f"{path} has no column named {' or '.join(wanted)}. It has: {', '.join(file.schema_arrow.names)}.")


def _classes_and_rows(path: Path, *, may_lack_labels: bool) -> tuple[list[str], list[str]]:
    """The names of its labels, if any, and each row's class: by name, so that classes sort as their folders would."""
    file, column = _open(path, _LABEL_COLUMNS)
    description = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    names = description.get("info", {}).get("features", {}).get(column, {}).get("names") or []
    # Two classes can share a name, as ImageNet's bird and machine share "crane".
    names = [f"{name} ({label})" if name in names[:label] else name for label, name in enumerate(names)]
    labels = file.read([column])[column].to_pylist()
    if may_lack_labels and set(labels) <= {None, -1}:
        return names, []
    if None in labels or -1 in labels:
        raise InputError(f"{path} has rows with no label. Use a split that has them all.")
    return names, [names[label] if names else str(label) for label in labels]


def _spool(path: Path, names: list[str], classes: list[str], folder: Path) -> list[Sample]:
    file, column = _open(path, _IMAGE_COLUMNS)
    labels, samples = {name: label for label, name in enumerate(classes)}, list[Sample]()
    folder.mkdir(parents=True, exist_ok=True)
    cells = (cell for batch in file.iter_batches(256, columns=[column]) for cell in batch[column].to_pylist())
    for row, (name, cell) in enumerate(zip(names, cells, strict=True)):
        if name in labels:
            (folder / f"row-{row}").write_bytes(cell["bytes"])
            samples.append((labels[name], folder / f"row-{row}"))
    return samples
