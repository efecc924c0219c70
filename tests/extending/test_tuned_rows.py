"""What `bench run --settings` does with an entry: its conditions, its variants, and its rows in a report."""

from pathlib import Path

import pandas as pd
import pytest

from fakes import RESULTS, finish
from oclbench.planning.cells import choose_cells
from oclbench.planning.plan import make_plan
from oclbench.records.manifests import save_manifests
from oclbench.records.record import Record
from oclbench.specs.selection import Selection
from oclbench.specs.tuned import Tuned, TunedSettings, load_tuned
from oclbench.support.errors import InputError
from oclbench.tuning.search import Campaign, Scoring
from oclbench_reports.report import write_report
from support import STORE

ER, DER = '{ method = "er" }', '{ method = "der++" }'
ABLATION = '{ method = "der++", label = "Ablated", set = { alpha = 0 }, baseline = "DER++" }'


def table(rows=ER, more="", column="", dataset="micro", protocol="demo", name="t.toml"):
    head = f'title = "T"\nprotocol = "{protocol}"\nseeds = 1\nmetrics = ["acc"]\n{more}\nrows = [{rows}]\n'
    Path(name).write_text(f'{head}columns = [{{ dataset = "{dataset}", buffers = [20], set = {{ {column} }} }}]')
    return name


def tune(*files, earlier=None, ranges=None, **request):
    """Four made-up trials a cell, of which the second wins. Returns the file as it is read back, and the searches."""
    earlier = earlier or TunedSettings()
    campaign = Campaign(
        choose_cells(Selection(tables=list(files), **request), STORE)[1], Scoring(0.1), 1, ranges or {}, earlier
    )
    for search in (search for stage in campaign.stages() for search in stage):
        runs = zip((entry.runs[0] for entry in search.ask(4)), (10, 90, 20, 30), strict=True)
        search.tell({run.id: Record.of(run, "done", class_order=[[0]], accuracy=[[score]]) for run, score in runs})
    earlier.updated([search.winner() for search in campaign.searches]).save(Path("tuned.toml"))
    return load_tuned(Path("tuned.toml")), campaign.searches


def older(method="der++", dataset="micro", protocol="demo", row=None, **values):
    """An entry that does not state its conditions."""
    cell = {"method": method, "protocol": protocol, "dataset": dataset, "buffer": 20, "row": row or {}}
    return Tuned(**cell, trials=4, seeds=[10**6], validation_acc=90, set=values or {"lr": 0.155})


def plan_of(file, tuned, **request):
    tuned = TunedSettings(tuned=tuned) if isinstance(tuned, list) else tuned
    return make_plan(Selection(tables=[file], tuned=tuned, **request), STORE)


def values(plan, key):
    return {entry.label: (dict(entry.setup.settings) | dict(entry.setup.options)).get(key) for entry in plan.entries}


def report(plan, figures=False):
    save_manifests(plan.manifests, RESULTS)
    for run in plan.runs:
        finish(run)
    name = plan.tables[0].name
    (sheet,) = write_report(RESULTS, Path("out"), [name], margin=2, figures=figures).sheets
    return pd.read_csv(f"out/table-{name}.csv").set_index("row"), sheet.notes


@pytest.mark.parametrize(
    ("where", "overrides", "key", "value"),
    [
        ({}, {"optimiser": "adam"}, "optimiser", "adam"),
        ({}, {"precision": "bf16"}, "precision", "bf16"),
        ({"more": "set = { width = 4 }"}, {}, "width", 4),
        ({"column": "batch_size = 5"}, {}, "batch_size", 5),
    ],
)
def test_a_row_runs_under_the_conditions_of_its_entry(where, overrides, key, value):
    tuned, _ = tune(table(**where), overrides=overrides)
    assert values(plan_of(table(**where), tuned, overrides=overrides), key) == {"ER (tuned)": value}
    plan = plan_of(table(), tuned)
    assert values(plan, key) == {"ER (tuned)": value}
    assert f"tuned and run with {key}={value}" in report(plan)[1]


@pytest.mark.parametrize(
    ("where", "overrides", "message"),
    [
        ({}, {"optimiser": "adam"}, "tuned with optimiser=sgd, but --set gives optimiser=adam"),
        ({}, {"width": 16}, "tuned with width=4, but --set gives width=16"),
        ({}, {"precision": "bf16"}, "tuned with the protocol's precision"),
        ({"more": "set = { batch_size = 5 }"}, {}, "but the table gives batch_size=5"),
        ({"column": 'optimiser = "adam"', "dataset": "digits"}, {}, "tuned with optimiser=sgd"),
    ],
)
def test_other_conditions_are_refused(where, overrides, message):
    tuned, _ = tune(table(), overrides={"width": 4})
    with pytest.raises(InputError, match=message):
        plan_of(table(**where), tuned, overrides=overrides)


def test_what_contradicts_nothing_is_taken():
    tuned, _ = tune(table())
    plan = plan_of(table(), tuned, overrides={"batch_size": 10, "evaluate_every": 5, "lr": 0.03})
    assert values(plan, "lr") == {"ER (tuned)": 0.03} != values(plan_of(table(), tuned), "lr")
    tuned, _ = tune(table(column="batch_size = 5"))
    assert values(plan_of(table(dataset="digits", more="set = { tasks = 2 }"), tuned), "batch_size") == {
        "ER (tuned)": 10
    }


def test_two_tables_cannot_share_an_entry_under_other_conditions():
    assert len(tune(table(), table(name="u.toml"))[0].tuned) == 1
    with pytest.raises(InputError, match="its own --out"):
        tune(table(), table(name="u.toml", more="set = { width = 4 }"))


def test_smoke_values_reach_only_smoke_runs():
    real, _ = tune(table(), ranges={"lr": [0.5, 1]})
    both, _ = tune(table(), smoke=True, earlier=real)
    rates = [values(plan_of(table(), both, smoke=smoke), "lr")["ER (tuned)"] for smoke in (False, True)]
    assert rates == [entry.set["lr"] for entry in both.tuned]
    with pytest.raises(InputError, match="comes from a smoke run"):
        plan_of(table(), both.tuned[1:])
    with pytest.raises(InputError, match="comes from a smoke run"):
        plan_of(table(dataset="cifar10", protocol="fairocl"), [older("er", protocol="fairocl")])


def test_variants_take_their_hosts_values_and_keep_their_gain():
    sweep = '{ method = "der++", sweep = { beta = [1, 2] }, baseline = "DER++" }'
    control = '{ method = "der++", with = "mkd" }, { method = "der++", equal_compute = "DER++ + MKD" }'
    tuned, _ = tune(table(DER))
    plan = plan_of(table(f"{DER}, {ABLATION}, {sweep}, {control}"), tuned)
    assert list(values(plan, "lr").values()) == [tuned.tuned[0].set["lr"]] * 6
    assert (values(plan, "alpha")["Ablated (tuned)"], plan.warnings) == (0, [])
    frame, caption = report(plan)
    assert frame.baseline.tolist()[1:] == ["DER++ (tuned)"] * 5
    assert frame["mean"].notna().all()
    assert "variants of DER++ take its values" in caption


def test_a_row_starts_from_its_baseline_whatever_that_sets():
    rows = '{ method = "der++", label = "Full", set = { beta = 1 } }, { method = "der++", baseline = "Full" }'
    plan = plan_of(table(rows), [older(row={"beta": 1})])
    assert (values(plan, "lr")["DER++ (tuned)"], values(plan, "beta")["DER++ (tuned)"]) == (0.155, 0.5)


def test_an_older_entry_of_a_pair_lies_over_its_hosts():
    plan = plan_of(table(DER, 'with = "ema"'), [older(), older("der+++ema", **{"ema.rate": 0.2})])
    assert [values(plan, key)["DER++ + EMA (tuned)"] for key in ("lr", "ema.rate")] == [0.155, 0.2]


def test_a_row_with_its_own_optimiser_or_rate_stays_untuned_and_keeps_its_gain():
    own = [
        f'{{ method = "er", label = "{label}", set = {{ {text} }}, baseline = "ER" }}'
        for label, text in (("Adam", 'optimiser = "adam"'), ("Slow", "lr = 0.01"))
    ]
    plan = plan_of(table(", ".join([ER, *own])), tune(table(name="u.toml"))[0])
    assert [values(plan, "lr")[label] for label in ("Adam", "Slow")] == [0.03, 0.01]
    frame, caption = report(plan)
    assert frame.gain.dropna().index.tolist() == ["Adam", "Slow"]
    assert "Only one side was tuned in the gain of Adam; Slow" in caption


def test_a_variants_search_starts_from_its_hosts_winner():
    file = table(f"{ABLATION}, {DER}", 'with = "ema"')
    tuned, searches = tune(file, ranges={"der++.replay_batch": [2, 9]})
    best = {(each.start.method, "alpha" in each.row): each.winner().set for each in searches}
    first = {(each.start.method, "alpha" in each.row): each.scores[0][1] for each in searches}
    assert best["der++", False].items() <= first["der+++ema", False].items()
    assert first["der++", True].items() <= best["der++", False].items()
    assert best["der++", True].items() <= first["der+++ema", True].items()
    assert tune(file, ranges={"der++.replay_batch": [2, 9]}, earlier=tuned)[0] == tuned


def test_a_search_starts_from_a_host_that_was_tuned_before():
    host, _ = tune(table(), overrides={"optimiser": "adam"}, ranges={"lr": [0.5, 1], "replay_batch": [2, 9]})
    pair = table('{ method = "er+ema" }')
    tuned, (search,) = tune(pair, earlier=host)
    assert search.scores[0][1]["lr"] == host.tuned[0].set["lr"]
    (run,) = plan_of(pair, tuned).runs
    assert (run.setup.settings.optimiser, run.setup.settings.replay_batch) == (
        "adam",
        host.tuned[0].set["replay_batch"],
    )
    assert tune(pair, earlier=host, overrides={"optimiser": "sgd"})[1][0].scores[0][1]["lr"] == 0.03


def test_no_twin_is_shown_empty():
    plan = plan_of(table(f"{ER}, {DER}"), [older("er"), older()], methods=["er"], add_ons=["ema"])
    assert report(plan)[0].index.tolist() == ["DER++", "ER (tuned)", "ER + EMA (tuned)"]
    assert report(plan_of(table(f"{ER}, {DER}"), None, methods=["er"]))[0].index.tolist()[0] == "ER"


def test_a_pair_is_stale_once_its_host_has_other_values():
    report(plan_of(table(), [older("er")], add_ons=["ema"]))
    assert report(plan_of(table(), [older("er")]))[0].gain["ER + EMA (tuned)"] == 0
    pair = report(plan_of(table(), [older("er", lr=0.2)]))[0].loc["ER + EMA (tuned)"]
    assert (pair.caveats, pd.isna(pair.gain)) == ("stale", True)


def test_a_tuned_sweep_has_its_figure():
    rows = f'{DER}, {{ method = "der++", sweep = {{ beta = [1, 2] }}, hidden = true }}'
    report(plan_of(table(rows, 'figures = ["sweep"]'), [older()]), figures=True)
    assert list(Path("out").rglob("*sweep*.pdf"))
