"""The docs' commands and snippets, from their own text."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from released.parsed import request_in

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SHELL_VARIABLES = {"$rate": "0.06", "$kind": "exact"}
MADE_BY_THE_READER = ("tuned.toml", "results/papers/")  # the tutorial and test_papers.py make these


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def commands(page):
    text = "\n".join(blocks(page, "sh")).replace("\\\n", " ")
    text = re.sub(r"\$\w+", lambda found: SHELL_VARIABLES.get(found[0], found[0]), text)
    return [shlex.split(line, comments=True) for line in re.findall(r"(?m)(?:^ *bench | oclbench (?=run))(.*)", text)]


@pytest.fixture(autouse=True)
def the_readers_files(monkeypatch, tmp_path, no_gpu_estimate):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copytree(ROOT / "examples/paper", ".", dirs_exist_ok=True)
    Path("mine.py").write_text(blocks(ROOT / "docs/adding-a-method.md", "python")[0])
    Path("smooth.py").write_text(blocks(ROOT / "README.md", "python")[0])


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_each_command_is_understood_and_each_run_can_be_planned(bench, page):
    for words in commands(page):
        request_in(words)
        if words[0] in ("run", "tune") and not any(word.startswith(MADE_BY_THE_READER) for word in words):
            # With Slurm nothing is timed. It takes no --stop-after, and weighing shards takes real steps.
            line = re.sub(r" --(stop-after|shard) \S+| --debug", "", shlex.join(words))
            status, printed = bench(*shlex.split(line), "--dry-run", "--executor", "slurm")
            assert status == 0, (words, printed)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_snippets_run(page):
    Path("snippets.py").write_text("\n".join(blocks(page, "python")))
    done = subprocess.run([sys.executable, "snippets.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_each_link_leads_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
                assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
                    page.name
                )
