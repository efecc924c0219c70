"""A third paper is data alone. The one here is the example in the docs."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import oclbench
from fakes import RESULTS, finish, planned
from oclbench_reports.report import write_report

DOCS = (Path(__file__).parents[2] / "docs" / "verifying.md").read_text(encoding="utf-8")
FOLDER = RESULTS / "papers" / "acme"
TABLE = str(FOLDER / "acme-1.toml")
OURS = {"er": [79.8, 80.1, 80.0, 80.4, 79.7], "der++": [85.0, 85.5, 84.6, 85.2, 84.9]}


@pytest.fixture(autouse=True)
def paper():
    FOLDER.mkdir(parents=True)
    for name, text in re.findall(r"^`(results/papers/\S+)`.*?```\w+\n(.*?)```", DOCS, re.DOTALL | re.MULTILINE):
        Path(name).write_text(text, encoding="utf-8")


def change(name, old, new):
    text = (FOLDER / name).read_text(encoding="utf-8")
    assert old in text
    (FOLDER / name).write_text(text.replace(old, new), encoding="utf-8")


def run_table(**request):
    for run in planned(TABLE, **request):
        finish(run, OURS[run.setup.method][run.seed])


@pytest.mark.parametrize(
    ("spread", "deviation"), [("std", 0.3), ("sem", 0.3 * 10**0.5), ("ci95", 0.3 * 10**0.5 / stats.t.ppf(0.975, 9))]
)
def test_verdicts_use_its_runs_and_its_kind_of_spread(bench, spread, deviation):
    change("paper.toml", '"sem"', f'"{spread}"')
    run_table()
    status, printed = bench("verify", "--table", "acme-1", "--json")
    er, der = json.loads(printed)["cells"]
    assert status == 1
    assert [er["verdict"], der["verdict"]] == ["reproduced", "lower"]
    assert der["published"]["spread_kind"] == spread
    theirs = stats.zscore(np.arange(10), ddof=1) * deviation + 90
    expected = stats.ttest_ind(OURS["der++"], theirs, equal_var=False).confidence_interval()
    assert der["interval"] == pytest.approx(list(expected))


def test_a_paper_of_single_runs_counts_as_exact(bench):
    change("paper.toml", "runs = 10", "runs = 1")
    change("numbers.csv", "0.2\n", "\n")
    change("numbers.csv", "0.3\n", "\n")
    run_table()
    er, _ = json.loads(bench("verify", "--table", "acme-1", "--json")[1])["cells"]
    assert er["interval"] == pytest.approx(
        list(stats.ttest_1samp(np.subtract(OURS["er"], 80), 0).confidence_interval())
    )


def test_its_claims_are_tested_in_each_metrics_own_direction(bench):
    run_table()
    claims = json.loads(bench("verify", "--json")[1])["claims"]
    assert [(each["claim"], each["outcome"], each["difference"]) for each in claims if each["seeds"]] == [
        ("DER++ beats ER", "supported", pytest.approx(5.04)),
        ("DER++ forgets less", "supported", pytest.approx(5.04)),
    ]


@pytest.mark.parametrize(
    ("spread", "said"), [(0.3, "is ruled out, and any real one is at most 5.4"), (3, "too uncertain")]
)
def test_a_claim_is_set_against_the_published_gain_and_its_spread(bench, spread, said):
    change("numbers.csv", "0.3\n", f"{spread}\n")
    run_table()
    claim = next(each for each in json.loads(bench("verify", "--json")[1])["claims"] if each["seeds"])
    gains = np.subtract(OURS["der++"], OURS["er"])
    errors, degrees = np.array([stats.sem(gains), 0.2, spread]), np.array([4, 9, 9])
    half = stats.t.ppf(0.975, sum(errors**2) ** 2 / sum(errors**4 / degrees)) * np.linalg.norm(errors)
    assert (claim["published_gain"], claim["rules_out_published"]) == (10, gains.mean() + half < 10)
    assert said in " ".join(bench("verify")[1].split())


def test_a_report_credits_it_and_no_other_paper():
    change("numbers.csv", "0.3\n", "0.3\nA2,digits,100,er,,acc,81.5,\n")
    figure = 'source = "Figure 7"\ntable = "acme-1"\ndataset = "digits"\nbuffer = 100\nshares.er = [[1, 0], [0.4, 0.6]]'
    change("paper.toml", "},\n]", f"}},\n]\n[[confusion_figures]]\n{figure}")
    run_table()
    report = write_report(RESULTS, Path("out"), ["acme-1"], margin=2, figures=True)
    assert report.sheets[0].footnotes[-1] == "Published values are as printed: ± is a standard error in Acme."
    assert report.figure_names == ["task-confusion-published-acme-1-digits-m100"]
    assert "as Acme's Figure 7 prints it" in report.figures[0].caption
    page = Path("out/index.html").read_text(encoding="utf-8")
    assert "Acme Table 1 has 80.00 ± 0.20" in page
    assert "is a standard error, which becomes a deviation with n = 10" in page
    assert "The gain in Acc or F over" in page
    assert "80.00 in Table 1; 81.50 in Table A2" in page
    assert not re.findall("FairOCL|POCL", Path("out/report.tex").read_text() + re.sub('base64,[^"]*', "", page))


def test_its_tables_are_verified_before_they_run_and_other_tables_never(bench):
    Path("mine.toml").write_text(Path(TABLE).read_text())
    assert json.loads(bench("verify", "--table", "acme-1", "--json")[1])["counts"]["not run"] == 2
    for run in planned("mine.toml"):
        finish(run)
    assert json.loads(bench("verify", "--table", "mine", "--json")[1])["cells"] == []


@pytest.mark.parametrize(
    ("name", "old", "new", "said"),
    [
        ("paper.toml", '"sem"', '"range"', "Unknown spread 'range'"),
        ("paper.toml", '"acme-"', '"pocl-"', "POCL has that name or prefix"),
        ("paper.toml", 'table = "acme-1"', 'table = "acme1x"', "Did you mean 'acme-1'"),
        ("paper.toml", "acme-1.toml", "absent.toml", "There is no table file"),
        ("paper.toml", "metric =", 'control_for = ["acme-2"], metric =', "Unknown table 'acme-2'"),
        ("paper.toml", "runs = 10", "runs = 1", "runs = 1 can have no spread"),
        ("numbers.csv", "90.0", "ninety", "numbers.csv, row 2: mean = 'ninety'"),
        ("numbers.csv", "acc,90", "accuracy,90", "metric 'accuracy'"),
        ("numbers.csv", "0.3", "0.3,1,2", "Cannot read"),
    ],
)
def test_a_faulty_paper_is_named_and_left_out(bench, name, old, new, said):
    run_table()
    change(name, old, new)
    status, printed = bench("report", "--table", "acme-1")
    assert status == 0
    assert said in printed
    assert "Published" not in Path("bench-report/table-acme-1.md").read_text(encoding="utf-8")


def test_a_bundle_keeps_the_paper(bench):
    run_table()
    assert bench("export", "--out", "bundle")[0] == 0
    here, there = (bench("verify", "--json", "--results", at) for at in ("results", "bundle/results"))
    assert "acme-1" in there[1]
    assert there == here


def test_a_number_or_claim_that_matches_no_row_is_named_and_spelling_does_not_matter(bench):
    change("numbers.csv", "digits,100,er,", "Digits,100,ER,")
    change("numbers.csv", "100,der++", "100,der+")
    change("paper.toml", 'beats ER", better = { method = "der++" }', 'beats ER", better = { method = "DERpp" }')
    change("paper.toml", 'less", better = { method = "der++" }', 'less", better = { method = "gem" }')
    run_table()
    found = oclbench.verify("acme-1").as_json()
    assert ([cell["n"] for cell in found["cells"]], [claim["seeds"] for claim in found["claims"]]) == ([5], [5])
    number, claim = found["unmatched"]
    assert number.startswith("Acme's Table 1, acc of der+ on digits, M=100 (90.00 ± 0.30)")
    assert claim.startswith("Acme's claim 'DER++ forgets less'")
    for command in ("verify", "report"):
        printed = bench(command, "--table", "acme-1")[1]
        assert number in printed
        assert claim in printed
