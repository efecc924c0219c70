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


def test_a_value_that_cannot_be_copied_is_named(cell):
    with pytest.raises(oclbench.InputError, match="uses 'SMOOTHING', which cannot be copied"):
        cell("import threading; SMOOTHING = threading.Lock()", PLAN)


def test_a_change_to_a_built_in_class_is_refused(cell, monkeypatch):
    monkeypatch.setattr("oclbench_methods.er.ER.step", lambda self, batch: None)
    with pytest.raises(oclbench.InputError, match=r"ER\.step was replaced"):
        cell("from oclbench_methods.er import ER", PLAN.replace("Mine", "ER"))


def test_the_users_class_is_left_as_it_is(cell):
    step = cell("Mine.step")
    cell(PLAN)
    assert cell("Mine.step, Mine.__module__, Mine.__qualname__") == (step, "__main__", "Mine")


ASKING = """
from __future__ import annotations
import dataclasses, enum, functools, types
import numpy as np, torch, oclbench
import knobs, lab.deep
from lab.deep import Settings, get
from random import choice

class Own(oclbench.Options):
    scale: float = oclbench.option(1.0, "unused")

@dataclasses.dataclass
class Config:
    count: int = 1

class Kind(enum.Enum):
    ONE = 1
    TWO = 2

CONFIG, KIND, TENSOR, ARRAY, SPACE = Config(), Kind.ONE, torch.ones(1), np.ones(1), types.SimpleNamespace(n=1)
NAMES, FACTOR, PARTIAL, LAYER = {"a", "b", "c"}, 1, functools.partial(max, 0, 1), torch.nn.Dropout(1)

@functools.cache
def cached():
    return FACTOR

def made(number):
    return lambda: number

CLOSED = made(1)

class Base(oclbench.Method):
    model_count = 1

class Mine(Base):
    name = "mine"
    needs = frozenset({oclbench.Need.TASKS, oclbench.Need.OWN_STORE})
    options: Own
    later: Kind
    count = 1

    def patched(self, default=1):
        return default

    @functools.cached_property
    def kept(self):
        return cached()

    @torch.no_grad()
    def step(self, batch):
        import late
        values = [self.count, self.model_count, self.patched(), self.kept, CONFIG.count, KIND.value]
        values += [TENSOR[0], ARRAY[0], SPACE.n, len(NAMES) - 2]
        values += [PARTIAL(), LAYER.p, CLOSED(), knobs.N, lab.deep.N, get(), Settings.n, late.N]
        return int(max(values)) * choice([1])
"""
CHANGES = [
    "Mine.count = 2",
    "Base.model_count = 2",
    "Mine.patched = lambda self: 2",
    "Mine.patched.__defaults__ = (2,)",
    "FACTOR = 2",
    "CONFIG.count = 2",
    "KIND = Kind.TWO",
    "TENSOR += 1",
    "ARRAY[0] = 2",
    "SPACE.n = 2",
    "NAMES.add('d')",
    "PARTIAL = functools.partial(max, 0, 2)",
    "LAYER.p = 2",
    "CLOSED = made(2)",
    "knobs.N = 2",
    "lab.deep.N = 2",
    "Settings.n = 2",
    "import late; late.N = 2",
]
SENDING = """
import pickle, sys
from oclbench.api.classes import plugin_of
plugins = []
for change in ["", *sys.argv[1:]]:
    for name in ("knobs", "lab", "lab.deep", "late"):
        sys.modules.pop(name, None)
    exec(open("asking.py").read())
    exec(change)
    plugins.append(plugin_of(Mine))
print(*(plugin.digest for plugin in plugins))
open("sent", "wb").write(pickle.dumps([pickle.dumps(plugin) for plugin in plugins]))
"""
RECEIVING = """
import pickle, sys, oclbench
from oclbench.training.registry import parts_of
for sent in pickle.load(open("../sent", "rb")):
    sys.modules.pop("late", None)
    mine = parts_of(pickle.loads(sent), oclbench.Method)["mine"]
    print(object.__new__(mine).step(None), pickle.loads(pickle.dumps(mine.options_class()())).scale)
"""


def test_a_worker_gets_every_change_and_each_has_an_id_that_lasts():
    Path("lab").mkdir()
    Path("elsewhere").mkdir()
    deep = "import lab\nN = 1\nclass Settings:\n    n = 1\ndef get():\n    return N"
    files = {"asking.py": ASKING, "knobs.py": "N = 1", "late.py": "N = 1", "lab/__init__.py": "", "lab/deep.py": deep}
    for name, text in files.items():
        Path(name).write_text(text)
    ids, again = (subprocess.check_output([sys.executable, "-c", SENDING, *CHANGES]).split() for _ in range(2))
    assert ids == again
    assert len(set(ids)) == 1 + len(CHANGES)
    answers = subprocess.check_output([sys.executable, "-c", RECEIVING], cwd="elsewhere", text=True).splitlines()
    assert answers == ["1 1.0"] + ["2 1.0"] * len(CHANGES)


def test_a_default_that_is_set_afterwards_is_refused(cell):
    with pytest.raises(oclbench.InputError, match=r"MineOptions\.scale has no effect"):
        cell("MineOptions.scale = 2.0", PLAN)
