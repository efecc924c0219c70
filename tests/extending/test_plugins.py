import csv
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import oclbench
from fakes import finish, planned
from oclbench.records.kept import archive_plugins
from oclbench.specs.plugins import read_plugin
from oclbench.training.registry import BUILT_IN
from support import learner_of, program, saved_records, spec_of

EXAMPLE = Path(__file__).parents[2] / "examples" / "balanced_replay.py"
MINE = Path("mine.py")
RUN = ["run", "--table", 1, "--smoke", "--dataset", "micro", "--seeds", 1, "--jobs", 1]


@pytest.fixture(autouse=True)
def mine():
    shutil.copy(EXAMPLE, MINE)


def with_mine():
    return BUILT_IN.with_plugin(read_plugin(MINE))


def edit(old, new):
    assert old in MINE.read_text()
    MINE.write_text(MINE.read_text().replace(old, new))


def rows(table):
    with Path(f"bench-report/table-{table}.csv").open() as file:
        return {(row["row"], row["dataset"], row["buffer"]): row for row in csv.DictReader(file)}


def test_the_example_passes_every_check(bench):
    status, printed = bench("check", "--plugin", MINE)
    assert (status, printed.count(" ok ")) == (0, 20)


def test_a_method_joins_a_table_goes_stale_and_is_exported(bench):
    mine = [*RUN, "--plugin", MINE, "--method", "er-la"]
    assert bench(*mine)[0] == bench(*RUN, "--method", "er")[0] == 0
    edit("import torch\n", "import torch  # a comment\n\n\n")
    edit("so that frequent classes", "so that common classes")
    assert "1 done, 0 to run" in bench(*mine)[1]
    assert bench("report", "--tables-only")[0] == 0
    assert [rows("1-smoke")[name, "micro", "20"]["origin"] for name in ("ER", "ER-LA (ours)")] == ["run", "own"]

    edit("log1p()", "add(2).log()")
    assert bench("report", "--tables-only")[0] == 0
    assert "are stale" in Path("bench-report/table-1-smoke.tex").read_text()
    assert json.loads(bench("status", "--json")[1])["counts"]["stale"] == 1
    printed = bench(*mine)[1]
    assert "1 to run" in printed
    assert "Stale, and not reused" in printed
    assert bench("report", "--tables-only")[0] == 0
    assert rows("1-smoke")["ER-LA (ours)", "micro", "20"]["origin"] == "own"
    assert {row["origin"] for row in rows("other-micro-m20").values()} == {"stale"}

    assert bench("export", "--out", "bundle.zip")[0] == 0
    MINE.unlink()
    shutil.unpack_archive("bundle.zip", "bundle")
    assert bench("report", "--results", "bundle", "--out", "theirs", "--tables-only")[0] == 0
    tables = sorted(Path("bench-report").glob("table-1*"))
    assert not list(Path("theirs").glob("table-other*"))  # the abandoned version stayed behind
    assert [path.read_text() for path in tables] == [Path("theirs", path.name).read_text() for path in tables]
    command = next(
        line
        for line in Path("bundle/README.md").read_text().splitlines()
        if line.lstrip().startswith("bench run") and "--plugin" in line
    )
    words = [f"bundle/{word}" if word.startswith("plugins/") else word for word in command.split()[1:]]
    assert "1 done, 0 to run" in bench(*words, "--results", "bundle/results", "--dry-run")[1]


def test_published_numbers_stand_beside_it_as_published(bench):
    archive_plugins([read_plugin(MINE)], Path("results"))
    for run in planned("1", methods=["er-la", "er"], datasets=["cifar10"], buffers=[200], plugins=with_mine().plugins):
        finish(run, 50.0)
    assert bench("report", "--table", 1, "--tables-only")[0] == 0
    found = rows("1")
    assert [found[name, "cifar10", "200"]["origin"] for name in ("ER", "GSA", "ER-LA (ours)")] == [
        "run",
        "published",
        "own",
    ]
    assert (found["GSA", "cifar10", "200"]["mean"], found["GSA", "cifar10", "200"]["published"]) == ("", "48.9")
    table = Path("bench-report/table-1.tex").read_text()
    assert r"FairOCL & $\mathbf{58.65}_{\pm 0.85}^{p}$" in table
    assert "gsa" not in Path("bench-report/macros.tex").read_text()
    compiled = subprocess.run(
        [program("pdflatex"), "-halt-on-error", "report"], cwd="bench-report", capture_output=True
    )
    assert compiled.returncode == 0


def test_a_queued_run_carries_the_code_that_was_planned():
    Path("job").write_bytes(pickle.dumps(spec := spec_of("er-la", strength=0.5, registry=with_mine())))
    MINE.unlink()
    script = "import pickle; spec = pickle.load(open('job', 'rb')); print(spec.id, spec.setup.options.strength)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == [spec.id, "0.5"]


def test_only_code_changes_the_digest():
    first = read_plugin(MINE).digest
    MINE.write_bytes(b"\xef\xbb\xbf" + MINE.read_bytes().replace(b"\n", b"\r\n"))
    edit('name = "er-la"', "name = ('er-la')")
    assert read_plugin(MINE).digest == first
    edit("option(1.0,", "option(1,")
    assert read_plugin(MINE).digest != first


def test_an_entry_point_reaches_the_workers(bench, monkeypatch):
    Path("site/lab_methods-1.dist-info").mkdir(parents=True)
    Path("site/lab_methods-1.dist-info/METADATA").write_text("Name: lab-methods\nVersion: 1\n")
    Path("site/lab_methods-1.dist-info/entry_points.txt").write_text("[oclbench.plugins]\na = lab_methods\nb = gone\n")
    MINE.rename("site/lab_methods.py")
    monkeypatch.syspath_prepend("site")
    status, printed = bench(*RUN, "--method", "er-la")
    assert status == 0
    assert "The plug-in gone is not installed" in printed
    assert list(saved_records()[0]["plugins"]) == ["lab_methods"]


def test_a_network_and_a_policy_plug_in_from_a_notebook():
    settings = {"network": "mlp", "buffer_policy": "balanced"}
    frame = oclbench.run("er", "digits", 50, protocol="demo", seeds=[3], settings=settings, plugins=[MINE], jobs=1)
    assert frame[["method", "seed", "network", "stale"]].values.tolist() == [["er", 3, "mlp", False]]
    assert frame.acc[0] == pytest.approx(np.mean(saved_records()[0]["accuracy"][-1]))
    assert frame.acc[0] > 60
    edit("nn.ReLU()", "nn.GELU()")
    assert oclbench.load_records().stale.tolist() == [True]
    with pytest.raises(oclbench.InputError, match="cannot read"):
        oclbench.run("er", "digits", 50, seeds=-1)


def test_an_option_keeps_a_name_that_a_setting_also_has():
    edit("decay", "blur")
    setup = spec_of("er-la", blur=0.5, registry=with_mine()).setup
    assert (setup.options.blur, setup.settings.blur) == (0.5, 0)


def test_the_balanced_policy_balances():
    learner = learner_of(buffer_policy="balanced", imbalance="normal", imbalance_ratio=10, registry=with_mine())
    for rows in (rows for batches in learner.stream.phases for rows in batches):
        learner.method.buffer.add(learner.feed.batch(rows))
    assert learner.method.buffer.draw(50).labels.bincount().tolist() == [5] * 10


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (
            None,
            ["--method", "fairocl", "--set", "network=mlp", "gradients=grouped"],
            "(LayerNorm). Use gradients=exact",
        ),
        (None, ["--set", "network=mpl"], "Did you mean 'mlp'"),
        (("nn.Flatten(), ", ""), ["--set", "network=mlp"], "on the network mlp: RuntimeError"),
        (('"er-la"', '"../x"'), [], "cannot be a name"),
        (('"mlp"', '"tiny"'), [], "name of a built-in network"),
        (("options: AdjustedOptions", "options: dict"), [], "subclass of oclbench.Options"),
        (("self.descend(", "self.climb("), ["--method", "er-la", "--shard", "0/2"], "(mine.py, line "),
        (("def step", "def stop"), [], "must define `step`"),
        (("import torch\n", "import helpers\n"), [], "must be installed, or be beside it"),
    ],
)
def test_mistakes_are_refused_before_any_run(bench, change, flags, message):
    if change:
        edit(*change)
    status, printed = bench(*RUN, "--plugin", MINE, *flags)
    assert status == 2, printed
    assert message in printed
    assert not (Path("results").exists()), printed


def test_a_rerun_replaces_the_kept_model_with_its_record(bench):
    Path("mine.py").write_text(
        "from pathlib import Path\nfrom oclbench_methods.er import ER\n"
        "class Mine(ER):\n    name = 'mine'\n    def step(self, batch):\n"
        "        if Path('forget').exists():\n            self.buffer.is_closed = True\n"
        "        return super().step(batch)\n"
    )
    line = "run --protocol demo --dataset micro --buffer 20 --plugin mine.py --seeds 1"
    bench(*line.split(), "--keep-model")
    first = oclbench.load_records().acc.item()
    Path("forget").touch()
    bench(*line.split(), "--rerun")
    model = oclbench.load_model("mine")
    (batch,) = model.batches()
    right = (model.predict(batch.images).argmax(1) == batch.labels).double().mean().item()
    assert 100 * right == pytest.approx(oclbench.load_records().acc.item())
    assert 100 * right < first - 20
