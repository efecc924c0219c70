"""Weights as training scripts and timm save them."""

import argparse
import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

import oclbench
from oclbench.networks.pretrained.models import load_model, read_weights
from oclbench.support.errors import InputError


class AttributeDict(dict):
    """As Lightning keeps its hyperparameters."""


def weights_of(seed):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return timm.create_model("test_resnet", num_classes=7).state_dict()


WANTED, OTHER = weights_of(0), weights_of(1)


def under(prefix, weights=WANTED):
    return {prefix + name: tensor for name, tensor in weights.items()}


def prepared(saved):
    torch.save(saved, "saved.pt")
    return oclbench.prepare("timm:test_resnet.mine", "saved.pt")


FORMS = {
    "script": {"epoch": 3, "model_state_dict": WANTED, "optimizer": {"state": {0: {"exp_avg": torch.ones(2)}}}},
    "objects": {"net": WANTED, "best": np.float64(1), "args": argparse.Namespace(out=Path("x")), "seen": np.ones(2)},
    "nested": {"learners": [{"weights": under("module._orig_mod.")}]},
    "compiled in part": {name.replace("layer1.", "layer1._orig_mod."): each for name, each in WANTED.items()},
    "lightning": {"state_dict": under("net.body.") | {"loss.weight": torch.ones(7)}, "more": AttributeDict(lr=1)},
    "twice the same": {"last": WANTED, "best": under("module.")},
    "average": {"state_dict": OTHER, "state_dict_ema": WANTED},
    "average by prefix": {"state_dict": under("model.", OTHER) | under("model_ema.module.")},
}


@pytest.mark.parametrize("form", FORMS)
def test_the_weights_are_found_in_a_checkpoint(form):
    found = read_weights(prepared(FORMS[form]))
    assert found.keys() == WANTED.keys() - {"fc.weight", "fc.bias"}
    assert all(torch.equal(found[name], WANTED[name]) for name in found)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ({"student": WANTED, "teacher": OTHER}, r"several different sets of weights: \['student'\], \['teacher'\]"),
        (WANTED | under("teacher.", OTHER), r"its top level, teacher\.\*"),
        ({"model": under("net.") | {"net.adapter": torch.ones(1)}}, "also has adapter"),
        ({"model": OTHER, "model_ema": dict(list(WANTED.items())[1:])}, r"model_ema.*lacks"),
    ],
)
def test_weights_that_are_ambiguous_or_do_not_fit_are_refused(saved, message):
    with pytest.raises(InputError, match=message):
        prepared(saved)


def test_a_timm_folder_gives_the_model_and_the_input_that_timm_reads_from_it():
    arguments = {"img_size": 48, "act_layer": "relu"}
    inputs = {"input_size": [3, 48, 48], "interpolation": "bilinear", "mean": [0.3, 0.4, 0.5], "std": [0.1, 0.2, 0.3]}
    config = {"architecture": "test_vit", "num_classes": 0, "model_args": arguments, "pretrained_cfg": inputs}
    Path("hub").mkdir()
    save_file(timm.create_model("test_vit", num_classes=0, **arguments).state_dict(), "hub/model.safetensors")
    Path("hub/config.json").write_text(json.dumps(config))
    theirs, ours = timm.create_model("local-dir:hub", pretrained=True), oclbench.prepare("timm:test_vit.mine", "hub")
    assert (
        timm.data.resolve_model_data_config(theirs).items()
        >= {
            "input_size": (3, ours.input_size, ours.input_size),
            "interpolation": ours.interpolation,
            "mean": list(ours.mean),
            "std": list(ours.std),
        }.items()
    )
    assert torch.equal(load_model(ours, 48)(images := torch.rand(1, 3, 48, 48)), theirs(images))

    for change, message in [
        ({"pretrained_cfg": inputs | {"mean": [0, 0, 0]}}, "already prepared"),
        ({"pretrained_cfg": inputs | {"mean": "grey"}}, "not as timm writes it"),
        ({"architecture": "test_vit2"}, "timm:test_vit2.mine"),
        ({"model_args": {"colour": 1}}, "cannot build"),
    ]:
        Path("hub/config.json").write_text(json.dumps(config | change))
        with pytest.raises(InputError, match=message):
            oclbench.prepare("timm:test_vit.mine", "hub/model.safetensors")
