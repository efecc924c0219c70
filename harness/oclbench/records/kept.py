"""What runs keep beside their records: final models, test features, and each version of a plug-in."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from oclbench.records.record import Record, input_states
from oclbench.specs.plugins import Plugin, read_plugin
from oclbench.support.advice import call
from oclbench.support.errors import InputError
from oclbench.support.files import replacing, write_json
from oclbench.support.formats import read_all
from oclbench.support.values import digest

PLUGIN_FORMAT = 1


class Features(NamedTuple):
    """The final network's features of some test images, and their labels."""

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
    """The features that a run kept. None if there are none, or they are damaged or of another attempt at the run."""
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


class ArchivedPlugin(BaseModel):
    """One version of a plug-in that has run: its source, and where its file was."""

    format: int = PLUGIN_FORMAT
    name: str
    digest: str = Field(pattern=r"^\w+$")
    is_installed: bool = False
    origin: str = ""  # the file, relative to the results folder
    used: float = Field(default_factory=time.time)
    is_stale: bool = False
    is_class: bool = False  # if so, `sources` is only to be read, and what ran is kept with the run's model
    sources: dict[str, str]

    def save(self, results: Path) -> None:
        """Writes it under a name that follows its content, so that folders merge by copying and by git."""
        values = self.model_dump(mode="json")
        write_json(results / "plugins" / f"{self.digest}-{digest(values)[:8]}.plugin", values)


def archive_plugins(used: Iterable[Plugin], results: Path) -> None:
    known = load_archive(results)
    for plugin in dict.fromkeys(used):
        origin = os.path.relpath(plugin.file.resolve(), results.resolve()) if plugin.file else ""
        archived = ArchivedPlugin(
            name=plugin.name,
            digest=plugin.digest,
            is_installed=plugin.is_installed,
            is_class=bool(plugin.pickled),
            origin=origin,
            sources=dict(plugin.sources),
        )
        before = known.get(plugin.digest)
        if before is None or before.model_copy(update={"used": archived.used}) != archived:
            archived.save(results)


def load_archive(results: Path) -> dict[str, ArchivedPlugin]:
    """Each version by digest. It is stale if its file now differs or, where that is gone, if a later one has run."""
    found = sorted(read_all(ArchivedPlugin, results.rglob("*.plugin"), PLUGIN_FORMAT)[0], key=lambda each: each.used)
    current = {(each.name, each.origin): each.digest for each in found}
    for name, origin in current:
        if (results / origin).is_file():
            current[name, origin] = ""  # if it no longer parses
            with suppress(InputError, OSError):
                current[name, origin] = read_plugin(results / origin).digest
    for each in found:
        each.is_stale |= current[each.name, each.origin] != each.digest
    return {each.digest: each for each in found}


def archive_problems(results: Path) -> list[str]:
    """Why some plug-ins cannot be checked for changes: their copy is damaged, or their file is gone."""
    gone = [each for each in load_archive(results).values() if each.origin and not (results / each.origin).is_file()]
    return read_all(ArchivedPlugin, results.rglob("*.plugin"), PLUGIN_FORMAT)[1] + [
        f"the test of whether {each.name} has changed: it cannot be checked, since there is no file at "
        f"{os.path.normpath(results / each.origin)}. Repeat `{call('run')}` with its present path."
        for each in gone
        if not each.is_stale
    ]


def stale_ids(records: Iterable[Record], results: Path) -> set[str]:
    """The ids of the records whose plug-in, or a file that it read, has changed since."""
    stale = {key for key, archived in load_archive(results).items() if archived.is_stale}
    changed = {key for key, state in input_states(results).items() if state == "changed"}
    return {
        record.id
        for record in records
        if stale.intersection(record.plugins.values())
        or any((record.setup, key) in changed for key in (*record.input_files.values(), *record.other_inputs.values()))
    }
