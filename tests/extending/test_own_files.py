"""A record is reused only while all that its plug-in read is unchanged, and a kept model belongs to its record."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import oclbench
from oclbench.specs.plugins import LOADED

METHOD = """
import importlib, json, os, sys
from pathlib import Path
from oclbench import Method
{top}

class Mine(Method):
    name = "mine"

    def step(self, batch):
        count = {count}
        loss = self.cross_entropy(batch + self.buffer.draw(count) if count else batch)
        self.descend(loss)
        self.buffer.add(batch)
        return loss
"""
RUN = ["run", "--protocol", "demo", "--dataset", "micro", "--buffer", 20, "--seeds", 1, "--plugin", "mine.py"]
FROM_THE_ENVIRONMENT = METHOD.format(top="", count="int(os.environ.get('REPLAYED', 32))")


def counts(bench):
    found = json.loads(bench("status", "--json")[1])["counts"]
    return {state: count for state, count in found.items() if count}


@pytest.mark.parametrize(
    ("top", "count", "file", "text"),
    [
        ("COUNT = json.load(open('config.json'))", "COUNT", "config.json", "{}"),
        ("", "int(Path('count.txt').read_text())", "count.txt", "{}"),
        ("sys.path.append('lib')", "importlib.import_module('by_name').COUNT", "lib/by_name.py", "COUNT = {}"),
    ],
)
def test_a_run_is_done_again_once_a_file_that_it_read_has_changed(bench, monkeypatch, top, count, file, text):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("lib").mkdir()
    Path("mine.py").write_text(METHOD.format(top=top, count=count))
    Path(file).write_text(text.format(32))
    assert bench(*RUN)[0] == 0
    assert oclbench.load_records().acc.item() > 80
    assert "1 done, 0 to run" in bench(*RUN)[1]
    Path(file).write_text(text.format(0))
    assert counts(bench) == {"stale": 1}
    assert oclbench.load_records(oclbench.export() / "results").stale.item()
    assert "a file that the plug-in read has changed" in bench(*RUN)[1]
    assert oclbench.load_records()[["acc", "stale"]].values.tolist() == [[pytest.approx(50, abs=3), False]]


def test_a_file_that_was_missing_counts_once_it_is_there(bench):
    top = "try:\n    COUNT = json.load(open('local.json'))\nexcept OSError:\n    COUNT = 32"
    Path("mine.py").write_text(METHOD.format(top=top, count="COUNT"))
    bench(*RUN)
    assert "1 done, 0 to run" in bench(*RUN)[1]
    Path("local.json").write_text("0")
    bench(*RUN)
    assert oclbench.load_records().acc.item() < 55
    assert "- the file local.json" in (oclbench.export() / "README.md").read_text()


def test_a_folder_that_was_moved_away_from_its_plugin_says_so(bench):
    Path("mine.py").write_text(FROM_THE_ENVIRONMENT)
    bench(*RUN)
    Path("mine.py").write_text("def (")
    assert counts(bench) == {"stale": 1}
    shutil.move("results", "old/results")
    assert "cannot be checked" in bench("status", "--results", "old/results")[1]


def git(*arguments):
    who = ["-c", "user.name=t", "-c", "user.email=t@example.org"]
    subprocess.run(["git", *who, *arguments], check=True, capture_output=True)


def test_folders_merge_and_a_model_stays_with_its_record(bench, monkeypatch):
    Path("mine.py").write_text(FROM_THE_ENVIRONMENT)
    git("init", "-b", "main")
    git("commit", "--allow-empty", "-m", "start")
    for branch, replayed, more in (("kept", "32", ["--keep-model"]), ("newer", "0", []), ("failed", "x", [])):
        git("switch", "-c", branch, "main")
        shutil.rmtree("results", ignore_errors=True)
        monkeypatch.setenv("REPLAYED", replayed)
        bench(*RUN, *more)
        git("add", "results")
        git("commit", "-m", branch)
        shutil.copytree("results", "copied", dirs_exist_ok=True)
    git("merge", "kept")
    assert oclbench.load_records().acc.item() > 80
    assert oclbench.load_model("mine").class_order
    git("merge", "newer")
    for folder in ("results", "copied"):
        assert "an older copy of a run, with other results" in bench("status", "--results", folder)[1]
        assert oclbench.load_records(folder).acc.item() < 55
        with pytest.raises(oclbench.InputError, match="kept no model"):
            oclbench.load_model("mine", results=folder)


def test_code_from_a_results_folder_runs_only_if_it_is_trusted(bench):
    Path("mine.py").write_text(METHOD.format(top="Path('ran').touch()", count=32))
    bench(*RUN, "--keep-model")

    def load(**arguments):
        for digest in [digest for digest, plugin in LOADED.items() if plugin.name == "mine.py"]:
            del LOADED[digest]
            sys.modules.pop(f"oclbench_plugin_{digest}", None)
        Path("ran").unlink(missing_ok=True)
        return oclbench.load_model("mine", **arguments)

    with pytest.raises(oclbench.InputError, match="trust=True"):
        load()
    assert not Path("ran").exists()
    assert load(plugins=["mine.py"]).method.name == load(trust=True).method.name == "mine"
    (archived,) = Path("results/plugins").glob("*.plugin")
    archived.write_text(archived.read_text().replace("count = 32", "count = 33"))
    with pytest.raises(oclbench.InputError, match="was altered"):
        load(trust=True)
    assert not Path("ran").exists()


def test_a_scripts_class_is_kept_with_its_model_and_its_values_stay_out_of_an_export(bench, monkeypatch):
    top = "import oclbench\n__author__, TOKEN, LOGS = 'A. Nonymous', os.environ['MINE'], os.path.abspath('logs')"
    run = "oclbench.run(Mine, 'micro', 20, protocol='demo', keep_model=True, jobs=1)"
    Path("script.py").write_text(METHOD.format(top=top, count="len([__author__, TOKEN, LOGS])") + run)
    monkeypatch.setenv("MINE", "swordfish")
    subprocess.run([sys.executable, "script.py"], check=True, capture_output=True)
    Path("script.py").unlink()
    with pytest.raises(oclbench.InputError, match="trust=True"):
        oclbench.load_model("mine")
    model = oclbench.load_model("mine", trust=True)
    batch = next(model.batches("test", 1000))
    right = (model.predict(batch.images).argmax(1) == batch.labels).float().mean().item()
    assert 100 * right == pytest.approx(oclbench.load_records().image_acc.item())
    everything = "".join(path.read_text() for path in oclbench.export().rglob("*") if path.is_file())
    assert "def step" in everything
    assert not any(text in everything for text in ("swordfish", "Nonymous", str(Path.cwd())))
