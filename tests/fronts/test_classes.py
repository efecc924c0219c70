"""A method that a notebook cell or a script defines."""

import subprocess
import sys
from pathlib import Path

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import oclbench

IMPORTS = "import oclbench, torch\nfrom torch.nn import functional as F\nfrom oclbench import Method, Options, option"
HELPERS = """
SMOOTHING = 0.1

def smoothed(logits, labels):
    return F.cross_entropy(logits, labels, label_smoothing=SMOOTHING)

class MineOptions(Options):
    scale: float = option(1.0, "the weight of the loss", gt=0)
"""
METHOD = """
class Mine(Method):
    name = "mine"
    options: MineOptions

    def step(self, batch):
        joined = batch + self.buffer.draw(10)
        loss = self.options.scale * smoothed(self.logits(joined), joined.labels)
        self.descend(loss)
        self.buffer.add(batch)
        return loss
"""
CELL = 'dataset="micro", buffer=20, protocol="demo", jobs=1'
PLAN = f'oclbench.run(Mine, {CELL}, dry_run=True, executor="slurm").id.item()'


@pytest.fixture
def cell(monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = InteractiveShell(config=Config({"HistoryManager": {"enabled": False}}))

    def run(*texts):
        for text in texts:
            (result := shell.run_cell(text, store_history=True)).raise_error()
        return result.result

    run(IMPORTS, HELPERS, METHOD)
    return run


def test_it_trains_and_is_stale_once_a_changed_version_has(cell):
    first = cell(f"oclbench.run(Mine, {CELL})")
    assert first.acc.item() > 60
    cell("SMOOTHING = 0.2", f"oclbench.run(Mine, {CELL})")
    assert oclbench.load_records().set_index("id").stale.to_dict() == {first.id.item(): True, cell(PLAN): False}


def test_its_id_follows_its_code_and_nothing_else(cell):
    first = cell(PLAN)
    assert cell("unrelated = 3", METHOD.replace("    def step", "    # a comment\n    def step"), PLAN) == first
    changes = [("draw(10)", "draw(11)"), ("=SMOOTHING", "=SMOOTHING / 2"), ("option(1.0", "option(2.0")]
    others = {cell(HELPERS.replace(*change), METHOD.replace(*change), PLAN) for change in changes}
    assert len(others - {first}) == 3


def test_a_script_gives_the_notebooks_id(cell):
    Path("script.py").write_text(f"{IMPORTS}\n{HELPERS}\n{METHOD}\nprint({PLAN})")
    assert subprocess.check_output([sys.executable, "script.py"], text=True).splitlines()[-1] == cell(PLAN)


def test_a_subclass_runs_beside_its_base_and_a_built_in_class(cell):
    cell("from oclbench_methods.er import ER", "class Other(Mine):\n    name = 'other'")
    plan = cell(f'oclbench.run([ER, Mine, Other], {CELL}, dry_run=True, executor="slurm")')
    assert plan.method.tolist() == ["er", "mine", "other"]


def test_it_can_be_checked(cell):
    checks = cell(METHOD.replace("        self.descend(loss)\n", ""), "oclbench.check(Mine)")
    assert checks.set_index("claim").status["It learns"] == "failed"


def test_a_value_that_cannot_enter_the_id_is_named(cell):
    with pytest.raises(oclbench.InputError, match="uses 'SMOOTHING', a Tensor"):
        cell("SMOOTHING = torch.tensor(0.1)", PLAN)
