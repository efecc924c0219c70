"""What commit 7aada73 stored opens whole. That release wrote `stored/`."""

import json
import shutil
from pathlib import Path

import pytest

import oclbench


@pytest.fixture(autouse=True)
def stored(own_folder, no_gpu_estimate):
    shutil.copytree(Path(__file__).with_name("stored"), ".", dirs_exist_ok=True)


def test_its_runs_are_read_and_reported(bench):
    files = [json.loads(path.read_text()) for path in Path("results").rglob("*.json")]
    runs = oclbench.load_records().set_index("id")
    assert runs.accuracy.to_dict() == {each["id"]: each["accuracy"] for each in files}
    assert not runs.stale.any()
    status, printed = bench("report")
    assert (status, "left out" in printed) == (0, False), printed
    assert Path("bench-report/table-mine.tex").is_file()
    assert list(Path("bench-report").rglob("figure-1*.pdf"))


def test_the_stored_plugin_and_settings_file_reuse_their_runs(bench):
    line = "run --table mine.toml --plugin mine.py --settings tuned.toml --dry-run --json --executor slurm"
    plan = json.loads(bench(*line.split())[1])
    assert (len(plan["runs"]), plan["to_run"]) == (2, 0)


def test_a_checkpoint_from_the_middle_of_a_task_resumes(bench):
    line = "run --protocol demo --method er --dataset digits --buffer 50 --seeds 1 --set width=4"
    status, printed = bench(*line.split())
    assert (status, "resumes at" in printed) == (0, True), printed
    expected = json.loads(Path("unbroken.expected").read_text())
    (record,) = (json.loads(path.read_text()) for path in Path("results").rglob(f"*{expected['id']}*.json"))
    assert record["execution"]["resumes"] == 1
    # It was saved near the end, since another CPU's rounding grows with each step.
    losses = [[value for (value,) in each["traces"]["loss"]["values"]] for each in (record, expected)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-2)
    assert record["accuracy"][:-1] == expected["accuracy"][:-1]
