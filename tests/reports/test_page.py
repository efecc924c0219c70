"""What the page opens on, the order of the rest, and the commands that it gives."""

import html
import json
import re
import shlex
from pathlib import Path

import pytest

from fakes import RESULTS, finish, planned, table_file
from oclbench.records.record import Record
from oclbench_reports.report import write_report

COMMITTED = Path(__file__).parents[2] / "results"
NARROW = {"width": 8}


def page_of(results=RESULTS, out=Path("out"), hide=()):
    write_report(results, out, [], margin=2, figures=False, hide=hide)
    return (out / "index.html").read_text(encoding="utf-8")


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def between(page, start, end):
    assert start in page
    return page.partition(start)[2].partition(end)[0]


def sections(page):
    return re.findall(r'<h2 id="(\w+)"', page)


def planned_by(bench, command):
    status, printed = bench(*shlex.split(html.unescape(command))[1:], "--dry-run", "--json", "--executor", "slurm")
    assert status == 0, printed
    return {run["id"] for run in json.loads(printed)["runs"]}


@pytest.fixture(scope="module")
def committed(tmp_path_factory):
    return page_of(COMMITTED, tmp_path_factory.mktemp("report"))


def test_the_committed_results_open_on_the_papers_and_name_nothing_by_a_hash(committed):
    assert sections(committed)[:2] == ["papers", "rankings"]
    text = words(between(committed, "<main>", "</main>"))
    assert "With gradients grouped, width 8" in text
    assert not re.findall(r"\S*-set-[0-9a-f]{6}", text)
    targets = set(re.findall(r'(?:href="#|data-cell=")([^"]+)', committed))
    assert targets <= set(re.findall(r' id="([^"]+)"', committed))


def test_the_leaderboard_is_not_among_the_tables_with_nothing_run(committed):
    unrun = re.findall(r"bench run --table ([^<]+)", between(committed, 'class="plain stacked unrun"', "</table>"))
    assert "pocl-10" in unrun
    assert "leaderboard" not in unrun


def test_a_cells_command_plans_the_runs_that_it_shows(bench, committed):
    cell = between(committed, '<dialog id="1-set-883fed/cifar10/200/fairocl"', "</dialog>")
    shown = set(re.findall(r"<td>([0-9a-f]{16})</td>", cell))
    assert len(shown) >= 3
    assert planned_by(bench, between(cell, "<pre>", "</pre>")) == shown


def test_each_dot_opens_a_cell_of_the_table_that_it_stands_under(committed):
    charts = "".join(re.findall(r'(?s)<table class="chart.*?</table>', committed))
    groups = [
        (between(each, "#table-", '"'), re.findall(r'data-cell="([^/]+)', each)) for each in charts.split("<tbody>")[1:]
    ]
    assert len(groups) > 3
    assert all(set(opened) == {table} for table, opened in groups)


def test_a_table_that_ran_only_as_a_variation_first_gives_its_own_command(committed):
    section = between(committed, '<section id="table-1-set-883fed">', "</section>")
    assert re.findall(r"<code>(.*?)</code>", section)[0] == "bench run --table 1"


def test_a_ranking_has_costs_leaves_a_biased_mean_unranked_and_is_not_repeated():
    finals = {"sgd": 20, "er": 60, "der": 60, "der++": 90}
    runs = table_file(", ".join(f'{{ method = "{name}" }}' for name in finals), metrics='["forgetting"]')
    for run in runs:
        finish(run, finals[run.setup.method], seconds=7, images=100 * finals[run.setup.method])
    Record.of(next(run for run in runs if run.setup.method == "der++"), "diverged").save(RESULTS)
    Path("part.toml").write_text(Path("t.toml").read_text().replace('{ method = "sgd" }, ', ""))
    planned("part.toml")
    ranking = between(page_of(), '<h2 id="rankings">', "<h2")
    assert [words(line) for line in re.findall(r"(?s)<tr>.*?</tr>", ranking)[1:]] == [
        "1 ER 60.00 ± 0.00 3 6.0 0.0 0.00 7.0",
        "1 DER 60.00 ± 0.00 3 6.0 0.0 0.00 7.0",
        "3 SGD 20.00 ± 0.00 3 2.0 0.0 0.00 7.0",
        "– DER++ (diverged) 90.00 ± 0.00 2 9.0 0.0 0.00 7.0",
    ]


def test_a_papers_claims_numbers_and_variations(bench):
    part = {"datasets": ["cifar10"], "buffers": [200], "seeds": [0, 1, 2]}
    # Table 1 prints 46.33 for ER, 57.54 for ER-MKD and 58.65 for FairOCL.
    finals = {"er": [20, 21, 22], "er-mkd": [57.44, 57.54, 57.64], "fairocl": [67.44, 67.64, 67.84]}
    for run in planned("1", methods=list(finals), **part):
        finish(run, finals[run.setup.method][run.seed])
    for run in planned("1", methods=["er"], overrides=NARROW, **part):
        finish(run, 10)
    page = page_of()

    overview = words(between(page, 'class="plain overview">', "</table>"))
    assert overview.startswith("FairOCL 1 of 7 claims tested: 1 supported.")
    assert "RAR Not run yet: 4 claims" in overview
    assert "<h3>RAR</h3>" not in page
    # The gains are 10.0, 10.1 and 10.2, and t(2) is 4.303.
    assert "supported +10.10 [+9.85, +10.35] in final accuracy, 3 seeds" in words(page)

    chart = between(page, '<table class="chart', "</table>")
    reach = int(re.search(r"<span>\+(\d+)", chart)[1])
    for name, difference, verdict in (("ER", 21 - 46.33, "lower"), ("FairOCL", 67.64 - 58.65, "higher")):
        mark = between(chart, f"<tr><th>{name}</th>", "</td>")
        low, high = map(float, re.search(r'"interval" x1="(.*?)%" x2="(.*?)%"', mark).groups())
        dot = float(between(mark, 'cx="', "%"))
        assert (f'class="{verdict}"' in mark, low < dot < high) == (True, True)
        assert (dot - 50) / 47 * reach == pytest.approx(difference, abs=0.1)
    assert "<th>ER</th>" not in between(page_of(hide=["er"]), '<table class="chart', "</table>")

    shares = [int(part) / int(whole) for part, whole in re.findall(r"<small>(\d+) of (\d+) cells", page)]
    assert shares[1:] and shares == sorted(shares, reverse=True)
    table = words(between(page, '<section id="table-1">', "</article>"))
    assert re.search(r"ER 21\.00 .* With width 8 .* --table 1 --set width=8 .* ER 10\.00", table)
    assert "GSA" not in table

    row = between(page, "<td>POCL Table 6", "</tr>")
    assert f"<td>{len(planned_by(bench, between(row, '<code>', '</code>')))} runs" in row


def test_a_claim_with_many_tests_is_summed_up():
    columns = {"datasets": ["cifar10", "cifar100"], "buffers": [200, 500, 1000], "seeds": [0, 1, 2]}
    for run in planned("1", methods=["er-mkd", "fairocl"], **columns):
        gain = (-5 if run.setup.buffer == 200 else run.setup.buffer / 100) + (run.seed - 1) / 10
        finish(run, 50 + gain * (run.setup.method == "fairocl"))
    text = words(page_of())
    assert "1 of 7 claims tested: 1 mixed." in text
    assert "3 supported 1 contradicted Gains from −5.00 to +10.00 in final accuracy" in text
    assert "Supported in 3, contradicted in 1" in Path("out/report.tex").read_text()


def test_a_users_project_opens_on_their_tables_and_names_what_was_left_out():
    for run in table_file('{ method = "er" }, { method = "sgd" }'):
        finish(run)
    assert sections(page_of()) == ["own", "rankings", "unrun"]

    finish(planned("pocl-6", methods=["er"], seeds=[0])[0])
    (RESULTS / "plugins").mkdir()
    (RESULTS / "plugins" / "cut.plugin").write_text("{")
    page = page_of(RESULTS.resolve())
    assert sections(page)[:4] == ["own", "papers", "rankings", "tables"]
    assert "plugins/cut.plugin" in between(page, '<h2 id="problems">', "</main>")
    assert str(Path.cwd()) not in page
    document = Path("out/report.tex").read_text()
    assert document.index("table-t.tex") < document.index("What the results say")


def test_a_renamed_heading_and_a_rank_reach_the_table_the_ranking_and_the_cell():
    more = 'rank = "acc"\nheadings = { Acc = "Top-1", Digits = "UCI" }'
    for run in table_file('{ method = "sgd" }, { method = "er" }', more, buffers=(20, 50)):
        finish(run, 60 if run.setup.method == "er" else 20)
    assert "rankings" not in sections(page_of())
    for run in planned("demo", methods=["er", "der++"], seeds=[0]):
        finish(run)
    page = page_of()
    table = words(between(page, '<section id="table-t">', "</section>"))
    assert re.search(r"UCI, Top-1 ↑.* Mean rank ER 60\.00 .* 1\.00 SGD .* 2\.00 Mean", table)
    assert re.search(r"UCI, M=20 T.* Method Top-1 ↑", words(between(page, '<h2 id="rankings">', "<h2")))
    assert "Top-1 60.00 ± 0.00 \\benchcell{t/digits/20/er/acc}" in words(page)
