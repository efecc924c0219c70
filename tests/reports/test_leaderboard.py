"""The leaderboard and its shipped runs; and ranks, headings and metrics of one's own in any table."""

import json
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import pandas as pd
import pytest
from scipy import stats

import oclbench
from oclbench.planning.plan import make_plan
from oclbench.records.record import load_records
from oclbench.specs.selection import Selection
from support import STORE, saved_records

SHIPPED = Path(oclbench.__file__).parent / "shipped"
EXAMPLES = Path(__file__).parents[2] / "examples"
MINE = EXAMPLES / "balanced_replay.py"


def shipped(method):
    return sorted((each for each in saved_records(SHIPPED) if each["method"] == method), key=lambda each: each["seed"])


def to_run(bench, *arguments):
    status, output = bench("run", *arguments, "--dry-run", "--json")
    assert status == 0, output
    runs = json.JSONDecoder().raw_decode(output[output.index("{") :])[0]["runs"]
    return sorted((run["method"], run["seed"]) for run in runs if run["to_run"])


def test_the_shipped_runs_are_small_and_are_those_that_the_table_asks_for():
    records, problems = load_records(SHIPPED)
    assert not problems
    assert len(shipped("er")) == 3
    assert make_plan(Selection(tables=["leaderboard"]), STORE).shipped.keys() == records.keys()
    assert sum(path.stat().st_size for path in SHIPPED.rglob("*") if path.is_file()) < 3e6


def test_it_is_reported_in_an_empty_folder_without_torch():
    code = "import sys; from oclbench.cli.main import main; sys.exit(main() or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, "report", "--table", "leaderboard"], check=True)
    assert not Path("results").exists()
    assert Path("bench-report/cost-leaderboard-cifar100-m2000.pdf").exists()
    frame = pd.read_csv("bench-report/table-leaderboard.csv").query("n > 0")
    assert set(frame.origin) == {"shipped"}
    lines, er = frame.query("metric == 'acc'"), [fmean(each["accuracy"][-1]) for each in shipped("er")]
    assert lines["mean"].is_monotonic_decreasing
    assert lines["rank"].tolist() == list(range(1, len(lines) + 1))
    assert lines.query("method == 'er'")["mean"].item() == pytest.approx(fmean(er))
    for line in lines.query("method != 'er'").itertuples():
        test = stats.ttest_rel([fmean(each["accuracy"][-1]) for each in shipped(line.method)], er)
        assert (line.gain_low, line.gain_high) == pytest.approx(test.confidence_interval())


@pytest.mark.usefixtures("no_gpu_estimate")
def test_only_what_is_not_shipped_is_trained(bench, monkeypatch):
    monkeypatch.setattr("oclbench.api.sweep._preview", lambda _, schedule, notes: previewed(schedule))
    er, mine = [("er", seed) for seed in range(3)], [("er-la", seed) for seed in range(3)]
    board = ("--table", "leaderboard")
    assert to_run(bench, *board, "--plugin", MINE) == mine
    assert to_run(bench, *board, "--plugin", MINE, "--seeds", "2,3") == [("er", 3), ("er-la", 2), ("er-la", 3)]
    assert not set(er) & set(to_run(bench, *board))
    assert {method for method, _ in to_run(bench, *board, "--method", "er", "--with", "mkd")} == {"er+mkd"}
    for other in (["--rerun"], ["--set", "lr=0.1"], ["--keep-model"], ["--table", "survey-logs", "--seeds", "3"]):
        assert to_run(bench, *board, "--method", "er", *other) == er


def previewed(schedule):
    from oclbench.api.sweep import RunOutcome

    return RunOutcome("previewed", schedule)


def test_a_row_that_is_named_alone_gets_its_gain_over_the_shipped_baseline(bench):
    status, output = bench("run", "--table", "leaderboard", "--method", "er-ace")
    gain = fmean(fmean(each["accuracy"][-1]) for each in shipped("er-ace")) - fmean(
        fmean(each["accuracy"][-1]) for each in shipped("er")
    )
    assert (status, "no result" in output) == (0, False)
    assert f"{abs(gain):.2f} [" in output


def test_a_run_of_ones_own_replaces_a_shipped_one_and_no_other_table_shows_those(bench):
    status, output = bench("run", "--table", "leaderboard", "--method", "er")
    assert status == 0, output
    assert "shipped" in output
    assert not saved_records()
    assert list(oclbench.report(out=None).tables) == ["leaderboard"]
    assert set(oclbench.status().state) == {"done"}

    Path("results/0.json").write_text(json.dumps(shipped("er")[0] | {"status": "failed", "error": "out of memory"}))
    assert set(oclbench.status().state) == {"done"}  # as `run` and `report` see it
    assert oclbench.report(out=None).tables["leaderboard"].query("method == 'er'").n.tolist() == [3] * 4
    Path("results/0.json").unlink()

    for record in shipped("er"):
        record["accuracy"][-1] = [50.0] * 20
        Path(f"results/{record['seed']}.json").write_text(json.dumps(record))
    line = oclbench.report(out=None).tables["leaderboard"].query("method == 'er' and metric == 'acc'")
    assert (line["mean"].item(), line.origin.item()) == (50, "run")


TABLE = """
title = "Mine"
protocol = "demo"
seeds = 1
metrics = ["acc", "overconfidence", "flops", "min_acc"]
rank = "acc"
baseline = "sgd"
set = { evaluate_every = 5, width = 4 }
headings = { acc = "Top-1 & more", Method = "Approach", micro = "Few digits", Typo = "Unused" }
rows = [{ method = "sgd" }, { method = "er" }, { method = "er+ncm" }]
columns = [{ dataset = "micro", buffers = [2, 20] }]
"""


def test_a_table_with_a_metric_of_ones_own_ranks_and_headings(bench):
    Path("mine.toml").write_text(TABLE)
    status, output = bench("run", "--table", "mine.toml")
    assert (status, "Your own needs --plugin" in output) == (2, True)
    status, output = bench("run", "--table", "mine.toml", "--plugin", EXAMPLES / "calibration.py", "--jobs", 1)
    assert status == 0, output
    status, output = bench("report")
    assert "renames 'Typo'" in output
    assert "renames 'acc'" not in output
    assert Path("bench-report/anytime-mine-micro-m20.pdf").exists()
    text = Path("bench-report/table-mine.tex").read_text()
    assert all(each in text for each in (r"Top-1 \& more", "Approach", "Few digits", "Mean rank"))
    assert "Overconfidence ↓" in Path("bench-report/table-mine.md").read_text()

    records, frame = oclbench.load_records(), pd.read_csv("bench-report/table-mine.csv")
    by_hand = records.pivot(index="buffer", columns="method", values="acc")
    ranks = dict(zip(by_hand, stats.rankdata(-by_hand, axis=1).mean(0), strict=True))
    assert dict(zip(frame.method, frame["rank"], strict=True)) == ranks
    assert set(frame.query("method != 'sgd'").baseline) == {"SGD"}
    assert sorted(frame.query("metric == 'overconfidence'")["mean"]) == pytest.approx(sorted(records.overconfidence))
    assert min(records.anytime[0]) == 5
    assert records.min_acc.notna().all()


@pytest.mark.parametrize("setting", ["er.first_tasks=1", "er.validation=0.2"])
def test_rows_that_would_be_scored_on_different_images_are_refused(bench, setting):
    status, output = bench("run", "--table", "demo", "--set", setting)
    assert (status, "scored on different images" in " ".join(output.split())) == (2, True)


def test_a_slip_in_a_metric_is_found_before_any_training(bench):
    Path("mine.py").write_text((EXAMPLES / "calibration.py").read_text().replace("model.predict", "model.guess"))
    status, output = bench("run", "--table", "demo", "--plugin", "mine.py", "--set", "measure=overconfidence")
    assert (status, "guess" in output, saved_records()) == (2, True, [])


def test_tuning_on_the_first_tasks_gives_values_for_the_whole_stream(bench):
    cell = ("--protocol", "demo", "--method", "er", "--dataset", "digits", "--buffer", 20, "--jobs", 1)
    status, output = bench("tune", *cell, "--trials", 2, "--first-tasks", 2, "--set", "width=4", "measure=flops")
    assert status == 0, output
    assert {(len(each["accuracy"]), each["cost"]["flops"]) for each in saved_records("results/tuning")} == {(2, None)}
    (run,) = oclbench.run("er", "digits", 20, protocol="demo", tuned="tuned.toml", seeds=1, dry_run=True).itertuples()
    assert run.first_tasks == 0
