"""A record for a matrix that other code produced, and the one identity of its name."""

import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

from oclbench.data.catalogue import dataset_name
from oclbench.records.record import Record
from oclbench.specs.runs import DatasetInfo
from oclbench.support.errors import InputError
from oclbench.support.hashes import digest
from oclbench.support.spelling import spelling_key

# How the field splits the public datasets. A log that just ends after as many tasks is taken to be whole.
USUAL_TASKS = {"cifar10": (5,), "cifar100": (10,), "tinyimagenet": (20, 100), "imagenet100": (10,)}


def _identity(label: str) -> str:
    return spelling_key(unicodedata.normalize("NFC", label))


def _names(label: str, earlier: Collection[Record]) -> tuple[str, str]:
    """The label and `method`. A name keeps those that it was first given, and shares `method` with no other name."""
    method = re.sub(r"[^\w+]+", "-", label.lower()).strip("-")[:64]
    if not method:
        raise InputError(f"'{label}' cannot name a method. Give --method a name with a letter or a digit.")
    if namesakes := [each for each in earlier if _identity(each.label) == _identity(label)]:
        # The id depends on the spelling key, so one that has it comes first.
        kept = min(namesakes, key=lambda each: (spelling_key(each.label) != spelling_key(label), each.method))
        return kept.label, kept.method
    is_taken = any(spelling_key(each.method) == spelling_key(method) for each in earlier)
    return label, f"{method}-{digest(_identity(label))[:6]}" if is_taken else method


def imported_record(
    accuracy: list[list[float]],
    label: str,
    dataset: str,
    buffer: int,
    seed: int,
    earlier: Collection[Record] = (),
    *,
    task_aware: bool = False,
    task_sizes: Collection[int] = (),
) -> Record:
    """`earlier` has the folder's imported records. Its id is unlike any of our runs', so it never stands in for one."""
    (label, method), dataset = _names(label, earlier), dataset_name(dataset)
    setup = digest({"imported": spelling_key(label), "dataset": dataset, "buffer": buffer, "tasks": len(accuracy)})
    return Record(
        id=digest({"setup": setup, "seed": seed}),
        status="done",
        method=method,
        dataset=dataset,
        buffer=buffer,
        seed=seed,
        accuracy=accuracy,
        setup=setup,
        revisions={},
        imported=True,
        label=label,
        task_aware=task_aware,
        settings={"task_sizes": list(task_sizes)} if task_sizes else {},
        options={},
        data=DatasetInfo(name=dataset, classes=0, size=0, train_images=0, test_images=0),
    )


def save_alone(record: Record, results: Path) -> None:
    """In place of any copy that was filed under another spelling of its name."""
    path = record.save(results)
    for copy in path.parent.parent.glob(f"*/*-{record.id}.*json") if path else ():
        if path and not copy.samefile(path):
            copy.unlink()
