"""Converts a dataset into the form that runs read."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from oclbench.data.catalogue import PUBLIC_DATASETS, dataset_name, is_embedded
from oclbench.data.prepare import locate, prepare
from oclbench.data.readers.pairs import Pairs
from oclbench.data.store import CONTACT_SHEET, Store
from oclbench.specs.runs import DatasetInfo
from oclbench.support.errors import ArgumentError, InputError
from oclbench.support.reporter import Reporter
from oclbench.workflows.requests import PrepareRequest


@dataclass(frozen=True)
class Prepared:
    how: Literal["embedded", "before", "now"]
    info: DatasetInfo
    folder: Path
    summary: Sequence[str] = ()  # the classes, the split, and what was changed or left out


def prepare_dataset(request: PrepareRequest, reporter: Reporter, pairs: Pairs | None = None) -> Prepared:
    """`pairs` is a dataset that Python gave in place of a path."""
    name, store, source = dataset_name(request.name), Store(request.data), pairs or request.source
    is_forced = source or request.replace
    is_subset = name in PUBLIC_DATASETS and PUBLIC_DATASETS[name].subset
    if request.classes and not (is_subset and source):
        raise ArgumentError("classes", "it chooses the classes of imagenet100, and goes with {other}.", "source")
    if request.size and name in PUBLIC_DATASETS:
        raise InputError(
            f"{PUBLIC_DATASETS[name].title} has a fixed size. To resize it, prepare it under another name."
        )
    if is_embedded(name):
        if source:
            raise InputError(f"'{name}' is an embedded dataset. Choose another name for your own.")
        return Prepared("embedded", store.info(name), store.folder(name))
    if store.is_ready(name) and not is_forced:
        return Prepared("before", store.load(name).info, store.folder(name), _summary(store, name))
    info = prepare(
        name,
        source or locate(name, store, offline=request.offline),
        store,
        reporter,
        classes=request.classes or None,
        size=request.size,
        replace=request.replace,
        if_missing=not is_forced,
    )
    return Prepared("now", info, store.folder(name), _summary(store, name))


def _summary(store: Store, name: str) -> list[str]:
    sheet = store.folder(name) / CONTACT_SHEET
    return [*store.description(name).summary, *([f"Contact sheet: {sheet}"] if sheet.is_file() else [])]
