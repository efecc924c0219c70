"""A pretrained model as a network's body, fine-tuned or frozen."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import lru_cache
from typing import Any, Self

import torch
from torch import Tensor, nn

from oclbench.networks.architecture import count_features
from oclbench.networks.known_images import features_of
from oclbench.networks.loans import Loan, is_untouched, touch, unshare
from oclbench.networks.network import Network, Pretrained, Resize, Stages, Standardise, evaluating
from oclbench.networks.pretrained.models import load_model
from oclbench.specs.backbones import Backbone
from oclbench.specs.settings import Settings

AT_ONCE = 32  # images without gradients: a batch that suits 32 pixels can take gigabytes at 224
_STAGES = 4
_CPU = torch.device("cpu")


def pretrained_network(backbone: Backbone, settings: Settings, classes: int) -> Network:
    """A network on the CPU whose body is the backbone. Only the head is drawn from torch's generator."""
    body = _Frozen(backbone, settings) if settings.frozen else _FineTuned(backbone, settings)
    is_known = settings.input_size == backbone.input_size and backbone.features
    head = nn.Linear(backbone.features if is_known else count_features(body, settings.input_size), classes)
    stages = () if settings.frozen else _stages(body.model(), settings.input_size)
    network = Network(body, head, bf16=settings.precision == "bf16", stages=stages)
    return network.to(memory_format=torch.channels_last)


class _Body(Pretrained):
    def __init__(self, backbone: Backbone, settings: Settings) -> None:
        super().__init__()
        clip = nn.Hardtanh(0, 1)  # a bicubic filter overshoots, and the images that it was trained on did not
        self.inputs = nn.Sequential(Resize(settings.input_size, backbone.interpolation), clip, Standardise(settings))

    def _through(self, model: nn.Module, images: Tensor, *, is_whole: bool) -> Tensor:
        parts = [images] if is_whole else images.split(AT_ONCE)
        return torch.cat([model(self.inputs(part).contiguous(memory_format=torch.channels_last)) for part in parts])


class _FineTuned(_Body):
    def __init__(self, backbone: Backbone, settings: Settings) -> None:
        super().__init__(backbone, settings)
        self.timm = load_model(backbone, settings.input_size).train()

    def model(self) -> nn.Module:
        return self.timm

    def forward(self, images: Tensor) -> Tensor:
        return self._through(self.timm, images, is_whole=self.timm.training or torch.is_grad_enabled())


class _Frozen(_Body):
    """A frozen body. It runs the process's shared model, and borrows that as the submodule `timm` if a method asks."""

    timm: nn.Module

    def __init__(self, backbone: Backbone, settings: Settings) -> None:
        super().__init__(backbone, settings)
        self._source = backbone, settings.input_size
        self._loan = Loan(_forget_shared)
        self._layers: list[nn.Module] = []  # those that it borrowed, and none that a method has put in
        if not settings.shares_features:
            _shared(*self._source, _CPU)  # before any clock starts

    def model(self) -> nn.Module:
        """The model, with weights of its own, since a method that asks for it may write to them."""
        self._borrow()
        for tensor in (*self.timm.parameters(), *self.timm.buffers()):
            unshare(tensor)
        return self.timm

    def _borrow(self) -> None:
        if not self._layers:
            self.timm = self._loan.borrow(_shared(*self._source, next(self.inputs.buffers()).device))
            self._layers = list(self.timm.modules())

    def keep_up(self) -> None:
        if self._loan.touched:  # for a copy that was made before the method asked for the model
            self._borrow()
        for layer in self._layers:
            for weight in layer._parameters.values():
                is_untouched(weight)
            if layer.training and getattr(layer, "track_running_stats", False):
                for statistic in layer.buffers(recurse=False):
                    touch(statistic)  # torch does not count BatchNorm's writes

    def train(self, mode: bool = True) -> Self:
        """The borrowed layers keep the modes that they have."""
        with evaluating(self._layers):
            return super().train(mode)

    def apply(self, fn: Callable[[nn.Module], None]) -> Self:
        """What initialises a network's layers anew leaves a frozen model alone."""
        return self

    def forward(self, images: Tensor) -> Tensor:
        self.keep_up()
        if self._layers:  # stored features would bypass what the method has changed
            return self._through(self.timm, images, is_whole=True)
        if (stored := features_of(images)) is not None:
            return stored.clone()
        return self._through(_shared(*self._source, images.device), images, is_whole=False)


def _forget_shared() -> None:
    _loaded.cache_clear()


def _shared(backbone: Backbone, input_size: int, device: torch.device) -> nn.Module:
    return _loaded(backbone, input_size, device, torch.get_default_dtype())


@lru_cache(maxsize=2)
def _loaded(backbone: Backbone, input_size: int, device: torch.device, _dtype: torch.dtype) -> nn.Module:
    with torch.inference_mode(False):
        model = load_model(backbone, input_size).eval().requires_grad_(False)
        return model.to(device).to(memory_format=torch.channels_last)


def _stages(model: Any, input_size: int) -> Stages:
    """The last stages that timm names, if their maps have channels first, as a convolutional network's do."""
    named = model.feature_info[-_STAGES:] if isinstance(getattr(model, "feature_info", None), list) else []
    layers = dict(model.named_modules())
    stages = [(layers[each["module"]], each["num_chs"]) for each in named if each["module"] in layers]
    outputs: list[Any] = []
    with ExitStack() as hooks:
        for layer, _ in stages:
            hooks.enter_context(layer.register_forward_hook(lambda _, __, output: outputs.append(output)))
        count_features(model, input_size)
    channels = [output.shape[1] for output in outputs if isinstance(output, Tensor) and output.dim() == 4]
    return stages if channels == [width for _, width in stages] else ()
