"""What a reader must know about a table's data is stored with its runs, and reaches the caption."""

import json
from pathlib import Path

import numpy as np
import pytest

import oclbench
from fakes import RESULTS, finish, planned
from oclbench.records.record import load_records
from support import STORE, noise

NEWER_KEYS = ("has_own_classes", "is_enlarged", "overlap")


def caption(bench, dataset, overrides, **record):
    for run in planned(
        protocol="demo", methods=["sgd"], datasets=[dataset], buffers=[0], seeds=[0], overrides=overrides
    ):
        finish(run, **record)
    assert bench("report", "--tables-only")[0] == 0
    (table,) = Path("bench-report").glob("table-*.md")
    return table.read_text()


def without_newer_keys(path, part, **changes):
    stored = json.loads(path.read_text())
    stored[part] = {key: value for key, value in stored[part].items() if key not in NEWER_KEYS}
    path.write_text(json.dumps(stored | changes))


@pytest.mark.parametrize("is_older", [False, True])
def test_overlapping_splits(bench, is_older):
    pairs = list(zip(noise(12), np.arange(12) % 2, strict=True))
    oclbench.prepare("mine", {"train": pairs[:10], "test": pairs[7:]})
    if is_older:
        summary = ["Warning: the splits overlap. 3 of 5 test images are also training images."]
        without_newer_keys(STORE.folder("mine") / "dataset.json", "info", summary=summary)
    assert "3 of 5 test images are also training images" in caption(bench, "mine", {"tasks": 2})


@pytest.mark.parametrize(
    ("tasks", "images", "is_uneven"), [("8,2", [70, 70], True), (2, [70, 20], True), (2, [70, 72], False)]
)
def test_uneven_tasks(bench, tasks, images, is_uneven):
    assert ("mean over tasks" in caption(bench, "digits", {"tasks": tasks}, class_total=images)) == is_uneven


@pytest.mark.parametrize(
    ("note", "flags"),
    [
        ("the user's own 100 classes", (True, False)),
        ("the first 100 sorted classes; most images were enlarged to 224 pixels", (False, True)),
    ],
)
def test_an_older_record_gets_its_flags_from_its_note(note, flags):
    finish(planned("demo", methods=["er"], seeds=[0])[0])
    (path,) = RESULTS.rglob("*.json")
    path.write_text(
        path.read_text().replace('"note": ""', f'"note": "{note}"').replace('"note":""', f'"note":"{note}"')
    )
    without_newer_keys(path, "data")
    (record,) = load_records(RESULTS)[0].values()
    assert (record.data.has_own_classes, record.data.is_enlarged) == flags
