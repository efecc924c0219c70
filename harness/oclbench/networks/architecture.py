"""What defines a network and how the core builds it, and the built-in networks."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from oclbench.networks.network import Network, Resize, Stages, Standardise, evaluating
from oclbench.specs.settings import Settings


class Architecture(ABC):
    """Base class of a network, which is chosen with `network=NAME`. Give it a `name`, and implement `body`."""

    name: ClassVar[str]
    default_width: ClassVar[int] = 0  # what `width=0` resolves to
    input_files: ClassVar[tuple[str, ...]] = ()  # such as weights; the content counts in a run's id

    @abstractmethod
    def body(self, settings: Settings, image_size: int) -> nn.Module:
        """The module that turns images into one row of features each. The core adds the head."""

    @classmethod
    def objection(cls, settings: Settings, image_size: int) -> str | None:
        """Why the network cannot take these, and the fix. Such a run is refused before any work."""
        return None

    def initialise_network(self, network: Network) -> None:  # noqa: B027
        """Called once the head is added, to replace torch's initial weights."""


class Layers(nn.Sequential):
    """A body that knows its number of features, which spares a trial pass. Its layers become the network's own."""

    def __init__(self, *layers: nn.Module, features: int, stages: Stages = ()) -> None:
        super().__init__(*layers)
        self.features = features
        self.stages = tuple(stages)


def build_network(kind: type[Architecture], settings: Settings, size: int, classes: int) -> Network:
    """A freshly initialised network on the CPU, drawn from torch's current generator."""
    architecture = kind()
    resizes = [Resize(size := settings.input_size)] if settings.input_size else []
    body = architecture.body(settings, size)
    if settings.frozen:
        body.requires_grad_(False)
    _settle_modes(body.eval() if _is_frozen(body) else body)
    if not isinstance(body, Layers):
        body = Layers(body, features=count_features(body, size))
    standardises = not settings.standardise_first and (settings.mean, settings.std) != ((0, 0, 0), (1, 1, 1))
    layers = nn.Sequential(*resizes, *([Standardise(settings)] if standardises else []), *body)
    network = Network(layers, nn.Linear(body.features, classes), bf16=settings.precision == "bf16", stages=body.stages)
    architecture.initialise_network(network)
    return network.to(memory_format=torch.channels_last)


def _settle_modes(module: nn.Module, *, thaw: bool = False) -> None:
    """Puts trainable parts that came in evaluation mode into training mode. Frozen parts and single layers stay."""
    if not _is_frozen(module):
        children = list(module.children())
        thaw = thaw or (bool(children) and not module.training)
        module.training |= thaw
        for child in children:
            _settle_modes(child, thaw=thaw)


def _is_frozen(module: nn.Module) -> bool:
    return {parameter.requires_grad for parameter in module.parameters()} == {False}


def count_features(body: nn.Module, size: int) -> int:
    with torch.no_grad(), evaluating(body.modules()):
        features = body(torch.zeros(2, 3, size, size).contiguous(memory_format=torch.channels_last))
    if features.dim() != 2:
        raise ValueError(f"the body must give a row of features for each image, not the shape {tuple(features.shape)}")
    return int(features.shape[1])


class _WithBatchNorm(Architecture):
    @classmethod
    @abstractmethod
    def last_side(cls, settings: Settings, image_size: int) -> int:
        """The side of the last convolution's output."""

    @classmethod
    def objection(cls, settings: Settings, image_size: int) -> str | None:
        if cls.last_side(settings, image_size) >= 2:
            return None
        return (
            f"this network shrinks {image_size}-pixel images to one pixel, where BatchNorm fails on a single "
            "image. Use larger images, stem=cifar or another network."
        )


class ResNet18(_WithBatchNorm):
    """ResNet-18, with a choice of width, stem and pooling. Torchvision's has none, and other initial weights."""

    name = "resnet18"
    default_width = 64

    @classmethod
    def last_side(cls, settings: Settings, image_size: int) -> int:
        return _halved(image_size, 5 if settings.stem == "imagenet" else 3)

    def body(self, settings: Settings, image_size: int) -> nn.Module:
        width, side = settings.width, self.last_side(settings, image_size)
        if settings.stem == "imagenet":
            layers = [*_conv_norm(3, width, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
        else:
            layers = [*_conv_norm(3, width, 3, 1), nn.ReLU(inplace=True)]
        stages = []
        for stride in (1, 2, 2, 2):
            layers += [_BasicBlock(width, width * stride, stride), _BasicBlock(width * stride, width * stride, 1)]
            width *= stride
            stages.append((layers[-1], width))
        window = side if settings.pooling == "global" else min(4, side)
        return Layers(
            *layers, nn.AvgPool2d(window), nn.Flatten(), features=width * (side // window) ** 2, stages=stages
        )


class ReducedResNet18(ResNet18):
    """ResNet-18 with 20 channels in its first layer, in place of 64."""

    name = "reduced-resnet18"
    default_width = 20


class Conv3(Architecture):
    """Three strided convolutions and two linear layers, with no BatchNorm."""

    name = "conv3"
    default_width = 160

    def body(self, settings: Settings, image_size: int) -> nn.Module:
        width, layers = settings.width, list[nn.Module]()
        for inputs in (3, width, width):
            layers += [nn.Conv2d(inputs, width, 3, 2, 1), nn.ReLU(inplace=True)]
        layers.append(nn.Flatten())
        for inputs in (width * _halved(image_size, 3) ** 2, 2 * width):
            layers += [nn.Linear(inputs, 2 * width), nn.ReLU(inplace=True)]
        return Layers(*layers, features=2 * width)

    def initialise_network(self, network: Network) -> None:
        for layer in network.modules():
            if isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)


class Tiny(_WithBatchNorm):
    """Two strided convolutions with BatchNorm, for the demo, smoke runs and checks."""

    name = "tiny"
    default_width = 16

    @classmethod
    def last_side(cls, settings: Settings, image_size: int) -> int:
        return _halved(image_size, 2)

    def body(self, settings: Settings, image_size: int) -> nn.Module:
        width, side, layers = settings.width, self.last_side(settings, image_size), list[nn.Module]()
        for inputs, outputs in ((3, width), (width, 2 * width)):
            layers += [*_conv_norm(inputs, outputs, 3, 2), nn.ReLU(inplace=True)]
        window, stages = max(1, side // 4), [(layers[2], width), (layers[5], 2 * width)]
        return Layers(
            *layers, nn.AvgPool2d(window), nn.Flatten(), features=2 * width * (side // window) ** 2, stages=stages
        )


class Pixels(Architecture):
    """The features are the pixels themselves: at `input_size`, or else at most 32×32, as in RanDumb."""

    name = "pixels"

    def body(self, settings: Settings, image_size: int) -> nn.Module:
        side = settings.input_size or min(image_size, 32)
        return Layers(Resize(side), nn.Flatten(), features=3 * side**2)


class _BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            *_conv_norm(inputs, outputs, 3, stride),
            nn.ReLU(inplace=True),
            *_conv_norm(outputs, outputs, 3, 1),
        )
        self.shortcut = nn.Sequential(*(_shortcut(inputs, outputs, stride) if stride > 1 else []))

    def forward(self, maps: Tensor) -> Tensor:
        return F.relu(self.residual(maps) + self.shortcut(maps), inplace=True)


def _shortcut(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
    if inputs >= 16:
        return _conv_norm(inputs, outputs, 1, stride)
    # The same function in two layers. On a CPU, the backward pass of a strided 1×1 convolution over so few
    # channels-last channels corrupts memory (oneDNN, in torch 2.14).
    return [nn.AvgPool2d(1, stride), *_conv_norm(inputs, outputs, 1, 1)]


def _conv_norm(inputs: int, outputs: int, kernel: int, stride: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)]


def _halved(size: int, times: int) -> int:
    return -(-size >> times)
