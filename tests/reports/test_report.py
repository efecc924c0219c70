import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fakes import RESULTS, finish, planned, row, tex
from oclbench.records.record import Record, load_records

CIFAR_200 = {"datasets": ["cifar10"], "buffers": [200]}
DASH = r"{\textendash}"


def test_running_table_1_fills_every_table_that_shares_its_runs(bench):
    for run in planned("1", methods=["er", "fairocl"], **CIFAR_200):
        finish(run, {"er": 40, "fairocl": 50}[run.setup.method] + run.seed)
    assert bench("report", "--table", 1, 2, 3, 6)[0] == 0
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
    assert row(6, "Yes")[0] == r"$30.00^{(1)\dagger}$"
    assert row(6, "No")[0] == r"$20.00_{\pm 0.00}^{(4)}$"
    assert all(f"seed {text}" in tex(6) for text in ("1 failed", "2 diverged", "3 missing"))
    assert [path.name for path in Path("bench-report").glob("table-*.tex")] == ["table-6.tex"]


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
    bench("report", "--tables-only")
    assert row(3, "ER")[-1] == "$22.00^{(1)}$"
    assert row("other-cifar10-m200", "er (network = resnet18)")[0] == r"$11.00_{\pm 0.00}$"


def test_a_timing_cell_takes_only_runs_alone_on_one_kind_of_device(bench):
    runs = [run for run in planned("5", methods=["fairocl"]) if run.setup.options.gradients == "grouped"]
    ways = [(10, 0, "GPU A"), (20, 0, "GPU A"), (500, 1, "GPU A"), (600, 1, "GPU A"), (700, 0, "GPU B")]
    for run, way in zip(runs, ways, strict=True):
        finish(run, 50, *way)
    bench("report", "--table", 5)
    assert row(5, r"Time (s) \ensuremath{\downarrow}")[-1] == r"$15.0_{\pm 7.1}^{(2)}$"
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
    assert status == 2
    assert "bench run" in printed
    planned("6")
    status, printed = bench("report", "--table", "pocl-6")
    assert status == 2
    assert "has not been run" in printed


def test_a_report_needs_no_torch_and_gives_the_same_bytes(bench):
    for run in planned("demo", methods=["er"]):
        finish(run)
    bench("report", "--out", "first")
    script = "import sys; from oclbench.cli.main import main; sys.exit(main(['report']) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
    first, second = (
        {path.name: path.read_bytes() for path in Path(out).iterdir()} for out in ("first", "bench-report")
    )
    assert {"index.html", "report.tex", "table-demo.csv", "stream-demo-digits-m100.pdf"} <= set(first)
    assert first == second


def test_a_failure_never_replaces_a_result():
    (run,) = planned("3", methods=["er"], seeds=[0])
    finish(run)
    Record.of(run, "failed").save(RESULTS)
    assert load_records(RESULTS)[0][run.id].status == "done"


def test_markdown_csv_and_macros_hold_the_same_numbers(bench):
    for run in planned("6", buffers=[200], seeds=[0, 1]):
        finish(run, 30 * run.setup.options.class_coverage + 10 + run.seed)
    bench("report", "--table", 6)
    assert "| Yes | **40.50 ± 0.71**<sup>(2)</sup> | – | – |" in Path("bench-report/table-6.md").read_text()
    first, second, *_ = csv.DictReader(Path("bench-report/table-6.csv").read_text().splitlines())
    assert (first["mean"], float(first["spread"]), first["n"], first["best"]) == (
        "40.5",
        pytest.approx(0.5**0.5),
        "2",
        "1",
    )
    assert (second["mean"], second["n"], second["published"], second["verdict"]) == ("", "0", "69.43", "not run")
    assert (
        rf"\benchdefine{{{first['key']}}}{{40.50}}{{0.71}}{{^{{(2)}}}}" in Path("bench-report/macros.tex").read_text()
    )
    assert "n = 2 seeds, as the superscripts say" in tex(6)


def test_pocls_tables_show_a_confidence_interval_and_both_readings(bench):
    for run in planned("pocl-4", methods=["pocl"]):
        finish(run, run.seed + {"normal": 20, "reversed": 40}[run.setup.settings.imbalance])
    bench("report", "--table", "pocl-4")
    half = f"{2.776 * (2.5 / 5) ** 0.5:.2f}"
    for label in ("POCL (paper)", "POCL (released)"):
        assert row("pocl-4", label)[1::2] == [rf"$\mathbf{{{mean}.00}}_{{\pm {half}}}$" for mean in (22, 42)]


def test_readings_stand_beside_the_published_cell(bench):
    for run in planned("readings", methods=["fairocl"]):
        finish(run, {"normalised": 58, "written": 40, "all-tasks": 70}[run.setup.options.weights] + run.seed / 4)
    bench("report", "--table", "readings")
    rows = [
        row("readings", rf"FairOCL ({name}, \ensuremath{{\gamma}} = 0.1)")
        for name in ("normalised", "written", "all-tasks")
    ]
    assert [cells[1:] for cells in rows] == [
        [r"$58.65_{\pm 0.85}$", word] for word in ("reproduced", "lower", "higher")
    ]


@pytest.mark.parametrize(
    ("sets", "readings"),
    [
        (['gradients = "grouped"'], ["FairOCL (weights = normalised)"]),
        (['gradients = "grouped"', ""], ["FairOCL (weights = normalised, gradients = exact)"]),
        (['gradients = "grouped", weights = "written"'], []),
    ],
)
def test_a_caption_names_the_choices_that_a_row_does_not_set(bench, sets, readings):
    rows = ", ".join(f'{{ method = "fairocl", set = {{ {each} }} }}' for each in sets)
    table = 'title = "Mine"\nprotocol = "demo"\nmetrics = ["acc"]\ncolumns = [{ dataset = "micro", buffers = [5] }]\n'
    Path("mine.toml").write_text(f"{table}rows = [{rows}]")
    for run in planned("mine.toml", seeds=[0]):
        finish(run)
    bench("report", "--table", "mine")
    assert re.findall(r"Readings: (.*?)\.", tex("mine")) == readings
