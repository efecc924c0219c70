"""What the commands print fits a terminal, opens with the answer, and hides nothing in silence."""

import dataclasses
import re
from pathlib import Path

import pytest

from fakes import RESULTS, finish, planned, table_file
from oclbench.cli.options import selection_of
from oclbench.cli.views import verdicts
from oclbench.cli.views.output import make_console
from oclbench.cli.views.plan import print_preview, settings_lines
from oclbench.execution.schedule import Schedule
from oclbench.planning.plan import make_plan
from oclbench.records.record import Record
from oclbench.specs.selection import Selection
from oclbench.specs.settings import as_typed
from oclbench_reports.gather import read_results
from oclbench_reports.verification import next_runs, verify
from support import STORE, flags_in


@pytest.fixture(scope="module")
def committed():
    return verify(read_results(Path(__file__).parents[2] / "results"), [], margin=2)


@pytest.fixture
def screen(capsys):
    def show(verification, *, in_full=False):
        verdicts.show_verification(verification, RESULTS, as_json=False, in_full=in_full)
        return capsys.readouterr().out

    return show


def size(printed):
    return len(printed.splitlines()), max(map(len, printed.splitlines()))


def listed_and_more(printed, line, noun):
    more = re.search(rf"… and (\d+) more {noun}", printed)
    return len(re.findall(line, printed, re.MULTILINE)) + (int(more[1]) if more else 0)


def test_the_committed_results_fit_one_screen_and_no_table_is_named_by_a_hash(committed, screen):
    printed = screen(committed)
    lines, columns = size(printed)
    assert lines <= 60
    assert columns <= 120
    assert printed.startswith(f"{committed.compared} results compared")
    assert "-set-" not in printed


def test_ten_times_the_results_still_fit_and_what_is_left_out_is_counted(committed, screen):
    grown = dataclasses.replace(committed, cells=committed.cells * 10, claims=committed.claims * 10)
    vars(grown)["counted"] = committed.counted * 10
    printed, found = screen(grown), committed.as_json()
    assert size(printed)[0] <= 60
    claims = sum(claim["outcome"] != "not run" for claim in found["claims"])
    assert (
        listed_and_more(printed, r"^(undecided|supported|contradicted|below published|too few seeds): ", "claim")
        == 10 * claims
    )
    differing = found["counts"]["higher"] + found["counts"]["lower"]
    assert listed_and_more(printed, r"\d\]$", "result") == 10 * differing


def test_a_narrow_terminal_gets_whole_numbers_on_short_lines(committed, screen, monkeypatch):
    monkeypatch.setattr(verdicts, "text_width", lambda piped: 80)
    lines = screen(committed).splitlines()
    assert [line for line in lines if len(line) > 80 and not line.startswith("  bench run")] == []
    assert all(line.count("[") == line.count("]") for line in lines)


def test_all_gives_every_cell(committed, screen):
    few = dataclasses.replace(committed, cells=committed.cells[::12], claims=[], disagreements=[])
    listed = screen(few, in_full=True).partition("Published numbers\n")[2]
    assert len(re.findall(r" on .*, M=\d", listed)) == len(few.cells)


def test_the_suggested_command_gives_a_claim_the_seeds_that_it_needs():
    for run in planned("rar-1", methods=["scr", "scr+rar"], buffers=[2000], overrides={"width": 8}):
        finish(run, 30 + (run.setup.method == "scr+rar") * (1 + run.seed))
    verification = verify(read_results(RESULTS), ["rar-1"], margin=2)
    (needed,) = {test.seeds_needed for test in verification.claims} - {None}
    purpose, arguments = next_runs(verification)[0]
    asked = selection_of(flags := flags_in(["run", *arguments]), seeds=flags["seeds"])
    runs = planned(
        *asked.tables, methods=asked.methods, buffers=asked.buffers, seeds=asked.seeds, overrides=asked.overrides
    )
    assert sorted((run.setup.method, run.setup.settings.width, run.seed) for run in runs) == [
        (method, 8, seed) for method in ("scr", "scr+rar") for seed in range(needed)
    ]
    assert f"({len(runs) - 6} runs)" in purpose


@pytest.mark.parametrize("what", ["methods", "methods --all", "add-ons", "datasets --all", "tables"])
def test_lists_fit_80_columns(bench, what):
    assert size(bench("list", *what.split())[1])[1] <= 80


def test_status_opens_with_the_counts_and_puts_trouble_first(bench):
    *_, last = table_file('{ method = "er" }', seeds=15)
    Record.of(last, "diverged", error="the loss is not finite, " * 5).save(RESULTS)
    printed = bench("status")[1]
    assert printed.startswith("0 done, 0 running, 14 queued, 0 failed, 1 diverged.")
    assert re.findall(r"(?m)^(diverged|queued) ", printed) == ["diverged"] + ["queued"] * 10
    assert "4 more queued" in printed
    assert size(printed)[1] <= 80


@pytest.fixture(scope="module")
def plan():
    cells = {"methods": ["er", "dvc", "fairocl"], "datasets": ["cifar10", "cifar100"], "buffers": [200, 500]}
    return make_plan(Selection(protocol="fairocl", seeds=[0], **cells), STORE)


def test_a_dry_run_opens_with_the_plan_and_fits_80_columns(plan, capsys):
    print_preview(make_console(), Schedule(plan, plan.runs), ["Not here. " * 9 + "Then:\n  bench data prepare mine"])
    printed = capsys.readouterr().out
    assert printed.startswith("Plan: 12 runs")
    assert "\n  bench data prepare mine\n" in printed
    assert size(printed)[1] <= 80


def test_a_dry_runs_settings_read_from_the_top_down_give_each_cells_own(plan):
    lines = settings_lines(plan.entries, 1000)
    for entry in plan.entries:
        dataset, found, owner = entry.setup.data.name, {}, ""
        for scope, _, text in (line.partition(": ") for line in lines[1 : lines.index("")]):
            owner = owner if scope.startswith("  on ") else scope
            columns = [each.partition(" M=") for each in scope.removeprefix("  on ").split(", ")]
            is_here = any(
                name == dataset and (not sizes or str(entry.setup.buffer) in sizes.split(","))
                for name, _, sizes in columns
            )
            if owner in ("Usual", dataset, entry.label) and (scope == owner or is_here):
                found |= dict(each.split("=") for each in text.split())
        expected = entry.setup.settings.identity() | entry.setup.options.identity()
        assert found == {key: as_typed(value) for key, value in expected.items()}
