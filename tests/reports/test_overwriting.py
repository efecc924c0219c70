"""A report replaces its own files, and no others."""

from pathlib import Path

import pytest

from fakes import finish, table_file

OUT = Path("paper")


@pytest.fixture
def report(bench):
    runs = table_file('{ method = "er" }')

    def written(accuracy):
        for run in runs:
            finish(run, accuracy)
        return bench("report", "--tables-only", "--out", OUT)

    return written


def contents():
    return {path.name: path.read_bytes() for path in OUT.iterdir()}


@pytest.mark.parametrize("name", ["macros.tex", "report.tex", "index.html", "table-t.csv"])
@pytest.mark.parametrize("has_reported", [False, True])
def test_a_file_that_the_user_wrote_or_edited_is_kept(report, name, has_reported):
    OUT.mkdir()
    if has_reported:
        report(40)
    (OUT / name).write_text("mine")
    before = contents()
    status, printed = report(60)
    assert (status, name in printed, contents()) == (2, True, before)
    (OUT / name).rename(OUT / "kept.txt")
    assert report(60)[0] == 0
    assert (OUT / "kept.txt").read_text() == "mine"


@pytest.mark.parametrize("change", ["none", "line endings", "no list"])
def test_its_own_files_are_replaced(report, change):
    report(40)
    table = OUT / "table-t.tex"
    if change == "line endings":
        table.write_bytes(table.read_bytes().replace(b"\n", b"\r\n"))
    if change == "no list":
        (OUT / ".oclbench-written").unlink()
    assert (report(60)[0], "60.00" in table.read_text()) == (0, True)
