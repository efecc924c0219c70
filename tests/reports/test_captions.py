"""A caption is short, warnings are printed under the table, and the author's notes are only comments."""

import re
from pathlib import Path

from fakes import RESULTS, finish, planned, table_file, tex
from oclbench.records.record import Record
from oclbench_reports.report import write_report


def is_short(caption):
    return len(caption.split()) <= 50 and len(re.findall(r"\.(?: |$)", caption)) <= 2


def test_every_caption_of_the_committed_results_has_two_sentences_and_50_words_at_most():
    report = write_report(Path(__file__).parents[2] / "results", None, [], margin=2, figures=False)
    assert len(report.sheets) > 10
    assert [sheet.caption for sheet in report.sheets if not is_short(sheet.caption)] == []


def test_too_many_changes_for_a_caption_are_left_to_the_notes():
    changes = {
        f"{method}.{key}": 16
        for method in ("er", "der++", "dvc", "gsa", "pcr", "pocl")
        for key in ("width", "batch_size", "replay_batch")
    }
    finish(planned("1", datasets=["cifar10"], buffers=[200], seeds=[0], overrides=changes)[0])
    (sheet,) = (
        each for each in write_report(RESULTS, None, [], margin=2, figures=False).sheets if each.name[:2] == "1-"
    )
    assert is_short(sheet.caption) and "with other settings" in sheet.caption
    assert "pcr.width = 16" in sheet.notes


def test_marks_are_explained_in_print_and_notes_stay_in_comments(bench):
    *runs, last = table_file('{ method = "cls-er" }, { method = "er", label = "A\\nB" }', 'caption = "My words."')
    for run in runs:
        finish(run, 50 + run.seed)
    Record.of(last, "diverged").save(RESULTS)
    bench("report", "--tables-only")
    comments, _, printed = tex("t").partition(r"\begin{table}")
    above, _, under = printed.partition(r"\end{tabular}")
    assert all(line.startswith("% ") for line in comments.splitlines())
    assert "My words." in under and "lack a seed that diverged" in under and "diverged" not in above
    for note in ("predict_with = ", "seed 2 diverged"):
        assert note in comments and note in Path("bench-report/index.html").read_text(encoding="utf-8")
    assert "predict" not in printed
