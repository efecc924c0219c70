"""Hiding rows, taking them out, and the same numbers in the terminal and in Python."""

from pathlib import Path

import pytest

import oclbench
from fakes import RESULTS, finish, planned, table_file
from oclbench.cli.views.output import make_console
from oclbench.cli.views.summary import print_summary
from oclbench.planning.plan import make_plan
from oclbench.records.metrics import metric_names
from oclbench.records.record import load_records
from oclbench.specs.selection import Selection
from support import STORE

BOTH = '{ method = "er" }, { method = "der" }'


def shown(**more):
    return oclbench.report("t.toml", out=None, **more).tables["t"].row.tolist()


def add_pairs():
    for run in planned("t.toml", add_ons=["ema"]):
        finish(run, 40 + run.seed * (1 + run.setup.method.endswith("ema")))


def test_rows_are_hidden_for_one_report(bench):
    table_file(BOTH)
    add_pairs()
    assert bench("report", "--table", "t.toml", "--hide", "er", "DER + EMA", "--tables-only")[0] == 0
    assert Path("bench-report/table-t.md").read_text().count("\n| ") == 2 + 2
    assert shown(hide=["er", "der+ema"]) == ["ER + EMA (ours)", "DER"]
    assert len(shown()) == 4
    assert "--hide: Unknown row 'sgd'" in bench("report", "--hide", "sgd")[1]
    with pytest.raises(oclbench.InputError, match="leaves no row"):
        shown(hide=shown())


def test_an_added_row_goes_for_good_and_comes_back_when_asked_for(bench):
    table_file(BOTH)
    add_pairs()
    Path("theirs.csv").write_text("\n".join(",".join(["50"] * row + ["0"] * (5 - row)) for row in range(1, 6)))
    oclbench.import_matrix("theirs.csv", method="Theirs", dataset="digits", buffer=20, seed=0)
    before = oclbench.report("t.toml", out=None).tables["t"].set_index("row")
    for _ in range(2):
        assert "Taken out of table t: ER + EMA (ours)." in bench("remove", "er+ema")[1]
        table_file(BOTH, "[style]\nwidth = 4")
        assert shown() == ["ER", "DER", "DER + EMA (ours)", "Theirs (imported)"]
        planned("t.toml", add_ons=["ema"])
        assert oclbench.report("t.toml", out=None).tables["t"].set_index("row").equals(before)
    assert oclbench.remove("theirs", "t.toml") == {"t": ["Theirs (imported)"]}
    assert "Theirs (imported)" not in shown() + shown(results=oclbench.export() / "results")
    assert len(oclbench.load_records()) == 13
    status, printed = bench("remove", "ER")
    assert (status, "It is a table's own" in printed) == (2, True)


def test_the_summary_has_the_tables_metrics_spread_and_gains(capsys):
    table_file('{ method = "er" }', 'spread = "ci95"', metrics='["backward_transfer"]')
    add_pairs()
    plan = make_plan(Selection(tables=["t.toml"], add_ons=["ema"]), STORE)
    print_summary(make_console(), plan, load_records(RESULTS)[0], RESULTS)
    printed = " ".join(capsys.readouterr().out.split())
    assert "95% confidence interval over seeds: Method Dataset Buffer Seeds BWT" in printed
    assert "-49.00 ± 2.48 ER + EMA digits 20 3 of 3 -48.00 ± 4.97 gain over ER +1.00 [-1.48, 3.48]" in printed


def test_load_records_has_every_metric():
    finish(table_file(BOTH)[0], 40, other_accuracy={"moe": [[60.0] * row for row in range(1, 6)]})
    (run,) = oclbench.load_records().to_dict("records")
    assert run.keys() >= set(metric_names(5))
    assert [run[name] for name in ("past_acc", "images_forward", "acc_after_task_2", "acc_of_moe")] == [40, 1, 90, 60]
