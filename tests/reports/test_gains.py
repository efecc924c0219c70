"""Gains over a baseline: their numbers, where they stand, and when there is none."""

from pathlib import Path

import pandas as pd
import pytest
from scipy import stats

from fakes import RESULTS, finish, planned, row, table_file, tex
from oclbench.records.manifests import load_manifests, save_manifests
from oclbench.records.record import Record
from oclbench_reports.report import write_report

FINALS = {"er": [40, 45, 53], "er+ema": [44, 50, 59], "der++": [50, 52, 48], "der+++ema": [53, 50, 50]}
ER, BOTH = '{ method = "er" }', '{ method = "er" }, { method = "der++" }'
WITH = 'with = "ema"'


def finish_all(runs):
    for run in runs:
        name = run.setup.method
        finish(run, FINALS.get(name, FINALS["er"])[run.seed % 3], images=2500 if name.endswith("ema") else 1000)


def report(name="t"):
    return write_report(RESULTS, Path("bench-report"), [name], margin=2, figures=False).sheets[0]


def csv(name="t"):
    return pd.read_csv(f"bench-report/table-{name}.csv").query("metric == 'acc'").set_index("row")


def test_a_gain_is_scipys_paired_test_in_every_format():
    finish_all(table_file(BOTH, f"{WITH}\nshow_cost = true"))
    caption = report().notes
    for label, pair, host in (("ER + EMA", "er+ema", "er"), ("DER++ + EMA", "der+++ema", "der++")):
        test, found = stats.ttest_rel(FINALS[pair], FINALS[host]), csv().loc[label]
        assert [found.gain_low, found.gain_high, found.p] == pytest.approx([*test.confidence_interval(), test.pvalue])
    assert csv().gain.fillna(0).tolist() == [0, 5, 0, 1]
    assert row("t", "ER + EMA")[1:] == [r"$+5.00^{*}\,{\scriptstyle[2.52,\,7.48]}$", r"2.50\ensuremath{\times}"]
    assert "*" not in row("t", "DER++ + EMA")[1]
    assert r"+5.00<sup>\*</sup> \[2.52, 7.48\]" in Path("bench-report/table-t.md").read_text()
    assert "<small> [2.52, 7.48]</small>" in Path("bench-report/index.html").read_text()
    assert "{t/digits/20/er-+-ema/acc/gain}{+5.00}{}{^{*}}" in Path("bench-report/macros.tex").read_text()
    assert "* marks a p-value under 0.05" in caption
    assert "the nearest row above" in caption


def test_a_wide_table_has_its_gains_on_a_line_below():
    finish_all(table_file(ER, WITH, metrics='["acc", "forgetting"]', buffers=[20, 50]))
    report()
    assert [cell.split("^")[0] for cell in row("t", r"\quad Gain")] == ["$+5.00", "$-5.00"] * 2


@pytest.mark.parametrize(
    ("ours", "theirs", "gain", "said"),
    [
        ([0], [0], 4, "one seed has no interval"),
        ([0, 1, 2], [1, 2], 5.5, "counts the seeds that both rows have"),
        ([0], [1], None, "shares no seed"),
        ([0, 1], [], None, "its baseline has no result"),
    ],
)
def test_only_shared_seeds_are_paired(ours, theirs, gain, said):
    finish_all(run for run in table_file(ER, WITH) if run.seed in (theirs if run.setup.method == "er" else ours))
    assert said in report().notes
    found = csv().loc["ER + EMA"]
    assert found.gain == gain if gain else pd.isna(found.gain)
    assert pd.isna(found.p) == (len(theirs) < 2)


def test_no_gain_rests_on_the_seeds_that_survived_in_a_hidden_baseline():
    finish_all(runs := table_file('{ method = "er", hidden = true }', WITH))
    assert "difference from ER," in report().notes
    assert csv().gain.to_dict() == {"ER + EMA": 5}
    Record.of(next(run for run in runs if run.setup.method == "er"), "diverged").save(RESULTS)
    assert "its baseline diverged on 1 of 3 seeds" in report().notes
    assert csv().gain.isna().all()
    assert "/gain}" not in Path("bench-report/macros.tex").read_text()


def test_no_gain_rests_on_a_stale_cell(monkeypatch):
    finish_all(runs := table_file(ER, WITH))
    monkeypatch.setattr("oclbench.records.cell_runs.stale_ids", lambda *_: {runs[1].id})
    assert "M=20: it is stale" in report().notes
    assert csv().gain.isna().all()


def test_an_added_pair_stands_under_its_baseline_and_meets_no_published_number():
    finish_all(planned("3", methods=["er"], add_ons=["ema"], seeds=[0, 1, 2]))
    sheet = report("3")
    frame = pd.read_csv("bench-report/table-3.csv").drop_duplicates("row", keep="last").reset_index()
    at = frame.index[frame.row == "ER"][0]
    assert frame.row[at + 1] == "ER + EMA (ours)"
    assert (frame.gain[at + 1], pd.isna(frame.published[at + 1])) == (5, True)
    assert all(sheet.table_runs.manifest.kind_of(place.row) is None for place, _ in sheet.comparisons)


@pytest.mark.parametrize(("tuned", "baseline"), [([1], "ER"), ([1, 0], "ER (tuned)")])
def test_a_tuned_row_is_set_against_the_tuned_baseline_if_there_is_one(tuned, baseline):
    finish_all(table_file(ER, WITH))
    plain = load_manifests(RESULTS)[0]["t"]
    cells = [plain.cells[row].model_copy(update={"row": 2 + at}) for at, row in enumerate(tuned)]
    table = plain.table.with_rows([plain.table.rows[row] for row in tuned])
    longer = {"table": table, "added": ["tuned"] * len(tuned), "cells": plain.cells + cells, "created": 2e9}
    save_manifests([plain.model_copy(update=longer)], RESULTS)
    assert ("Only one side was tuned" in report().notes) == (baseline == "ER")
    assert csv().baseline["ER + EMA"] == "ER"
    assert csv().baseline["ER + EMA (tuned)"] == baseline
    assert list(csv().index).index(baseline) + 1 == list(csv().index).index("ER + EMA (tuned)")


def test_the_caption_explains_controls_and_masking():
    finish_all(table_file(ER, f"{WITH}\nequal_compute = true\nset = {{ mask_unseen = true }}"))
    caption = report().notes
    assert "to match the images passed forward and backward by ER + EMA." in caption
    assert "were masked in evaluation." in caption
    assert " & Cost " in tex("t")


def test_a_predictors_row_shows_its_accuracy_of_the_same_runs():
    rows = ", ".join(f'{{ method = "er", predictor = "{name}", baseline = "ER" }}' for name in ("moe", "mean"))
    runs = table_file(f"{ER}, {rows}")
    for run in runs:
        finish(run, 40, other_accuracy={"moe": [[60.0 + run.seed] * row for row in range(1, 6)]})
    assert len(runs) == 3
    assert "ER (mean): its runs have no predictor 'mean' (they have moe)." in report().notes
    assert csv()["mean"].fillna(0).tolist() == [40, 61, 0]
    assert csv().gain["ER (moe)"] == 21


def test_the_same_gain_on_every_seed_is_not_significant():
    for run in table_file(ER, WITH, seeds=2):
        finish(run, 50 + run.seed + 1.25 * run.setup.method.endswith("ema"))
    report()
    line = csv().loc["ER + EMA"]
    assert (line.gain, line[["gain_low", "gain_high", "p"]].isna().all()) == (1.25, True)
    assert "*" not in "".join(row("t", "ER + EMA"))


def test_the_page_gives_each_metrics_own_key():
    finish_all(table_file(ER, metrics='["acc", "forgetting"]'))
    report()
    page, macros = (Path("bench-report", name).read_text() for name in ("index.html", "macros.tex"))
    for key in ("t/digits/20/er/acc", "t/digits/20/er/forgetting"):
        assert f"\\benchcell{{{key}}}" in page
        assert f"\\benchdefine{{{key}}}" in macros
