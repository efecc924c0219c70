"""A cell means what it says, whatever has been done to the folder."""

import json
import os
import random
import re
import shutil
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import pandas as pd
import pytest

import oclbench
from fakes import RESULTS, finish, planned, pretend_prepared, row, table_file, tex
from oclbench.cli.views.output import make_console
from oclbench.cli.views.summary import print_summary
from oclbench.planning.plan import make_plan
from oclbench.records.cell_runs import CellRuns, with_seed_marks
from oclbench.records.manifests import load_manifests, save_manifests
from oclbench.records.record import Record, load_records
from oclbench.specs.selection import Selection
from oclbench_reports.gather import read_results
from oclbench_reports.report import write_report
from oclbench_reports.verification import verify
from support import STORE

OUTPUTS = ("table-t.md", "table-t.tex", "macros.tex", "index.html")
ER_MKD_AND_FAIROCL = {"methods": ["er-mkd", "fairocl"], "datasets": ["cifar10"], "buffers": [200]}


def own_table(*methods, dataset="micro", protocol="demo"):
    rows = ", ".join(f'{{ method = "{method}" }}' for method in methods)
    columns = f'[{{ dataset = "{dataset}", buffers = [20] }}]'
    Path("t.toml").write_text(
        f'title = "T"\nprotocol = "{protocol}"\nseeds = 3\nmetrics = ["acc"]\nrows = [{rows}]\ncolumns = {columns}'
    )


def run_added_row(final, **request):
    """As a plug-in's row is added, without the time that it takes to load one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("oclbench.planning.cells.built_in_methods", lambda: {"er"})
        for run in planned("t.toml", methods=["der"], **request):
            finish(run, final)


def run_table(final, **request):
    for run in planned("t.toml", **request):
        finish(run, final)


def caveats(name="t", results=RESULTS):
    frame = write_report(results, None, [name], margin=2, figures=False).tables[name]
    return frame.query("metric == 'acc'").caveats.tolist()


def other_data(monkeypatch):
    pretend_prepared(tinyimagenet={"fingerprint": "1" * 16})


def other_core(monkeypatch):
    monkeypatch.setattr("oclbench.specs.runs.CORE_REVISION", 2)


def other_protocol(monkeypatch):
    from oclbench.planning import resolved_table

    resolve = resolved_table.resolve
    monkeypatch.setattr(
        resolved_table, "resolve", lambda *given: resolve(*given[:4], given[4] | {"lr": 0.123}, *given[5:])
    )


@pytest.mark.parametrize(
    ("change", "reason"),
    [(other_data, "another version of the dataset"), (other_core, "another revision"), (other_protocol, "protocol")],
)
def test_a_row_left_behind_by_its_column_is_stale_until_it_runs_again(bench, monkeypatch, change, reason):
    pretend_prepared()
    own_table("er", dataset="tinyimagenet")
    run_table(40)
    run_added_row(60)
    assert caveats() == ["", ""]
    change(monkeypatch)
    runs = planned("t.toml")
    assert caveats() == ["", "stale"]  # before the new runs have ended
    for run in runs:
        finish(run, 50)

    assert "1 stale" in bench("report", "--tables-only")[1]
    assert (row("t", "ER"), row("t", "DER (ours)")) == ([r"$50.00_{\pm 0.00}$"], [r"$60.00_{\pm 0.00}^{s}$"])
    assert reason in tex("t")
    assert r"\benchwarn{t/tinyimagenet/20/der-ours/acc}{^{s}}" in Path("bench-report/macros.tex").read_text()
    stale = oclbench.load_records().groupby("acc").stale.all().to_dict()
    assert stale == {40: change is not other_protocol, 50: False, 60: True}
    assert caveats(results=oclbench.export() / "results") == ["", "stale"]
    run_added_row(70)
    assert caveats() == ["", ""]


def test_a_change_to_one_method_leaves_the_other_rows_fresh(monkeypatch):
    own_table("er")
    run_table(40)
    run_added_row(60)
    monkeypatch.setattr("oclbench_methods.er.ER.revision", 99)
    run_table(50)
    assert caveats() == ["", ""]


def test_rows_on_other_seeds_are_marked_and_not_ranked(bench):
    own_table("er", "sgd")
    run_table(50)
    run_added_row(90, seeds=[5, 6, 7])
    bench("report", "--tables-only")
    assert row("t", "ER") == [r"$\mathbf{50.00}_{\pm 0.00}$"]
    assert row("t", "DER (ours)") == [r"$90.00_{\pm 0.00}^{u}$"]
    assert re.search(r"% Unpaired: DER \(ours\) on .*, M=20: seeds 5, 6, 7\.", tex("t"))


def test_of_two_unmarked_cells_one_has_all_the_seeds_of_the_other():
    own_table("er")
    records, draw = [Record.of(run, "diverged") for run in planned("t.toml", seeds=range(4))], random.Random(0)
    records = [record.model_copy(update={"status": "done"}) for record in records]
    for _ in range(200):
        column = with_seed_marks({at: CellRuns("", draw.sample(records, draw.randint(1, 4))) for at in range(4)})
        seeds = {at: {record.seed for record in cell.records} for at, cell in column.items()}
        plain = [seeds[at] for at, cell in column.items() if not cell.has_other_seeds]
        for at, cell in column.items():
            assert cell.has_other_seeds == any(seeds[at] - other and other - seeds[at] for other in plain)


def test_a_cell_tuned_for_other_code_is_marked_in_the_report_and_the_summary(bench, capsys):
    own_table("er", "sgd")
    plan = make_plan(Selection(tables=["t.toml"]), STORE)
    plan.manifests[0].cells[1].tuned_for_other_code = True
    save_manifests(plan.manifests, RESULTS)
    for run in plan.runs:
        finish(run)
    print_summary(make_console(), plan, load_records(RESULTS)[0], RESULTS)
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines if line.endswith("tuned for other code")] == ["SGD"]
    bench("report", "--tables-only")
    assert row("t", "SGD") == [r"$\mathbf{50.00}_{\pm 0.00}^{t}$"]
    assert "marked t were tuned for other code" in tex("t")


@pytest.mark.parametrize(("status", "survivors"), [("diverged", 3), ("failed", 9), ("diverged", 0)])
def test_the_seeds_that_survive_support_no_claim(status, survivors):
    for run in planned("1", seeds=range(10), **ER_MKD_AND_FAIROCL):
        if run.setup.method == "fairocl" and run.seed >= survivors:
            Record.of(run, status).save(RESULTS)
        else:
            finish(run, 70 + run.seed / 10 if run.setup.method == "fairocl" else 50)
    verification = verify(read_results(RESULTS), ["1"], 2)
    assert verification.listings()[1].rows[0][-1].startswith("undecided (FairOCL ")
    claim = verification.claim_frame.iloc[0]
    assert claim.outcome == "undecided"
    assert claim.note.startswith(f"FairOCL {status} on {10 - survivors} of 10 seeds")


def test_survivors_that_forget_less_than_published_decide_nothing():
    *runs, last = planned("2", methods=["er"], datasets=["cifar10"], buffers=[200])
    for run in runs:
        finish(run, 85 + run.seed / 10)
    Record.of(last, "diverged").save(RESULTS)
    assert verify(read_results(RESULTS), ["2"], 2).cell_frame.query("n > 0").verdict.tolist() == ["inconclusive"]


def test_totals_count_a_result_once_and_never_hide_a_difference():
    """ER's Acc is printed as 46.33 ± 2.42 in Table 1, and as 43.73 ± 1.14 in Table 3."""
    for run in planned("1", methods=["er"], datasets=["cifar10"], buffers=[200]):
        finish(run, 48 + run.seed / 10)
    verification = verify(read_results(RESULTS), ["1", "3"], 2)
    ran = verification.cell_frame.query("n > 0")
    final = ran[ran.metric.isin(["acc", "acc_after_task_5"])]
    assert final[["verdict", "counted"]].values.tolist() == [["consistent", False], ["higher", True]]
    assert (len(ran), verification.compared) == (9, 8)


def test_the_newest_copy_counts_even_if_it_holds_no_time():
    own_table("er")
    (run,) = planned("t.toml", seeds=[0])
    finish(run)
    values = json.loads((path := next(RESULTS.rglob("*.json"))).read_text())
    assert values.pop("created") > 0
    path.unlink()
    for name, written in (("a", 1), ("m", 3), ("z", 2)):
        (path := RESULTS / f"{name}.json").write_text(json.dumps(values | {"accuracy": [[90], [written, written]]}))
        os.utime(path, (written, written))
    records, problems = load_records(RESULTS)
    assert records[run.id].accuracy[-1] == [3, 3]
    assert problems == [
        f"results/{name}.json: an older copy of a run, with other results (Acc {acc}). "
        "The newest counts: results/m.json (Acc 3.00)."
        for name, acc in (("a", "1.00"), ("z", "2.00"))
    ]


def test_an_export_tells_no_time():
    own_table("er")
    run_table(50)
    exported = [json.loads(path.read_text()) for path in oclbench.export().rglob("*.json")]
    assert ["created" in values for values in exported] == [False] * 3


def test_one_variation_however_it_is_typed_and_a_long_value_is_cut(bench):
    own_table("er", dataset="cifar100")
    order = random.Random(0).sample(range(100), 100)
    first = make_plan(Selection(tables=["t.toml"], seeds=[0], overrides={"class_order": order}), STORE)
    first.manifests[0].overrides["class_order"] = ",".join(map(str, order))  # as a stored manifest may have it
    save_manifests(first.manifests, RESULTS)
    finish(first.runs[0], 40)
    (name,) = load_manifests(RESULTS)[0]
    run_table(60, seeds=[1], overrides={"class_order": order})
    assert list(load_manifests(RESULTS)[0]) == [name]
    (sheet,) = write_report(RESULTS, None, [], margin=2, figures=False).sheets
    assert sheet.lines[0].cells[0][1].summary.mean == 50
    assert f"with class_order {order[0]}, {order[1]}, " in sheet.caption
    assert len(sheet.table_runs.variation_note) < 80


class File(NamedTuple):
    """What the test knows of a file, without reading it."""

    run: object
    turn: int
    status: str
    acc: float
    has_own_id: bool = True
    is_damaged: bool = False


DAMAGES = [
    lambda text: text[: len(text) // 2],
    lambda text: text.replace('"seed"', '"sead"'),
    lambda text: text.replace('"accuracy": [', '"accuracy": [[101], '),
    lambda text: "[" * 5000,
]


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    table = tmp_path_factory.mktemp("table") / "t.toml"
    table.write_text(
        'title = "T"\nprotocol = "demo"\nseeds = 3\nmetrics = ["acc"]\nrows = [{ method = "er" }, { method = "sgd" }]\n'
        'columns = [{ dataset = "micro", buffers = [20] }]'
    )
    return make_plan(Selection(tables=[str(table)]), STORE)


def shuffled_folder(draw, runs):
    files = {}
    for turn in range(40):
        action = draw.choice(["run"] * 4 + ["move", "move", "copy", "copy", "rename", "damage", "delete"])
        if action == "run" or not files:
            run, acc = draw.choice(runs), float(draw.randrange(100))
            status = draw.choice(["done"] * 5 + ["diverged", "failed"])
            record = Record.of(run, status, accuracy=[[90], [acc, acc]], class_order=[[0], [1]])
            in_place = [path for path in files if run.id in path.name]
            if status != "failed" or all(files[each].is_damaged or files[each].status == "failed" for each in in_place):
                files = {path: file for path, file in files.items() if path not in in_place}
                files[record.save(RESULTS)] = File(run, turn, status, acc)
            else:
                assert record.save(RESULTS) is None
            continue
        path = draw.choice(sorted(files))
        target = RESULTS / draw.choice(["archive", "micro", "zzz/deep"]) / f"{draw.random()}.json"
        target.parent.mkdir(parents=True, exist_ok=True)
        if action in ("move", "copy"):
            shutil.copyfile(path, target)  # with a new time, as after a download
            files[target] = files[path]
        elif action == "rename" and files[path].has_own_id:
            target.write_text(path.read_text().replace(files[path].run.id, f"{turn:016x}"))
            files[target] = files[path]._replace(has_own_id=False)
        elif action == "damage" and not files[path].is_damaged:
            path.write_text(draw.choice(DAMAGES)(path.read_text()))
            files[path] = files[path]._replace(is_damaged=True)
        if action in ("move", "delete"):
            path.unlink()
            del files[path]
    return files


@pytest.mark.parametrize("seed", range(20))
def test_moving_copying_damaging_and_rerunning_records(plan, seed):
    save_manifests(plan.manifests, RESULTS)
    files = shuffled_folder(random.Random(seed), plan.runs)
    whole = [file for file in files.values() if not file.is_damaged]
    counted = {}
    for file in sorted(whole, key=lambda file: (file.status != "failed", file.has_own_id, file.turn)):
        counted[file.run.id] = file

    report = write_report(RESULTS, None, [], margin=2, figures=False)
    assert list(report.tables) == ["t"]
    for line in report.tables["t"].itertuples():
        own = [file for file in counted.values() if file.run.setup.method == line.method]
        done = [file.acc for file in own if file.status == "done"]
        assert line.n == len(done)
        assert not done or line.mean == pytest.approx(fmean(done))
        assert ("missing" in line.left_out) == (len(own) < 3)
        for status in ("diverged", "failed"):
            assert (status in line.caveats) == any(file.status == status for file in own)
        assert not (line.best and line.caveats)
    named = {Path(problem.partition(": ")[0]) for problem in report.problems}
    for path, file in files.items():
        kept = counted.get(file.run.id)
        if file.is_damaged or (file.status == "done" and (file.status, file.acc) != (kept.status, kept.acc)):
            assert path in named
        elif file == kept and file.has_own_id:
            assert path not in named


def test_every_output_agrees_on_mixed_devices_and_a_stale_row(bench, capsys, monkeypatch):
    table_file('{ method = "er" }', metrics='["acc", "train_seconds"]')
    run_added_row(60)
    other_core(monkeypatch)
    plan = make_plan(Selection(tables=["t.toml"], add_ons=["ema"]), STORE)
    save_manifests(plan.manifests, RESULTS)
    for run in plan.runs:
        is_pair = run.setup.method != "er"
        device = "Other GPU" if (is_pair, run.seed) == (False, 2) else "Some CPU"
        finish(run, 50 + run.seed * (1 + is_pair), seconds=[10, 20, 900][run.seed], device=device)
    print_summary(make_console(), plan, load_records(RESULTS)[0], RESULTS)
    terminal = " ".join(capsys.readouterr().out.split())
    bench("report", "--tables-only")
    text = {path.name: path.read_text() for path in Path("bench-report").iterdir()}

    # ER's third seed ran on another device, so its time is left out.
    frame = read_results(RESULTS).tables["t"].frame.set_index("metric")
    assert frame.seeds["train_seconds"].tolist() == [[0, 1], [0, 1, 2], [0, 1, 2]]
    csv = pd.read_csv("bench-report/table-t.csv").set_index(["method", "metric"])
    assert csv.loc[("er", "train_seconds"), ["mean", "n"]].tolist() == [15, 2]
    assert "ER digits 20 3 of 3 51.00 ± 1.00 15.0 ± 7.1" in terminal
    assert "15.0 ± 7.1**<sup>(2)</sup>" in text["table-t.md"]
    assert r"15.0}_{\pm 7.1}^{(2)}" in text["table-t.tex"]
    assert r"{t/digits/20/er/train-seconds}{15.0}{7.1}{^{(2)}}" in text["macros.tex"]
    assert "15.0</b><sup>(2)</sup><small> ± 7.1" in text["index.html"]
    assert all("alone on Some CPU" in each for each in (terminal, text["table-t.tex"], text["index.html"]))

    assert csv.gain["er+ema", "acc"] == 1
    assert all("+1.00" in each for each in (terminal, *(text[name] for name in OUTPUTS)))

    assert csv.caveats["der", "acc"] == "stale"
    assert "60.00 ± 0.00<sup>s</sup>" in text["table-t.md"]
    assert r"$60.00_{\pm 0.00}^{s}$" in text["table-t.tex"]
    assert r"{t/digits/20/der-ours/acc}{60.00}{0.00}{^{s}}" in text["macros.tex"]
    assert '60.00<sup class="mark">s</sup>' in text["index.html"]


def test_the_summary_marks_a_cell_that_the_report_calls_stale(capsys, monkeypatch):
    own_table("er")
    plan = make_plan(Selection(tables=["t.toml"]), STORE)
    run_table(50)
    monkeypatch.setattr("oclbench.records.cell_runs.stale_ids", lambda *_: {plan.runs[0].id})
    print_summary(make_console(), plan, load_records(RESULTS)[0], RESULTS)
    assert caveats() == ["stale"]
    assert "50.00 ± 0.00 stale" in " ".join(capsys.readouterr().out.split())
