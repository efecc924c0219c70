"""What a plug-in imports and reads counts in its id, and travels with it."""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import oclbench
from oclbench import InputError, Method
from oclbench.checking import repeatability
from oclbench.checking.checks import run_check
from oclbench.checking.probe import Probe
from oclbench.specs.plugins import Plugin, read_plugin
from oclbench.training.loop import Run
from oclbench.training.registry import BUILT_IN, method_of, parts_of
from support import CPU, STORE, spec_of

METHOD = "\nfrom oclbench_methods.er import ER\nclass Mine(ER):\n    name = 'mine'\n"


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def registry():
    return BUILT_IN.with_plugin(read_plugin(Path("mine.py")))


@pytest.mark.parametrize(
    ("imports", "file", "others"),
    [
        ("from knobs import WEIGHT", "knobs.py", {}),
        ("import knobs\nWEIGHT = knobs.WEIGHT", "knobs.py", {}),
        ("from .knobs import WEIGHT", "knobs.py", {}),
        ("from knobs import *", "knobs.py", {}),
        ("def late():\n    import knobs\n    return knobs.WEIGHT\nWEIGHT = late()", "knobs.py", {}),
        ("import lab.deep.knobs\nWEIGHT = lab.deep.knobs.WEIGHT", "lab/deep/knobs.py", {}),
        ("from lab import knobs as k\nWEIGHT = k.WEIGHT", "lab/knobs.py", {"lab/__init__.py": ""}),
        ("from lab import WEIGHT", "lab/knobs.py", {"lab/__init__.py": "from .knobs import WEIGHT"}),
        ("from lab.a import WEIGHT", "lab/knobs.py", {"lab/a.py": "import mine\nfrom .knobs import WEIGHT"}),
    ],
)
def test_a_file_beside_it_counts_in_its_id(imports, file, others):
    found = {}
    for weight in ("1", "1  # a comment", "2"):
        write({f"code/{name}": text for name, text in (others | {file: f"WEIGHT = {weight}"}).items()})
        write({"code/mine.py": imports + METHOD, "code/unused.py": repr(weight) + ".upper()"})
        plugin = read_plugin(Path("code/mine.py"))
        found[plugin.digest] = plugin.load().WEIGHT
    assert list(found.values()) == [1, 2]
    assert not {"knobs", "lab", "mine"} & set(sys.modules)


def test_the_id_is_the_same_wherever_python_was_started(monkeypatch):
    write({"mine.py": "import knobs, yaml" + METHOD, "knobs.py": "", "yaml.py": "1 / 0"})
    plain = read_plugin(Path("mine.py"))
    monkeypatch.syspath_prepend(Path.cwd())
    assert read_plugin(Path("mine.py")) == plain
    assert [path for path, _ in plain.sources] == ["mine.py", "knobs.py"]


def test_imports_that_never_run_leave_an_id_as_it_was():
    write({"mine.py": (text := METHOD + "if __name__ == '__main__':\n    import plots\n"), "plots.py": ""})
    assert read_plugin(Path("mine.py")).digest == Plugin("mine.py", (("mine.py", text),)).digest


def test_the_files_travel_with_a_queued_run():
    options = "from oclbench import Options, option\nclass Own(Options):\n    weight: float = option(2.0, 'w')"
    write({"mine.py": "from knobs import Own" + METHOD + "    options: Own", "knobs.py": options})
    Path("job").write_bytes(pickle.dumps(spec := spec_of("mine", registry=registry())))
    Path("knobs.py").write_text("1 / 0")
    script = "import pickle; spec = pickle.load(open('job', 'rb')); print(spec.id, spec.setup.options.weight)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == [spec.id, "2.0"]


def test_the_users_modules_elsewhere_count_in_its_id_and_libraries_do_not(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    files = {"lib/far/__init__.py": "from . import near", "lib/far/near.py": "import farther", "lib/farther.py": ""}
    write(
        files | {"lib/far/unused.py": "", "mine.py": "import sys\nsys.path.append('lib')\nimport far, torch" + METHOD}
    )
    before = spec_of("mine", registry=registry())
    assert [Path(path) for path, _ in before.setup.input_files] == [Path(name).resolve() for name in files]
    write({"lib/farther.py": "WEIGHT = 2"})
    assert spec_of("mine", registry=registry()).id != before.id


def test_a_base_class_from_beside_it_is_no_method_of_its_own():
    write({"base.py": METHOD, "mine.py": "from base import Mine\nclass Better(Mine):\n    name = 'better'"})
    assert list(parts_of(read_plugin(Path("mine.py")), Method)) == ["better"]


def test_an_error_beside_it_names_that_file():
    write({"mine.py": "import knobs" + METHOD, "knobs.py": "\n1 / 0"})
    with pytest.raises(InputError, match=r"knobs.py, line 2"):
        registry()


def test_a_declared_file_counts_by_its_content():
    write({"mine.py": METHOD + "    input_files = ('weights/{dataset}.txt', 'more')", "more/a": "1"})
    with pytest.raises(InputError, match=r"weights/digits\.txt cannot be read"):
        spec_of("mine", registry=registry())
    specs = []
    for change in (
        {"weights/digits.txt": "1"},
        {"weights/digits.txt": "22"},
        {"weights/digits.txt": "1"},
        {"more/b": ""},
    ):
        write(change)
        specs.append(spec_of("mine", registry=registry()))
    assert [spec.id == specs[0].id for spec in specs] == [True, False, True, False]
    with pytest.raises(InputError, match="more has changed since this run was planned"):
        Run(specs[0], method_of(specs[0].setup), STORE.load("digits"), CPU)


@pytest.mark.parametrize(
    ("text", "check", "message"),
    [
        ("import torch\nMASK = torch.rand(3)" + METHOD, repeatability.repeats, "MASK is drawn as the file is loaded"),
        ("import torch\ntorch.manual_seed(0)\nMASK = torch.rand(3)" + METHOD, repeatability.repeats, None),
        ("SCALE = len(open('scale').read())" + METHOD, repeatability.reads_only_declared_files, "it reads scale,"),
        (
            "open('scale').close()" + METHOD + "    input_files = ('scale',)",
            repeatability.reads_only_declared_files,
            None,
        ),
        ("import from_afar" + METHOD, repeatability.reads_only_declared_files, None),
    ],
)
def test_the_check_names_what_an_id_misses(monkeypatch, text, check, message):
    write({"mine.py": text, "scale": "1", "afar/from_afar.py": ""})
    monkeypatch.syspath_prepend("afar")
    verdict = run_check(check, Probe(registry().find_method("mine"), registry=registry()))
    assert verdict.status == ("failed" if message else "ok"), verdict.detail
    assert (message or "") in verdict.detail


@pytest.mark.parametrize(("declared", "status"), [("()", "failed"), ("('weights.pt',)", "ok")])
def test_a_network_for_one_image_size_is_checked_for_the_files_that_it_reads(declared, status):
    write(
        {
            "weights.pt": "",
            "mine.py": f"from torch import nn\nfrom oclbench import Architecture\nclass Wide(Architecture):\n"
            f"    name = 'wide'\n    input_files = {declared}\n    def body(self, settings, image_size):\n"
            "        open('weights.pt').close()\n        return nn.Sequential(nn.Flatten(), nn.Linear(3072, 4))",
        }
    )
    assert oclbench.check(plugins=["mine.py"]).status.tolist() == [status, "ok"]
