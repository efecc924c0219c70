"""What a run keeps beside its record when asked: its final model, and the features of some test images."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from oclbench.records.record import Record
from oclbench.support.files import replacing


class Features(NamedTuple):
    values: NDArray[np.float16]  # a row for each image
    labels: NDArray[np.int64]


def model_path(results: Path, run_id: str) -> Path:
    return results / "models" / f"{run_id}.pt"


def features_path(results: Path, run_id: str) -> Path:
    return results / "models" / f"{run_id}.npz"


def save_features(features: Features, results: Path, record: Record) -> None:
    with replacing(features_path(results, record.id)) as file:
        np.savez_compressed(file, values=features.values, labels=features.labels, outcome=record.outcome)


def load_features(results: Path, record: Record) -> Features | None:
    """None if the run kept none, or they are damaged, or they are of another attempt at the run."""
    for path in results.rglob(f"{record.id}.npz"):
        with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(path) as arrays:
            if arrays.get("outcome", record.outcome) == record.outcome:
                return Features(arrays["values"], arrays["labels"])
    return None


def kept_models(results: Path, records: Iterable[Record]) -> dict[str, Path]:
    """By run id, the models that belong to these records. The features beside each say which record that is."""
    by_id, found = {record.id: record for record in records}, {}
    for path in results.rglob("models/*.pt"):
        record = by_id.get(path.stem)
        if record and (not path.with_suffix(".npz").exists() or load_features(path.parent, record)):
            found[record.id] = path
    return found
