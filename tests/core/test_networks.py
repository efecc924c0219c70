from copy import deepcopy
from pathlib import Path

import pytest
import torch
import torchvision
from torch import nn

from oclbench import Settings
from oclbench.networks import build_network
from oclbench.specs.plugins import read_plugin
from oclbench.support.errors import InputError
from oclbench.training.registry import BUILT_IN, network_of
from support import flat, spec_of


def built(settings, size, classes):
    kind = BUILT_IN.networks[settings.network]
    return build_network(
        kind, settings.model_copy(update={"width": settings.width or kind.default_width}), size, classes
    )


@pytest.mark.parametrize(
    ("network", "size", "classes", "parameters"),
    [
        ("reduced-resnet18", 32, 10, 1_094_750),
        ("reduced-resnet18", 32, 100, 1_109_240),
        ("reduced-resnet18", 64, 200, 1_125_340),
        ("conv3", 32, 10, 1_391_050),
        ("resnet18", 32, 10, 11_173_962),
    ],
)
def test_parameter_counts_are_the_known_ones(network, size, classes, parameters):
    assert len(flat(built(Settings(network=network), size, classes).parameters())) == parameters


def test_the_imagenet_stem_gives_torchvisions_resnet18():
    ours, theirs = built(Settings(stem="imagenet"), 64, 1000), torchvision.models.resnet18()
    ours.load_state_dict(dict(zip(ours.state_dict(), theirs.state_dict().values(), strict=True)))
    images = torch.rand(2, 3, 64, 64)
    torch.testing.assert_close(ours(images), theirs(images), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("dataset", "features"), [("cifar10", 512), ("tinyimagenet", 2048), ("imagenet100", 512)])
def test_fairocls_fixed_pooling_window(dataset, features):
    setup = spec_of(dataset=dataset, protocol="fairocl").setup
    network = built(setup.settings, setup.data.size, setup.data.classes).to("meta")
    images = torch.empty(2, 3, setup.data.size, setup.data.size, device="meta")
    assert network.features(images).shape == (2, features)


def test_the_network_standardises_unless_that_was_done_first():
    statistics = {"network": "conv3", "width": 4, "mean": (0.1, 0.2, 0.3), "std": (0.5, 0.25, 2)}
    late, early = (built(Settings(**statistics, standardise_first=first), 8, 3) for first in (False, True))
    early.load_state_dict(dict(zip(early.state_dict(), late.state_dict().values(), strict=True)))
    images = torch.rand(2, 3, 8, 8)
    standardised = torchvision.transforms.functional.normalize(images, statistics["mean"], statistics["std"])
    torch.testing.assert_close(late(images), early(standardised))


def test_frozen_statistics_use_the_batch_and_move_nothing():
    network, images = built(Settings(network="tiny"), 8, 3), torch.rand(4, 3, 8, 8)
    before = flat(network.buffers())
    with network.frozen_statistics():
        frozen = network(images)
    assert torch.equal(flat(network.buffers()), before)
    assert torch.equal(network(images), frozen)
    assert not torch.equal(flat(network.buffers()), before)


def test_bf16_is_close_to_fp32_and_gives_fp32_logits():
    full, half = (built(Settings(network="tiny", precision=name), 8, 3) for name in ("fp32", "bf16"))
    half.load_state_dict(full.state_dict())
    images = torch.rand(4, 3, 8, 8)
    assert half(images).dtype == torch.float32
    assert 0 < (half(images) - full(images)).abs().max() < 0.05


def test_convolutions_are_channels_last():
    layers = [layer for layer in built(Settings(width=4), 32, 10).modules() if isinstance(layer, nn.Conv2d)]
    assert len(layers) == 20
    assert all(layer.weight.is_contiguous(memory_format=torch.channels_last) for layer in layers)


@pytest.mark.parametrize("width", [4, 8])
def test_a_narrow_resnet_gets_the_right_gradients_on_large_images(width):
    torch.manual_seed(0)
    network, images = built(Settings(width=width), 64, 10).eval(), torch.rand(3, 3, 64, 64)
    exact = deepcopy(network).double()
    ours, expected = (
        flat(torch.autograd.grad(each(images.to(each.head.weight)).square().sum(), list(each.parameters())))
        for each in (network, exact)
    )
    assert (ours - expected).norm() < 1e-3 * expected.norm()


OWN = """
from torch import nn
from oclbench import Architecture

class Flat(Architecture):
    name = "flat"
    default_width = 7

    @classmethod
    def objection(cls, settings, image_size):
        return "it has no stem." if settings.stem == "imagenet" else None

    def body(self, settings, image_size):
        return nn.Sequential(nn.Flatten(), nn.Linear(3 * image_size**2, settings.width))

    def initialise_network(self, network):
        nn.init.zeros_(network.head.weight)
"""


def test_a_plugins_network_has_the_same_say_as_a_built_in_one():
    Path("own.py").write_text(OWN)
    registry = BUILT_IN.with_plugin(read_plugin(Path("own.py")))
    network = network_of(spec_of(network="flat", registry=registry).setup)
    assert torch.equal(network.head.weight, torch.zeros(10, 7))
    for name, words in (("flat", "it has no stem"), ("resnet18", "shrinks 16-pixel images to one pixel")):
        with pytest.raises(InputError, match=words):
            spec_of(network=name, stem="imagenet", registry=registry)


def test_a_width_of_zero_has_the_id_of_the_networks_own():
    for name, width in {"resnet18": 64, "reduced-resnet18": 20, "conv3": 160, "tiny": 16}.items():
        assert spec_of(network=name, width=0).id == spec_of(network=name, width=width).id
