import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from oclbench_reports.latex import escape

from fakes import RESULTS, finish, planned, row, tex
from oclbench.base.records import Record, load_records
from oclbench_reports.figures import task_confusion

CIFAR_200 = {"datasets": ["cifar10"], "buffers": [200]}
DASH = r"{\textendash}"


def test_running_table_1_fills_every_table_that_shares_its_runs(bench):
    for run in planned("1", methods=["er", "fairocl"], **CIFAR_200):
        finish(run, {"er": 40, "fairocl": 50}[run.setup.method] + run.seed)
    assert bench("report")[0] == 0
    # Seeds 0-4 add a mean of 2 and a deviation of √2.5.
    assert row(1, "ER") == [r"$42.00_{\pm 1.58}$", *[DASH] * 11]
    assert row(1, "FairOCL")[0] == r"$\mathbf{52.00}_{\pm 1.58}$"
    assert row(1, "POCL") == [DASH] * 9 + ["n/a"] * 3
    assert (row(2, "ER")[0], row(2, "FairOCL")[0]) == (r"$48.00_{\pm 1.58}$", r"$\mathbf{38.00}_{\pm 1.58}$")
    assert row(3, "ER")[5:7] == [r"$\mathbf{90.00}_{\pm 0.00}$", r"$42.00_{\pm 1.58}$"]
    assert row(6, "No") == [r"$52.00_{\pm 1.58}$", DASH, DASH]
    assert "FairOCL (weights = normalised" in tex(1)
    assert Path("bench-report/task-confusion-1-cifar10-m200.png").read_bytes().startswith(b"\x89PNG")


def test_short_failed_diverged_and_missing_seeds_show(bench):
    runs = planned("6", buffers=[200], seeds=[0, 1, 2, 3])
    covered, plain = ([run for run in runs if run.setup.options.class_coverage == flag] for flag in (True, False))
    finish(covered[0], 30)
    Record.of(covered[1], "failed").save(RESULTS)
    Record.of(covered[2], "diverged").save(RESULTS)
    for run in plain:
        finish(run, 20)
    bench("report", "--table", 6)
    assert row(6, "Yes")[0] == r"$\mathbf{30.00}^{(1)\dagger}$"
    assert row(6, "No")[0] == r"$20.00_{\pm 0.00}^{(4)}$"
    assert all(f"seed {text}" in tex(6) for text in ("1 failed", "2 diverged", "3 missing"))
    assert [path.name for path in Path("bench-report").iterdir()] == ["table-6.tex"]


def test_commands_add_up_and_variations_stay_apart(bench):
    for request, final in (({"seeds": [0]}, 10), ({"seeds": [1]}, 20), ({"seeds": [0], "overrides": {"lr": 0.1}}, 99)):
        for run in planned("6", **request):
            finish(run, final)
    for run in planned("6", smoke=True):
        finish(run, 77)
    bench("report", "--table", 6)
    assert row(6, "No")[0] == r"$\mathbf{15.00}_{\pm 7.07}^{(2)}$"
    (variation,) = Path("bench-report").glob("table-6-set-*.tex")
    assert "Variation with lr = 0.1" in variation.read_text()
    assert "Smoke run" in tex("6-smoke")


def test_runs_of_an_earlier_revision_leave_the_table_but_are_still_reported(bench, monkeypatch):
    for run in planned("3", methods=["er"]):
        finish(run, 11)
    monkeypatch.setattr("oclbench_methods.er.ER.revision", 99)
    finish(planned("3", methods=["er"], seeds=[0])[0], 22)
    bench("report")
    assert row(3, "ER")[-1] == "$22.00^{(1)}$"
    assert row("other-cifar10-m200", "er (network = resnet18)")[0] == r"$11.00_{\pm 0.00}$"


def test_a_timing_cell_takes_only_runs_alone_on_one_kind_of_device(bench):
    runs = planned("5", methods=["fairocl"])
    ways = [(10, 0, "GPU A"), (20, 0, "GPU A"), (500, 1, "GPU A"), (600, 1, "GPU A"), (700, 0, "GPU B")]
    for run, way in zip(runs, ways, strict=True):
        finish(run, 50, *way)
    bench("report", "--table", 5)
    assert row(5, r"Time (s) \ensuremath{\downarrow}")[-1] == r"$15.00_{\pm 7.07}^{(2)}$"
    assert "alone on GPU A" in tex(5)


def test_unreadable_records_are_named_and_copies_count_once(bench):
    for run in planned("6", buffers=[200]):
        finish(run, run.seed)
    shutil.copytree(RESULTS, "copy")
    shutil.move("copy", RESULTS)
    good = json.loads(next(RESULTS.rglob("*.json")).read_text())
    faults = {
        "cut": '{"format": 1, "id',
        "newer": json.dumps(good | {"format": 99}),
        "short": json.dumps(good | {"accuracy": [[1]]}),
    }
    for name, text in faults.items():
        (RESULTS / f"{name}.json").write_text(text)
    status, printed = bench("report", "--table", 6)
    assert status == 0
    assert all(f"{name}.json" in printed for name in faults)
    assert row(6, "No")[0] == r"$\mathbf{2.00}_{\pm 1.58}$"


def test_nothing_to_report_says_what_to_do(bench):
    status, printed = bench("report")
    assert (status, "bench run" in printed) == (2, True)
    planned("6")
    status, printed = bench("report", "--table", "pocl-6")
    assert (status, "has not been run" in printed) == (2, True)


def test_task_confusion_is_the_mean_of_each_seeds_shares():
    for run in planned("3", methods=["er"], seeds=[0, 5]):
        finish(run)
    shares = task_confusion(list(load_records(RESULTS)[0].values()))
    assert shares[2].tolist() == pytest.approx([(1 / 5 + 6 / 10) / 2] + [(1 / 5 + 1 / 10) / 2] * 4)


def test_a_report_needs_no_torch_and_gives_the_same_bytes(bench):
    for run in planned("demo", methods=["er"]):
        finish(run)
    bench("report", "--out", "first")
    script = "import sys; sys.modules['torch'] = None; from oclbench.cli.main import main; sys.exit(main(['report']))"
    subprocess.run([sys.executable, "-c", script], check=True)
    first, second = (
        {path.name: path.read_bytes() for path in Path(out).iterdir()} for out in ("first", "bench-report")
    )
    assert len(first) == 5
    assert first == second


def test_text_stays_text():
    assert escape("[50%] a_b & \\input{x}") == r"{[}50\%{]} a\_b \& {\textbackslash}input\{x\}"
    assert escape("日\n\n--x") == "(U+65E5) -{}-x"


def test_a_failure_never_replaces_a_result():
    (run,) = planned("3", methods=["er"], seeds=[0])
    finish(run)
    Record.of(run, "failed").save(RESULTS)
    assert load_records(RESULTS)[0][run.id].status == "done"
