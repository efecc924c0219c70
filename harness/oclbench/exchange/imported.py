"""A record for a matrix that other code produced."""

import re

from oclbench.base.errors import InputError, loose
from oclbench.base.files import digest
from oclbench.base.records import Record
from oclbench.base.specs import DatasetInfo
from oclbench.data.catalogue import dataset_name


def imported_record(accuracy: list[list[float]], label: str, dataset: str, buffer: int, seed: int) -> Record:
    """Its id is unlike any of our runs', so it never stands in for one."""
    method, dataset = re.sub(r"[^\w+]+", "-", label.lower()).strip("-")[:64], dataset_name(dataset)
    if not method:
        raise InputError(f"'{label}' cannot name a method. Give --method a name with a letter or a digit.")
    setup = digest({"imported": loose(label), "dataset": dataset, "buffer": buffer, "tasks": len(accuracy)})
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
        settings={},
        options={},
        data=DatasetInfo(name=dataset, classes=0, size=0, train_images=0, test_images=0),
    )
