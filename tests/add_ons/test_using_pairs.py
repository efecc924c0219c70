"""Add-ons, kept models and debugging, through the two fronts."""

import io
import json
import pdb
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import oclbench
from support import saved_records

OWN = Path(__file__).with_name("own_add_ons.py")
RUN = ["run", "--protocol", "demo", "--dataset", "micro", "--buffer", 20, "--seeds", 1, "--jobs", 1]


def test_a_pair_is_run_kept_loaded_tuned_exported_and_goes_stale(bench):
    shutil.copy(OWN, "mine.py")
    line = [*RUN, "--plugin", "mine.py", "--method", "er", "--with", "mutual+ema+ncm"]
    assert bench(*line)[0] == 0
    before = {record["method"]: record for record in saved_records()}
    with pytest.raises(oclbench.InputError, match=r"kept no model. Repeat the run with keep_model"):
        oclbench.load_model("er")
    assert "done again to keep the model: 2 runs" in bench(*line, "--keep-model")[1]
    assert "0 to run" in bench(*line, "--keep-model")[1]

    Path("mine.py").write_text(OWN.read_text().replace("F.mse_loss", "F.l1_loss"))
    assert oclbench.load_records().set_index("method").stale.to_dict() == {"er": False, "er+mutual+ema+ncm": True}
    for name, record in before.items():
        model, confusion = oclbench.load_model(name), np.zeros((4, 4), int)
        for batch in model.batches("test"):
            np.add.at(confusion, (batch.labels, model.predict(batch.images).argmax(1)), 1)
        assert confusion.tolist() == record["class_confusion"]
    average = model.method.add_ons["ema"].average
    assert torch.equal(model.network.head.weight, average.head.weight)
    assert not torch.equal(model.method.network.head.weight, average.head.weight)

    assert bench("export", "--out", "bundle")[0] == 0
    command = next(each for each in Path("bundle/README.md").read_text().splitlines() if "--plugin plugins" in each)
    words = [f"bundle/{word}" if word.startswith("plugins/") else word for word in command.split()[1:]]
    assert "1 done, 0 to run" in bench(*words, "--results", "bundle/results", "--dry-run")[1]

    pair = [*RUN[1:], "--plugin", "mine.py", "--method", "er+again"]
    assert bench("tune", *pair, "--trials", 1, "--range", "again.weight=[2,3]")[0] == 0
    planned = bench("run", *pair, "--settings", "tuned.toml", "--dry-run", "--json", "--executor", "slurm")[1]
    (run,) = json.loads(planned[: planned.rindex("}") + 1])["runs"]
    assert 2 <= run["options"]["again.weight"] <= 3
    assert run["sources"]["again.weight"] == "the settings file"


@pytest.mark.parametrize(
    ("host", "add_on", "message"),
    [
        ("sgd", "ncm", "NCM reads the buffer, and SGD stores nothing there"),
        ("gem", "ncm", "GEM stores nothing there"),
        ("by-hand", "again", "has none to add it to"),
    ],
)
def test_a_senseless_pairing_is_refused_before_any_work(bench, host, add_on, message):
    status, printed = bench(*RUN, "--plugin", OWN, "--method", host, "--with", add_on)
    assert (status, Path("results").exists()) == (2, False)
    assert message in printed


def test_a_dry_run_says_where_each_setting_comes_from(bench):
    line = "run --table 1 --dataset cifar10 --buffer 200 --method er der++ --with ema --set width=8 --dry-run"
    printed = " ".join(bench(*line.split(), "--executor", "slurm")[1].split())
    assert "(mkd_ocl: config/icml24), for DER++, DER++ + EMA: alpha=0.2 beta=1.0" in printed
    assert "for DER++, DER++ + EMA: lr=0.0001 mean_over=batches" in printed
    assert "--set: width=8" in printed


def test_debugging_has_tracebacks_and_breakpoints(bench, monkeypatch):
    head = "from oclbench import AddOn\nclass Mine(AddOn):\n    name = 'mine'\n    def loss(self, update):\n        "
    line = [*RUN, "--plugin", "mine.py", "--method", "er", "--with", "mine", "--debug"]
    Path("mine.py").write_text(head + "open('absent')")
    status, printed = bench(*line)
    assert (status, 'File "mine.py", line 5, in loss' in printed) == (1, True)

    Path("mine.py").write_text(head + "breakpoint()\n        return None")
    monkeypatch.setattr("sys.breakpointhook", lambda: pdb.Pdb(nosigint=True).set_trace(sys._getframe(1)))
    monkeypatch.setattr("sys.stdin", io.StringIO("p len(update.batch) * 1000\nquit\n"))
    assert "10000" in bench(*line)[1]

    Path("mine.py").write_text(head + "return None")
    status, printed = bench(*line)
    assert (status, "After task 2: Acc" in printed, saved_records()) == (0, True, [])
