"""The report in the programs that read it: pdflatex and a browser."""

import contextlib
import csv
import re
import subprocess
from pathlib import Path

import pytest

from fakes import RESULTS, finish, finish_plausibly, planned, pretend_prepared, table_file
from oclbench.cli.main import main
from oclbench.records.record import Record
from oclbench.specs.tables import ILLUSTRATIONS, table_ids
from oclbench_reports.figures import Undrawn, catalogue
from oclbench_reports.figures.catalogue import plan_figures
from support import program

HOSTILE = r"=1+1 [a] *b* 50% $x_y$ & #1 \input{evil} <script>document.title='run'</script> | 日本 --c"


def compile_tex(name):
    """The log. It must have no error, and nothing that runs over a margin or a page."""
    command = [program("pdflatex"), "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", name]
    done = subprocess.run(command, cwd="bench-report", capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert not re.findall(r"Overfull.*|Float too large.*", done.stdout)


def text_of(pdf):
    return subprocess.run([program("pdftotext"), "-layout", pdf, "-"], capture_output=True, text=True).stdout


@contextlib.contextmanager
def opened_page():
    chromium = program("chromium", "chromium-browser", "google-chrome")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page, requested = browser.new_page(), []
        page.on("request", lambda request: requested.append(request.url))
        address = Path("bench-report/index.html").resolve().as_uri()
        page.goto(address)
        yield page
        assert [url for url in requested if not url.startswith("data:")] == [address]
        browser.close()


def largest_of_each_kind(figures):
    """The one with most rows is the likeliest to overflow, and the others cost a second each to draw."""
    largest = {}
    for figure in figures:
        if isinstance(figure, Undrawn):
            continue
        drawn = figure.plot.args[0]
        is_unique = not isinstance(drawn, list) or figure.name.startswith("sweep")
        kind = figure.name if is_unique else figure.plot.func
        size = 0 if is_unique else (len(drawn), drawn[0].records[0].tasks)
        if kind not in largest or size > largest[kind][0]:
            largest[kind] = size, figure
    return [figure for _, figure in largest.values()]


def test_every_table_and_kind_of_figure_compiles_with_no_type_3_font(monkeypatch):
    program("pdflatex")
    monkeypatch.setattr("os.fsync", lambda _: None)
    monkeypatch.setattr(catalogue, "plan_figures", lambda *given: largest_of_each_kind(plan_figures(*given)))
    monkeypatch.setattr("oclbench_reports.writers.document.trimmed", lambda sheet: sheet)  # so each file is included
    pretend_prepared()
    large = ["ccl-dc-3", "mkd-3", "mose-1"]  # records of 100 tasks are slow to make up
    names = [name for name in table_ids() if name not in ("1", *large)]  # Table 2 has Table 1's runs, and fills it
    smoke = planned("3", "pocl-4", "readings", smoke=True, seeds=[0])
    few = planned(*large, seeds=[0], datasets=["cifar100"], buffers=[5000])
    for number, run in enumerate([*planned(*names, seeds=[0, 1, 2]), *smoke, *few]):
        if number % 97 == 0:
            Record.of(run, "diverged").save(RESULTS)
        elif number % 89:
            finish_plausibly(run)
    assert main(["run", "--table", *ILLUSTRATIONS, "--smoke"]) == 0
    assert main(["report"]) == 0

    compile_tex("report.tex")
    document = Path("bench-report/report.tex").read_text()
    assert all(rf"\input{{table-{name}.tex}}" in document for name in table_ids())
    figures = set(re.findall(r"includegraphics\{(.*)\.pdf", document))
    kinds = ("task-confusion-published", "task-weights", "per-task", "stream", "radar", "sweep", "cost", *ILLUSTRATIONS)
    assert all(any(name.startswith(kind) for name in figures) for kind in kinds)
    assert figures == {path.stem for path in Path("bench-report").glob("*.png")}
    fonts = subprocess.run([program("pdffonts"), "bench-report/report.pdf"], capture_output=True, text=True).stdout
    assert "DejaVuSans" in fonts
    assert "Type 3" not in fonts


def test_a_table_and_a_macro_work_in_a_two_column_paper(bench):
    for run in planned("1", datasets=["cifar10"]):
        finish(run, 40 + run.seed)
    Record.of(planned("1", datasets=["cifar10"], methods=["er"], buffers=[200], seeds=[5])[0], "diverged").save(RESULTS)
    order = {"class_order": list(range(99, -1, -1))}
    finish(planned("1", methods=["er"], datasets=["cifar100"], buffers=[1000], seeds=[0], overrides=order)[0])
    bench("report", "--tables-only")
    (varied,) = Path("bench-report").glob("table-1-set-*.tex")
    paper = r"""\documentclass[twocolumn]{article}\usepackage{amssymb,booktabs,graphicx}\input{macros}\begin{document}
        We get \benchcell{KEY}, or \benchmean{KEY} alone.\input{table-1}\input{table-6}
        ER gets \benchmean{1/cifar10/200/er/acc} here.\input{VARIED}\end{document}""".replace("VARIED", varied.name)
    Path("bench-report/paper.tex").write_text(paper.replace("KEY", "1/cifar10/200/der++/acc"))
    compile_tex("paper.tex")
    text = "".join(text_of("bench-report/paper.pdf").split())
    assert "Weget42.00±1.58,or42.00alone" in text
    assert "42.00†" in text.partition("ERgets")[2][:20]
    Path("bench-report/paper.tex").write_text(paper.replace("KEY", "1/cifar100/1000/er/acc"))
    with pytest.raises(AssertionError, match="No result for the cell"):
        compile_tex("paper.tex")


def test_a_cell_opens_to_its_seeds_settings_verdict_and_command(bench):
    for run in planned("3", methods=["er"], seeds=[0, 1, 2]):
        finish(run, 20 + run.seed)
    bench("report", "--table", "1", "figure-3")
    with opened_page() as page:
        assert not page.locator("dialog[open]").count()
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.locator("#table-1").get_by_role("button", name="21.00").click()
        shown = page.locator("dialog[open]").inner_text()
        for expected in ("20.00", "22.00", "replay_batch=64", "lower", "46.33 ± 2.42", "--buffer 200 --seeds 0,1,2"):
            assert expected in shown
        assert (
            page.evaluate("[...document.images].every(image => image.naturalWidth > 0) && document.images.length") == 3
        )


def test_by_keyboard_on_a_phone_a_cell_gives_its_own_key_and_closes_with_back_or_escape(bench):
    rows, more = '{ method = "er" }, { method = "der", baseline = "ER" }', 'figures = ["stream"]\nstyle.width = 6.8'
    for run in table_file(rows, more, metrics='["acc", "forgetting"]'):
        finish(run, 20 + run.seed * (1 + (run.setup.method == "der")))
    bench("report")
    with opened_page() as page:
        page.set_viewport_size({"width": 390, "height": 700})
        page.context.grant_permissions(["clipboard-read"])
        focused, dialog = page.locator(":focus"), page.locator("dialog[open]")
        page.get_by_role("link", name="Your tables").press("Enter")
        address = page.url
        # DER forgets 90 - 22, which is 1 less than ER.
        for text, key, close in (
            ("68.00", "t/digits/20/der/forgetting", page.go_back),
            ("-1.00", "t/digits/20/der/forgetting/gain", lambda: page.keyboard.press("Escape")),
        ):
            for _ in range(20):
                page.keyboard.press("Tab")
                if focused.inner_text().startswith(text):
                    break
            for press in ("Enter", "Tab", "Enter"):
                page.keyboard.press(press)
            assert focused.inner_text() == "Copied"
            assert page.evaluate("navigator.clipboard.readText()") == rf"\benchcell{{{key}}}"
            assert rf"\benchdefine{{{key}}}{{{text}}}" in Path("bench-report/macros.tex").read_text()
            close()
            page.wait_for_function("!history.state && document.activeElement.dataset.cell")
            assert (focused.inner_text()[:5], page.url) == (text, address)
        page.go_forward()
        assert "DER on" in dialog.inner_text()

        linked = page.locator(".files a").evaluate_all("links => links.map(link => link.getAttribute('href'))")
        assert {Path(name).suffix for name in linked} >= {".tex", ".csv", ".pdf"}
        assert all(Path("bench-report", name).is_file() for name in linked)
        assert page.evaluate("[document.documentElement.scrollWidth, document.images[0].width > 700]") == [390, True]
        page.goto(f"{address.partition('#')[0]}#table-t")
        assert 0 <= page.locator("article h3").bounding_box()["y"] < 100


@pytest.fixture
def hostile_report(bench):
    quoted = '"' + HOSTILE.replace("\\", "\\\\") + '"'
    table = """
        title = TEXT
        caption = TEXT
        protocol = "demo"
        metrics = ["acc"]
        figures = ["stream", "task-confusion"]
        rows = [{ method = "er", label = TEXT }, { method = "sgd", label = "[x]" }, { method = "der", label = "*" }]
        columns = [{ dataset = "micro", buffers = [5], label = TEXT }]
    """
    Path("mine.toml").write_text(table.replace("TEXT", quoted), encoding="utf-8")
    for run in planned("mine.toml", seeds=[0]):
        finish(run)
    assert bench("report")[0] == 0


def test_text_stays_text_in_csv_and_markdown(hostile_report):
    with Path("bench-report/table-mine.csv").open(encoding="utf-8") as file:
        assert next(csv.DictReader(file))["row"] == f"'{HOSTILE}"
    line = Path("bench-report/table-mine.md").read_text(encoding="utf-8").splitlines()[4]
    label, _ = re.split(r"(?<!\\)\|", line)[1:-1]
    assert not re.search(r"[<*_\[$]", re.sub(r"\\.", "", label))
    assert re.sub(r"\\(.)", r"\1", label).strip() == HOSTILE


def test_text_stays_text_in_latex(hostile_report):
    compile_tex("report.tex")
    text = text_of("bench-report/report.pdf")
    assert all(part in text for part in ("[a] *b* 50%", r"\input{evil}", "[x]", "(U+65E5)"))


def test_text_stays_text_on_the_page(hostile_report):
    with opened_page() as page:
        assert (page.title(), page.locator("script").count()) == ("oclbench report", 1)
        assert page.locator(".sheet tbody th").first.inner_text() == HOSTILE
