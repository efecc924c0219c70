"""The commands and snippets of today's manual, and of a frozen copy of the released one, from their own text."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import flags_in

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RELEASED = ROOT / "tests/released/manual"
SHELL_VARIABLES = {"$rate": "0.06", "$kind": "exact"}
MADE_BY_THE_READER = ("tuned.toml", "results/papers/")  # the tutorial and test_papers.py make these


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def commands(page):
    text = "\n".join(blocks(page, "sh")).replace("\\\n", " ")
    text = re.sub(r"\$\w+", lambda found: SHELL_VARIABLES.get(found[0], found[0]), text)
    return [shlex.split(line, comments=True) for line in re.findall(r"(?m)(?:^ *bench | oclbench (?=run))(.*)", text)]


def with_the_released(found):
    """Each of today's pages in which something is `found`, and each released one that has something else."""
    today = {page.name: found(page) for page in PAGES}
    released = [page for page in sorted(RELEASED.glob("*.md")) if found(page) != today.get(page.name)]
    return [pytest.param(page, id=f"{page.parent.name}/{page.name}") for page in (*PAGES, *released) if found(page)]


@pytest.fixture
def the_readers_files(page, monkeypatch, tmp_path, no_gpu_estimate):
    root, manual = (RELEASED, RELEASED) if page.parent == RELEASED else (ROOT, ROOT / "docs")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    shutil.copytree(root / "examples", "examples")
    shutil.copytree(root / "examples/paper", ".", dirs_exist_ok=True)
    Path("mine.py").write_text(blocks(manual / "adding-a-method.md", "python")[0])
    Path("smooth.py").write_text(blocks(root / "README.md", "python")[0])


@pytest.mark.parametrize("page", with_the_released(commands))
def test_each_command_is_understood_and_each_run_can_be_planned(bench, page, the_readers_files):
    for words in commands(page):
        flags_in(words)
        if words[0] in ("run", "tune") and not any(word.startswith(MADE_BY_THE_READER) for word in words):
            # With Slurm nothing is timed. It takes no --stop-after, and weighing shards takes real steps.
            line = re.sub(r" --(stop-after|shard) \S+| --debug", "", shlex.join(words))
            status, printed = bench(*shlex.split(line), "--dry-run", "--executor", "slurm")
            assert status == 0, (words, printed)


@pytest.mark.parametrize("page", with_the_released(lambda page: blocks(page, "python")))
def test_the_snippets_run(page, the_readers_files):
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
