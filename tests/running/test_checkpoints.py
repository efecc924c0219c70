"""Checkpoints within one process. `test_interruptions.py` sends real signals."""

import errno
import io
import itertools
from pathlib import Path

import pytest
import torch

from oclbench.execution.job import Job, JobConfig
from oclbench.execution.slots import Slot
from oclbench.execution.workspace import Workspace
from oclbench.training.registry import BUILT_IN
from support import STORE, flat, outcomes, run_of, saved_records, spec_of, suited

SMALL = {"width": 4, "batch_size": 1, "replay_batch": 3, "augmentation": "full", "optimiser": "sgd"}


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize(
    ("name", "options"), [*((name, {}) for name in BUILT_IN.methods), ("pocl", {"reading": "released"})]
)
def test_a_run_restarted_again_and_again_ends_with_the_same_record_and_weights(name, options):
    def new_run():
        run = run_of(name, "micro", 8, **suited(name, **SMALL), **options)
        run.learner.stream.phases = [batches[:9] for batches in run.learner.stream.phases]
        return run

    unbroken, state = new_run(), None
    expected = unbroken.train()
    for pause in (4, 5, 1, 7, None):  # mid-task, on a task's last step, after its evaluation, and mid-task again
        run = new_run()
        steps = run.steps(state)
        for _ in itertools.islice(steps, pause):
            pass
        state = through_a_file(run.state())
        steps.close()
    noisy = {"cost": {"train_seconds", "evaluation_seconds", "peak_memory_bytes"}}
    assert run.record().model_dump(exclude=noisy) == expected.model_dump(exclude=noisy)
    assert torch.equal(*(flat(each.learner.method.network.state_dict().values()) for each in (run, unbroken)))


def job(results="results", stop=False, **site):
    """With `stop`, it checkpoints after its first step."""
    scratch = Path(f"scratch-{results}-{stop}")
    scratch.mkdir(exist_ok=True)
    made = Job(
        spec_of("der++", "micro", optimiser="adam", lr=0.01),
        JobConfig(STORE, Workspace(Path(results)), **site),
        Slot(None, 1),
        0,
        scratch,
    )
    if stop:
        made.ask_to_stop()
    return made


@pytest.mark.parametrize("damage", [None, "cut", "flipped", "empty"])
def test_a_damaged_checkpoint_costs_progress_and_a_message(damage):
    job("unbroken")()
    assert job(stop=True)() == (None, [])
    (path,) = Path("results/checkpoints").iterdir()
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 400] = b"\x55" * 400
    path.write_bytes(
        {None: path.read_bytes(), "cut": path.read_bytes()[:-50], "flipped": content, "empty": b""}[damage]
    )
    _, (note,) = job()()
    assert ("starts over" if damage else "resumes at 5%") in note
    assert outcomes() == outcomes("unbroken")
    assert saved_records()[0]["execution"]["resumes"] == (0 if damage else 1)
    assert not list(Path("results/checkpoints").iterdir())


def test_a_full_disk_costs_checkpoints_and_not_the_run(monkeypatch):
    def fill_the_disk(_, file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(torch, "save", fill_the_disk)
    record, notes = job(checkpoint_every=0)()
    assert record.status == "done"
    assert "No space left" in notes[0]
    assert not list(Path("results/checkpoints").iterdir())


def test_the_final_state_is_kept_only_if_asked_for():
    job(keep_checkpoints=True)()
    (path,) = Path("results/checkpoints").iterdir()
    assert torch.load(path, weights_only=True)["cost"]["steps"] == saved_records()[0]["cost"]["steps"]


def test_a_checkpoint_does_not_grow_with_the_dataset():
    def size(dataset):
        run = run_of("er", dataset, 20, tasks=2, width=4)
        list(itertools.islice(run.steps(), 4))
        torch.save(run.state()["learner"], file := io.BytesIO())
        return file.tell()

    six_more_classes = 6 * (8 * 16 + 1) * 4
    assert size("digits") - size("micro") <= six_more_classes + 256  # seven times the images


def test_a_run_planned_with_another_revision_is_refused(monkeypatch):
    planned = job()
    assert planned.spec.id
    monkeypatch.setattr("oclbench.specs.runs.CORE_REVISION", 99)
    assert "another revision" in planned()[0].error


def test_a_checkpoint_from_before_a_method_gained_state_is_not_half_restored(monkeypatch):
    job(stop=True)()
    monkeypatch.setattr("oclbench_methods.derpp.DERpp.setup", lambda self: setattr(self, "count", 0))
    record, notes = job()()
    assert record.status == "done"
    assert record.execution.resumes == 0
    assert "self.count" in notes[-1]


def test_a_damaged_checkpoint_falls_back_to_the_one_before():
    job("unbroken")()
    for _ in range(3):
        job(stop=True)()
    (newest,) = Path("results/checkpoints").glob("*.pt")
    newest.write_bytes(newest.read_bytes()[:1000])
    record, notes = job()()
    assert "goes back to the one before" in notes[0]
    assert record.execution.resumes == 2
    assert outcomes() == outcomes("unbroken")
    assert not list(Path("results/checkpoints").iterdir())
