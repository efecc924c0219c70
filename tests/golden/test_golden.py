"""What a run computes, pinned under the revisions that its id declares.

A failure means that stored records no longer describe the code. Undo the change, or raise the revision and add its
values with `PYTHONPATH=tests python tests/golden/test_golden.py`, which never overwrites any.
"""

import hashlib
import json
import zlib
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from oclbench.training.evaluation import predicting
from oclbench.training.randomness import seeded
from oclbench.training.registry import built_in_methods
from support import learner_of, spec_of, suited

FILE = Path(__file__).with_name("values.json")
TOLERANCE = 2e-5
TASKS, STEPS = 3, 8  # POCL's released code idles for six steps of a task, and weights need two past tasks

STREAMS = {
    "natural": {"class_order": "natural"},
    "shuffled": {},
    "drop-last": {"drop_last": True, "batch_size": 32},
    "blur": {"blur": 0.5},
    "epochs": {"epochs": 2},
    "imbalance": {"imbalance": "normal"},
    "reversed-imbalance": {"imbalance": "reversed"},
    "validation": {"validation": 0.1},
    "joint": {"method": "joint"},
}
SMALL = {"network": "tiny", "width": 4, "batch_size": 4, "replay_batch": 12, "buffer": 30}
STANDARDISED = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
VARIANTS = [
    ("fairocl", "fairocl", {"weights": "written"}),
    ("fairocl", "fairocl", {"weights": "all-tasks"}),
    ("fairocl", "fairocl", {"gradients": "grouped"}),
    ("fairocl", "fairocl", {"class_coverage": True}),
    ("fairocl", "fairocl", {"fair": False}),
    ("fairocl", "fairocl", {"kd": False}),
    ("pocl", "pocl", {"hd": False}),
    ("pocl", "pocl", {"network": "conv3"}),
    ("gsa", "ccl-dc", {}),
    ("er-ace", "mkd", {"unseen_among": 4}),
    ("mega", "pocl", {"variant": "i"}),
    ("dvc", "fairocl", {"replay_batch": 64}),
    ("dvc", "fairocl", {"network": "conv3"}),
    ("er", "fairocl", {"network": "resnet18"}),
    ("er", "pocl", {"network": "reduced-resnet18"}),
    ("er", "fairocl", STANDARDISED),
    ("er", "fairocl", STANDARDISED | {"standardise_first": True}),
]
RUNS = {
    " ".join([method, "under", protocol, *(f"{key}={value}" for key, value in own.items())]): (method, protocol, own)
    for method, protocol, own in [
        *((method, protocol, {}) for method in built_in_methods() for protocol in ("fairocl", "pocl")),
        *VARIANTS,
    ]
}


def digest(arrays):
    return hashlib.sha256(json.dumps([np.asarray(array).tolist() for array in arrays]).encode()).hexdigest()[:16]


def stream(**settings):
    stream = learner_of(seed=3, **settings).stream
    return digest([stream.class_order, list(map(len, stream.phases)), *chain(*stream.phases)])


def buffer(look):
    """What `look` sees of the buffer after each batch of a whole stream."""
    learner, seen = learner_of(seed=3), []
    for rows in chain(*learner.stream.phases):
        learner.method.buffer.add(learner.feed.batch(rows))
        seen.append(look(learner.method.buffer)._rows)
    return digest(seen)


def augmentation(kind):
    augment = learner_of(seed=3, augmentation=kind).method.augment
    return digest(augment._draw(count, size) for count in (1, 10, 74) for size in (32, 64, 224))


DRAWS = {
    **{f"stream: {name}": lambda own=own: stream(**own) for name, own in STREAMS.items()},
    "reservoir": lambda: buffer(lambda held: held.take(np.arange(len(held)))),
    "replay": lambda: buffer(lambda held: held.draw(12)),
    "replay, covering the classes": lambda: buffer(lambda held: held.draw(12, cover_classes=True)),
    **{f"augmentation: {kind}": lambda kind=kind: augmentation(kind) for kind in ("crop-flip", "partial", "full")},
    "a method's own": lambda: digest([learner_of(seed=3).method.random.random(8)]),
}


def arguments(name):
    method, protocol, own = RUNS[name]
    return (
        {"method": method, "protocol": protocol, "seed": 3}
        | suited(method, **SMALL)
        | own
        | ({"batch_size": 1} if method == "mer" else {})
    )


def step_losses(learner, tasks, steps):
    with seeded(3, "training", learner.context.device), learner.tracer.diverted() as traced:
        phases = learner.stream.phases[:tasks]
        for batches in phases:
            for rows in batches[: steps * tasks // len(phases)]:
                learner.step(rows)
            learner.end_task()
    return [values.item() for what, values, _ in traced if what == "loss"]


def losses(name):
    """The first loss in fp32; each step's in float64; then the predictor's, which sees BatchNorm's statistics too.

    In fp32, another CPU's rounding flips a ReLU, and some methods then part by a tenth within these steps.
    """
    found = step_losses(learner_of(**arguments(name)), 1, 1)
    torch.set_default_dtype(torch.float64)
    try:
        learner = learner_of(**arguments(name))
        draw = learner.method.augment._draw
        learner.method.augment._draw = lambda *sizes: draw(*sizes).astype(np.float64)
        found += step_losses(learner, TASKS, STEPS)
        batch = learner.feed.batch(np.arange(0, 1400, 14))
        with predicting(learner.method) as predict:
            each = F.cross_entropy(predict(batch.images), batch.labels, reduction="none")
        return [*found, each[~each.isinf()].mean().item()]  # a predictor may rule out the classes still to come
    finally:
        torch.set_default_dtype(torch.float32)


def draws_key():
    return f"core {spec_of().setup.revisions['core']}"


def losses_key(name):
    """The run's id hashes its revisions and its settings, so new values are due exactly when it changes."""
    spec = spec_of(**arguments(name))
    return f"{', '.join(f'{part} {number}' for part, number in spec.setup.revisions.items())}: {spec.id}"


def pinned(name, key):
    values = json.loads(FILE.read_text()).get(name, {})
    assert key in values, f"'{name}' has no values for {key}. If its id was meant to change, add them; see {__file__}"
    return values[key]


@pytest.mark.parametrize("name", DRAWS)
def test_the_hosts_draws_are_those_of_this_revision(name):
    assert DRAWS[name]() == pinned(name, draws_key())


@pytest.mark.parametrize("name", RUNS)
def test_a_methods_losses_are_those_of_its_id(name):
    assert losses(name) == pytest.approx(pinned(name, losses_key(name)), rel=TOLERANCE)


@pytest.mark.parametrize("name", ["dvc under fairocl", "dvc under fairocl replay_batch=64"])
def test_dvcs_earlier_runs_can_still_be_had(monkeypatch, name):
    method, protocol, own = RUNS[name]
    monkeypatch.setitem(RUNS, name, (method, protocol, own | {"scoring_statistics": False, "mean_over": "batches"}))
    test_a_methods_losses_are_those_of_its_id(name)


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("der++ under fairocl", {"mean_over": "batches", "lr": 1e-4}),
        ("dvc under fairocl", {"mean_over": "batches"}),
        ("der++ under pocl", {"mean_over": "batches"}),
        ("cba under fairocl", {"mean_over": "batches"}),
        ("mir under fairocl", {"mean_over": "batches", "retrieved": 0}),
    ],
)
def test_the_authors_forms_keep_their_ids_and_their_losses(monkeypatch, name, published):
    monkeypatch.setitem(RUNS, name, (*RUNS[name][:2], published))
    test_a_methods_losses_are_those_of_its_id(name)


@pytest.mark.parametrize(
    ("purpose", "name"),
    [
        ("stream", "stream: natural"),
        ("blur", "stream: blur"),
        ("passes", "stream: epochs"),
        ("imbalance", "stream: imbalance"),
        ("reservoir", "reservoir"),
        ("replay", "replay"),
        ("augmentation", "augmentation: full"),
        ("method", "a method's own"),
        ("network", "er under pocl"),
    ],
)
def test_a_renamed_purpose_is_noticed(monkeypatch, purpose, name):
    crc32 = zlib.crc32
    monkeypatch.setattr(zlib, "crc32", lambda text, *rest: crc32(text + b"s" * (text == purpose.encode()), *rest))
    test = (
        test_the_hosts_draws_are_those_of_this_revision if name in DRAWS else test_a_methods_losses_are_those_of_its_id
    )
    with pytest.raises(AssertionError):
        test(name)


@pytest.mark.parametrize("swapped", ["draw and add", "two views"])
def test_swapped_draws_are_noticed(monkeypatch, swapped):
    def step(self, batch):
        if swapped == "draw and add":
            self.buffer.add(batch)
        replay = self.buffer.draw(self.settings.replay_batch)
        order = [replay, batch] if swapped == "two views" else [batch, replay]
        self.descend(loss := sum(self.cross_entropy(each) for each in order if each))
        if swapped != "draw and add":
            self.buffer.add(batch)
        return loss

    monkeypatch.setattr(built_in_methods()["er"], "step", step)
    with pytest.raises(AssertionError):
        test_a_methods_losses_are_those_of_its_id("er under pocl")


if __name__ == "__main__":
    torch.set_num_threads(1)
    values = json.loads(FILE.read_text()) if FILE.exists() else {}
    for name, draw in DRAWS.items():
        values.setdefault(name, {}).setdefault(draws_key(), draw())
    for name in RUNS:
        values.setdefault(name, {}).setdefault(losses_key(name), [float(f"{loss:.7g}") for loss in losses(name)])
    lines = [f" {json.dumps(name)}: {json.dumps(pins)}" for name, pins in values.items()]
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
