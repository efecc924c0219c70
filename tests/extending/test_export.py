"""A bundle is whole or absent, and has every file of its plug-ins."""

import errno
import os
import signal
from pathlib import Path

import pytest

from oclbench.exchange import bundle
from oclbench.exchange.matrix import imported_record
from oclbench.records.kept import ArchivedPlugin
from oclbench.records.record import Record

RESULTS = Path("results")


@pytest.fixture(autouse=True)
def one_record(own_folder):
    imported_record([[90], [60, 80]], "Theirs", "cifar10", 200, 0).save(RESULTS)


def names_in(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


def archive(digest, sources):
    """A plug-in, with a record that used it."""
    ArchivedPlugin(name="main.py", digest=digest, origin=f"../{digest}.py", sources=sources).save(RESULTS)
    record = imported_record([[90], [60, 80]], digest, "cifar10", 200, 0)
    record.model_copy(update={"plugins": {"main.py": digest}}).save(RESULTS)


def fill_the_disk(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("out", ["bundle", "bundle.zip"])
@pytest.mark.parametrize(
    ("accident", "status", "message"),
    [
        (fill_the_disk, 1, "No space left on device. Free some space"),
        (lambda *_: signal.raise_signal(signal.SIGTERM), 143, "stopped"),
    ],
)
def test_an_export_that_ends_early_leaves_nothing(bench, monkeypatch, out, accident, status, message):
    with monkeypatch.context() as patch:
        patch.setattr(bundle, "_readme", accident)
        ended, printed = bench("export", "--out", out)
    assert (ended, names_in()) == (status, ["results"])
    assert message in printed
    assert bench("export", "--out", out)[0] == 0
    assert names_in() == [out, "results"]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_killed_export_is_no_bundle_and_is_cleared_by_the_next(bench):
    if (child := os.fork()) == 0:
        try:
            bundle._readme = lambda *_: signal.raise_signal(signal.SIGKILL)
            bench("export", "--out", "bundle")
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert not Path("bundle").exists()
    assert bench("export", "--out", "bundle")[0] == 0
    assert names_in() == ["bundle", "results"]


@pytest.mark.parametrize("standing_in", [".", "empty"])
def test_an_empty_folder_is_filled(bench, monkeypatch, standing_in):
    (out := Path("empty").resolve()).mkdir()
    results = RESULTS.resolve()
    monkeypatch.chdir(standing_in)
    assert bench("export", "--out", out, "--results", results)[0] == 0
    assert names_in(os.path.relpath(out)) == ["README.md", "requirements.txt", "results"]


def test_each_version_keeps_its_own_files_inside_the_bundle_and_report_runs_none(bench):
    main = "open('ran', 'w')\nimport helper\n"
    versions = {
        "one": {"main.py": main, "helper.py": "# coding: latin-1\nNAME = 'é'\n", "parts/helper.py": "X = 1\n"},
        "two": {"main.py": main, "helper.py": "NAME = 'ł'\n"},
    }
    strays = {"../../../../outside.py": "", str(Path("absolute.py").resolve()): "", "main.py/under.py": ""}
    for digest, sources in versions.items():
        archive(digest, sources | strays)
    status, printed = bench("export", "--out", "bundle", "--allow-identifying")
    assert status == 0
    assert all(f"left out {name}" in printed for name in strays)
    written = {path.as_posix() for path in Path().rglob("*.py")}
    assert written == {f"bundle/plugins/{digest}/{name}" for digest, sources in versions.items() for name in sources}
    for digest, letter in (("one", "é"), ("two", "ł")):
        exec(Path("bundle/plugins", digest, "helper.py").read_bytes(), values := {})
        assert values["NAME"] == letter
    assert bench("report", "--results", "bundle/results", "--tables-only")[0] == 0
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("line", "is_telling"),
    [
        ("__author__ = 'A. Nonymous'", True),
        ("# Author: A. Nonymous", True),
        ("# write to a.nonymous@cs.example.edu", True),
        ("LOGS = '/mnt/lab7/logs'", True),
        (r"LOGS = r'C:\Users\anon'", True),
        ("WANDB_API_KEY = 'f00ba7'", True),
        ("login('from-the-environment')", True),
        ("@torch.no_grad()\ndef f(x, w):\n    return x@w.T + x@self.fc(x) / w / 2", False),
        ("#!/usr/bin/env python\n# https://arxiv.org/abs/2004.07211\nclass_token = None", False),
    ],
)
def test_an_export_is_refused_if_any_text_is_telling(bench, monkeypatch, line, is_telling):
    monkeypatch.setenv("LAB_TOKEN", "from-the-environment")
    archive("one", {"main.py": f"import torch\n{line}\n"})
    status, printed = bench("export")
    assert (status, Path("bench-export").exists()) == ((2, False) if is_telling else (0, True)), printed


def test_records_are_scanned_too(bench):
    record = imported_record([[90]], "Mine", "cifar10", 200, 0)
    record.model_copy(update={"options": {"weights": "/mnt/lab7/weights.pt"}}).save(RESULTS)
    status, printed = bench("export")
    assert (status, "/mnt/lab7/weights.pt" in printed) == (2, True)


def test_only_what_a_report_needs_leaves(bench):
    paper = 'name = "Acme"\nprefix = "acme-"\nruns = 3\ntables = ["acme-1.toml"]\n'
    files = {"paper.toml": paper, "numbers.csv": "table\n", "acme-1.toml": "", "notes.txt": "", ".git/config": ""}
    for name, text in files.items():
        (path := RESULTS / "papers/acme" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    archive("abandoned", {"main.py": "OLD = 1"})
    Path("abandoned.py").write_text("NEW = 1")
    assert bench("export")[0] == 0
    assert names_in("bench-export/results/papers/acme") == ["acme-1.toml", "numbers.csv", "paper.toml"]
    assert names_in("bench-export") == ["README.md", "requirements.txt", "results"]
    assert names_in("bench-export/results/cifar10") == ["theirs"]


def test_every_field_of_a_record_is_listed_or_knowingly_left_out():
    assert set(Record.model_fields) - set(bundle._FIELDS) == {"error", "created", "is_shipped"}
