"""What commit 57bee17 stored opens whole. That release wrote the archive, and the `.expected` files in it."""

import json
import re
import tarfile
from pathlib import Path

import pandas as pd
import pytest

import oclbench


@pytest.fixture(autouse=True)
def stored(own_folder):
    with tarfile.open(Path(__file__).with_name("57bee17.tar.xz")) as archive:
        archive.extractall(filter="data")


def macros(path):
    return dict(re.findall(r"(?m)^\\benchdefine\{(.*?)\}(.*)", Path(path).read_text()))


def test_its_runs_and_tables_have_the_same_numbers(bench):
    expected = pd.read_csv("runs.expected")
    pd.testing.assert_frame_equal(oclbench.load_records()[expected.columns], expected)
    status, printed = bench("report", "--tables-only")
    assert (status, "left out" in printed) == (0, False), printed
    before, now = macros("macros.expected"), macros("bench-report/macros.tex")
    assert len(before) > 50
    assert {key: now.get(key) for key in before} == before


@pytest.mark.parametrize(
    "line",
    [
        "--table ours.toml --plugin mine.py",
        "--table results/papers/acme/acme-1.toml --seeds 3 --method er",
        # The changelog gives this setting as the way to keep DER++'s runs.
        "--protocol demo --dataset micro --buffer 20 --method der++ --settings tuned.toml --seeds 1"
        " --set mean_over=batches",
        "--protocol demo --dataset shapes --buffer 20 --method er --seeds 1 --keep-model"
        " --set network=timm:test_resnet.mine frozen=true input_size=32 tasks=2",
    ],
)
def test_its_runs_are_reused(bench, no_gpu_estimate, line):
    status, printed = bench("run", *line.split(), "--dry-run", "--json", "--executor", "slurm")
    assert (status, json.loads(printed)["to_run"]) == (0, 0)


def test_its_kept_models_score_what_their_records_say():
    runs = oclbench.load_records().set_index("id")
    kept = [path.stem for path in Path("results/models").glob("*.pt")]
    assert sorted(runs.method[kept]) == ["er", "er+mkd", "in-script", "mine"]
    for run in kept:
        model = oclbench.load_model(run, trust=True)
        batch = next(model.batches("test", 1000))
        right = model.predict(batch.images).argmax(1) == batch.labels
        assert 100 * right.float().mean().item() == pytest.approx(runs.image_acc[run], abs=1.3)  # one image, on any CPU


def test_its_paper_is_judged():
    assert oclbench.verify("acme-1").claim_frame.seeds.tolist() == [3, 3]
