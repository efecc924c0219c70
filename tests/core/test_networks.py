from copy import deepcopy

import pytest
import torch
import torchvision
from torch import nn

from oclbench import Settings
from oclbench.networks import build_network
from support import flat, spec_of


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
    assert len(flat(build_network(Settings(network=network), size, classes).parameters())) == parameters


def test_the_imagenet_stem_gives_torchvisions_resnet18():
    ours, theirs = build_network(Settings(stem="imagenet"), 64, 1000), torchvision.models.resnet18()
    ours.load_state_dict(dict(zip(ours.state_dict(), theirs.state_dict().values(), strict=True)))
    images = torch.rand(2, 3, 64, 64)
    torch.testing.assert_close(ours(images), theirs(images), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("dataset", "features"), [("cifar10", 512), ("tinyimagenet", 2048), ("imagenet100", 512)])
def test_fairocls_fixed_pooling_window(dataset, features):
    setup = spec_of(dataset=dataset, protocol="fairocl").setup
    network = build_network(setup.settings, setup.data.size, setup.data.classes).to("meta")
    images = torch.empty(2, 3, setup.data.size, setup.data.size, device="meta")
    assert network.features(images).shape == (2, features)


def test_the_network_standardises_unless_that_was_done_first():
    statistics = {"network": "conv3", "width": 4, "mean": (0.1, 0.2, 0.3), "std": (0.5, 0.25, 2)}
    late, early = (build_network(Settings(**statistics, standardise_first=first), 8, 3) for first in (False, True))
    early.load_state_dict(dict(zip(early.state_dict(), late.state_dict().values(), strict=True)))
    images = torch.rand(2, 3, 8, 8)
    standardised = torchvision.transforms.functional.normalize(images, statistics["mean"], statistics["std"])
    torch.testing.assert_close(late(images), early(standardised))


def test_frozen_statistics_use_the_batch_and_move_nothing():
    network, images = build_network(Settings(network="tiny"), 8, 3), torch.rand(4, 3, 8, 8)
    before = flat(network.buffers())
    with network.frozen_statistics():
        frozen = network(images)
    assert torch.equal(flat(network.buffers()), before)
    assert torch.equal(network(images), frozen)
    assert not torch.equal(flat(network.buffers()), before)


def test_bf16_is_close_to_fp32_and_gives_fp32_logits():
    full, half = (build_network(Settings(network="tiny", precision=name), 8, 3) for name in ("fp32", "bf16"))
    half.load_state_dict(full.state_dict())
    images = torch.rand(4, 3, 8, 8)
    assert half(images).dtype == torch.float32
    assert 0 < (half(images) - full(images)).abs().max() < 0.05


def test_convolutions_are_channels_last():
    layers = [layer for layer in build_network(Settings(width=4), 32, 10).modules() if isinstance(layer, nn.Conv2d)]
    assert len(layers) == 20
    assert all(layer.weight.is_contiguous(memory_format=torch.channels_last) for layer in layers)


@pytest.mark.parametrize("width", [4, 8])
def test_a_narrow_resnet_gets_the_right_gradients_on_large_images(width):
    torch.manual_seed(0)
    network, images = build_network(Settings(width=width), 64, 10).eval(), torch.rand(3, 3, 64, 64)
    exact = deepcopy(network).double()
    ours, expected = (
        flat(torch.autograd.grad(each(images.to(each.head.weight)).square().sum(), list(each.parameters())))
        for each in (network, exact)
    )
    assert (ours - expected).norm() < 1e-3 * expected.norm()
