import shutil
import tomllib
from functools import partial
from pathlib import Path

import numpy as np
import optuna
import pytest

from oclbench.planning.cells import choose_cells
from oclbench.records.record import Record
from oclbench.specs.plugins import read_plugin
from oclbench.specs.selection import Selection
from oclbench.specs.tables import Row, Scenario
from oclbench.specs.tuned import Tuned, TunedSettings
from oclbench.support.errors import InputError
from oclbench.training.registry import BUILT_IN
from oclbench.training.stream import Stream
from oclbench.tuning.search import Scoring, Search
from support import STORE, saved_records, spec_of

CELLS = [
    "--protocol",
    "demo",
    "--method",
    "er",
    "der",
    "--dataset",
    "own",
    "--buffer",
    20,
    "--set",
    "tasks=2",
    "--jobs",
    1,
]


PLUGIN = """
import torch
from oclbench import Method, Need, Options, option
from oclbench_methods.sgd import SGD

class OwnRate(SGD):
    name = "own-rate"
    def setup(self):
        self.optimiser = torch.optim.SGD(self.network.parameters(), lr=0.01)
    def step(self, batch):
        return super().step(batch) + torch.rand(())

class Late(SGD):
    name = "late"
    steps = 0
    def step(self, batch):
        self.steps += 1
        return super().step(batch) if self.steps > 100 else self.cross_entropy(batch)

class SwitchOptions(Options):
    learns: bool = option(False, "", tune=[False, True])

class Switch(SGD):
    name = "switch"
    options: SwitchOptions
    def step(self, batch):
        return super().step(batch) if self.options.learns else self.cross_entropy(batch)
"""


def search_of(method, ranges=None, registry=BUILT_IN, **overrides):
    cell = {"protocol": "demo", "datasets": ["digits"], "buffers": [50]}
    request = Selection(**cell, methods=[method], overrides=overrides, plugins=registry.plugins)
    return Search(*choose_cells(request, STORE)[1][0], Scoring(0.1), 1, ranges or {})


def explore(search, score, rounds=6):
    for _ in range(rounds):
        runs = [run for entry in search.ask(4) for run in entry.runs]
        search.tell(
            {
                run.id: Record.of(run, "done", class_order=[[0]], accuracy=[[score(run.setup.settings.lr)]])
                for run in runs
            }
        )
    return search


def test_tuning_needs_no_test_set_resumes_and_feeds_a_marked_row(bench):
    micro = STORE.load("micro")
    np.savez(
        "own.npz",
        x_train=micro.train.images,
        y_train=micro.train.labels,
        x_test=micro.test.images,
        y_test=micro.test.labels,
    )
    assert bench("data", "prepare", "own", "--from", "own.npz")[0] == 0
    shutil.copytree("data", "whole")
    for name in ("test_images.npy", "test_labels.npy"):
        (STORE.folder("own") / name).unlink()
    assert bench("run", *CELLS)[0] == 2

    assert bench("tune", *CELLS, "--trials", 2)[0] == 0
    status, printed = bench("tune", *CELLS, "--trials", 5)
    assert status == 0
    assert "Trials 1 to 4 of 5: 4 to run" in printed
    trials = saved_records()
    assert sorted(record["method"] for record in trials) == ["der"] * 5 + ["er"] * 5
    assert {(record["seed"], sum(record["class_total"])) for record in trials} == {(1_000_000, 20)}
    for found in tomllib.loads(Path("tuned.toml").read_text())["tuned"]:
        scores = {
            record["settings"]["lr"]: np.mean(record["accuracy"][-1])
            for record in trials
            if record["method"] == found["method"]
        }
        assert scores[found["set"]["lr"]] == max(scores.values()) == found["validation_acc"]

    run = ["run", *CELLS, "--data", "whole", "--settings", "tuned.toml"]
    status, printed = bench(*run, "--seeds", "1000000,")
    assert status == 2
    assert "used in tuning" in printed
    assert bench(*run, "--seeds", 1)[0] == bench("report", "--tables-only")[0] == 0
    (table,) = Path("bench-report").glob("table-*.md")
    assert all(text in table.read_text() for text in ("| ER (tuned) |", "| DER (tuned) |", "5 trials on own, M=20"))
    assert "| ER |" not in table.read_text()
    assert {sum(record["class_total"]) for record in saved_records() if record["seed"] == 0} == {80}


def test_held_out_images_are_never_streamed_and_are_the_same_for_all():
    spec = spec_of(validation=0.2)
    dataset = STORE.load_for(spec.setup)
    streamed = [
        sorted(np.concatenate([rows for batches in Stream(each, dataset.train.labels).phases for rows in batches]))
        for each in (spec, spec_of("der", seed=7, validation=0.2))
    ]
    assert streamed[0] == streamed[1]
    rest = np.delete(dataset.train.images, streamed[0], axis=0)
    assert np.array_equal(rest, dataset.test.images)
    np.testing.assert_allclose(np.bincount(dataset.test.labels), 0.2 * np.bincount(dataset.train.labels), atol=0.5)


def test_the_search_starts_from_the_protocol_and_finds_a_known_peak():
    search = explore(search_of("er"), lambda lr: 90 - 10 * np.log10(lr / 0.01) ** 2)
    assert search.scores[0][1] == {"lr": 0.03}
    assert search.winner().set["lr"] == pytest.approx(0.01, rel=0.25)
    assert search.warnings() == []


def test_the_trials_of_a_round_keep_apart_whatever_optunas_default(monkeypatch):
    usual = explore(search_of("er"), lambda lr: 100 * lr, rounds=3).scores
    monkeypatch.setattr(optuna.samplers, "TPESampler", partial(optuna.samplers.TPESampler, constant_liar=False))
    assert explore(search_of("er"), lambda lr: 100 * lr, rounds=3).scores == usual


def test_a_winner_at_an_edge_is_warned_of():
    (warning,) = explore(search_of("er"), lambda lr: 100 * lr).warnings()
    assert "upper edge of its range, 0.003 to 0.3" in warning


@pytest.mark.parametrize("method", BUILT_IN.methods)
def test_declared_ranges_are_allowed_values(method):
    search = search_of(method)
    assert ("lr" not in search.space) == (method in ("la-maml", "ncm", "randumb", "ranpac", "slda"))
    for key, span in search.space.items():
        for value in span.extremes:
            setup = spec_of(method, **{key: value}).setup
            assert (setup.settings.model_dump() | setup.options.model_dump())[key] == value


def test_a_range_from_the_command_line_replaces_the_declared_one(bench):
    cell = ["--protocol", "demo", "--method", "er", "der", "--dataset", "micro", "--buffer", 20]
    status, printed = bench("tune", *cell, "--dry-run", "--range", "lr=[0.002,0.004]", "der.alpha=[0.25,0.75]")
    assert status == 0
    assert (printed.count("lr 0.002 to 0.004"), printed.count("alpha 0.25 to 0.75")) == (2, 1), printed


def test_an_untuned_cell_takes_the_nearest_buffer_of_its_dataset():
    common = {"method": "er", "protocol": "demo", "trials": 1, "seeds": [0], "validation_acc": 50, "set": {}}
    cells = [("digits", 50), ("digits", 1000), ("micro", 800)]
    tuned = TunedSettings(tuned=[Tuned(dataset=dataset, buffer=buffer, **common) for dataset, buffer in cells])
    nearest = [tuned.nearest(Row(method="er"), "demo", Scenario("digits", buffer, "")) for buffer in (60, 800)]
    assert [(each.dataset, each.buffer) for each in nearest] == cells[:2]
    assert tuned.nearest(Row(method="der"), "demo", Scenario("digits", 50, "")) is None


def test_ranges_can_be_given_and_fixed_settings_are_left_alone():
    assert list(search_of("der++", {"replay_batch": [8, 64]}, alpha=0.1).space) == ["lr", "beta", "replay_batch"]
    for ranges, message in (({"lr": [1, 0.1]}, "two rising numbers"), ({"lr": [-1, 1]}, "greater than 0")):
        with pytest.raises(InputError, match=message):
            search_of("er", ranges)


def test_a_setting_at_the_protocols_value_is_fixed_too():
    assert list(search_of("der++", lr=0.03).space) == ["alpha", "beta"]


def test_a_plug_ins_rate_is_searched_only_if_it_can_matter():
    Path("mine.py").write_text(PLUGIN)
    registry = BUILT_IN.with_plugin(read_plugin(Path("mine.py")))
    spaces = [list(search_of(name, registry=registry).space) for name in ("own-rate", "late", "switch")]
    assert spaces == [[], ["lr"], ["lr", "learns"]]
    assert list(search_of("own-rate", {"own-rate.lr": [0.1, 1]}, registry).space) == ["lr"]


def test_a_method_with_nothing_to_search_is_left_out(bench):
    line = "tune --protocol demo --dataset micro --buffer 20 --dry-run --method ncm"
    for others, expected in (([], 2), (["er"], 0)):
        status, printed = bench(*line.split(), *others)
        assert (status, "Nothing to search for NCM micro M=20: it ignores lr" in printed) == (expected, True)
    assert "Tuning 1 cell" in printed


@pytest.mark.parametrize(
    ("ranges", "fixed", "distinct"),
    [
        ({"passes": ["joint", "separate"]}, {"lr": 0.05}, 2),
        ({"replay_batch": [1, 14]}, {"lr": 0.05}, 14),
        ({"replay_batch": [1, 30]}, {"lr": 0.05}, 24),
        ({"lr": [0.1, 0.102]}, {}, 3),  # values have three digits
    ],
)
def test_no_trial_is_repeated_and_the_budget_counts_those_run(ranges, fixed, distinct):
    search = explore(search_of("er", ranges, **fixed), lambda lr: 50)
    assert len({repr(values) for _, values in search.scores}) == len(search.scores) == distinct
    assert search.winner().trials == distinct


def test_no_wider_range_is_advised_beyond_an_options_bound():
    def warnings(low):
        search = search_of("gem", {"margin": [low, 1]}, lr=0.03)
        for _ in range(6):
            runs = [run for entry in search.ask(4) for run in entry.runs]
            scores = {run: [[100 - 100 * run.setup.options.margin]] for run in runs}
            search.tell({run.id: Record.of(run, "done", class_order=[[0]], accuracy=scores[run]) for run in runs})
        assert search.winner().set["margin"] < 0.1
        return search.warnings()

    assert (len(warnings(0)), len(warnings(0.001))) == (0, 1)


def test_an_entry_that_another_search_saves_meanwhile_is_kept(bench, monkeypatch):
    winner = Search.winner

    def after_another(search):
        if not Path("tuned.toml").exists():
            TunedSettings(tuned=[winner(search).model_copy(update={"method": "sgd"})]).save(Path("tuned.toml"))
        return winner(search)

    tell = Search.tell
    monkeypatch.setattr(Search, "tell", lambda search, records: (tell(search, records), after_another(search)))
    line = "tune --protocol demo --dataset micro --buffer 20 --method er --trials 1 --jobs 1"
    assert bench(*line.split())[0] == 0
    assert [each["method"] for each in tomllib.loads(Path("tuned.toml").read_text())["tuned"]] == ["sgd", "er"]
