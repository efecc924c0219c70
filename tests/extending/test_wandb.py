"""What wandb is told of a run's identity and its end."""

from pathlib import Path
from unittest.mock import MagicMock

import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

from oclbench.training.loggers import Logger
from support import run_of


@pytest.fixture
def init(monkeypatch):
    monkeypatch.setattr(wandb, "init", MagicMock())
    return wandb.init


def test_only_the_parts_of_one_attempt_share_a_wandb_run(init):
    for seed, first_step, attempt in [(0, 0, "aa"), (0, 7, "aa"), (0, 0, "bb"), (1, 0, "aa")]:
        Logger("wandb", run_of(dataset="micro", seed=seed), Path(), first_step, pytest.fail, attempt=attempt).close()
    first, resumed, rerun, other = (call.kwargs["id"] for call in init.call_args_list)
    assert first == resumed
    assert (len({first, rerun, other})) == 3
    assert {call.kwargs["resume"] for call in init.call_args_list} == {"allow"}


def test_wandb_gets_time_limits_and_a_missed_one_costs_a_note(init, monkeypatch):
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "200")
    init.return_value.finish.side_effect = TimeoutError
    notes = []
    Logger("wandb", run_of(dataset="micro"), Path(), 0, notes.append, attempt="aa").close()
    settings = init.call_args.kwargs["settings"]
    assert (settings.init_timeout, settings.finish_timeout, settings.finish_timeout_raises) == (200, 30, True)
    assert ["wandb sync" in note for note in notes] == [True]


def test_a_wandb_run_that_breaks_is_not_left_open_for_the_next(init):
    init.return_value.log.side_effect = OSError("broken pipe")
    run, notes = run_of(dataset="micro"), []
    watcher = Logger("wandb", run, Path(), 0, notes.append, attempt="aa")
    run.train()
    watcher.close()
    assert (notes, init.return_value.finish.call_count) == (["goes on without wandb (broken pipe)"], 1)


def logged(path):
    """A short offline log: seven bytes of header, then records, each after a checksum, a length and a type."""
    rest = path.read_bytes()[7:]
    while rest:
        end = 7 + int.from_bytes(rest[4:6], "little")
        yield Record.FromString(rest[7:end])
        rest = rest[end:]


def test_the_real_wandb_stores_the_id_and_the_exit_code(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    run = run_of(dataset="micro")
    for attempt, failed in [("aa", False), ("bb", True)]:
        Logger("wandb", run, Path.cwd(), 0, pytest.fail, attempt=attempt).close(failed=failed)
    wandb.teardown()
    codes = {
        path.stem: [record.exit.exit_code for record in logged(path) if record.HasField("exit")]
        for path in Path("wandb").glob("offline-run-*/*.wandb")
    }
    assert codes == {f"run-{run.spec.id}-aa": [0], f"run-{run.spec.id}-bb": [1]}
