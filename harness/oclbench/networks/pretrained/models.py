"""timm's models: what it says of a name, and the model itself with its prepared weights."""

import hashlib
import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from oclbench.specs.backbones import PREFIX, RANDOM_VIT, Backbone, how_to_name, prepared_backbone
from oclbench.support.advice import call, flag
from oclbench.support.errors import InputError, require_extra
from oclbench.support.values import digest
from oclbench.support.wording import did_you_mean


def _require_timm() -> None:
    require_extra("timm", "timm", "A pretrained backbone")


def timm() -> Any:
    _require_timm()
    import timm

    return timm


def find_backbone(name: str, root: Path) -> Backbone:
    """The prepared backbone of that name, or else one whose weights can be downloaded."""
    return prepared_backbone(name, root) or described(name, root, own_weights=False)


def require_own_normalisation(prepared: Backbone) -> None:
    """Refuses a backbone that was prepared under one of timm's aliases with another model's input."""
    name = prepared.name
    if "." not in prepared.model and prepared.model in timm().models.get_deprecated_models():
        right = described(name, prepared.root, own_weights=True)
        if (prepared.input_size, prepared.mean, prepared.std) != (right.input_size, right.mean, right.std):
            raise InputError(
                f"{name} was prepared with another input size or normalisation than {right.model} has. "
                f"Prepare it again: {call('data prepare', name, replace=True, source=prepared.weights)}"
            )


def described(name: str, root: Path, *, own_weights: bool) -> Backbone:
    """A backbone as timm's registry describes it, offline. A tag of the user's own gets the default tag's input."""
    return _in_registry(name, own_weights).model_copy(update={"root": root.absolute()})


@cache
def _in_registry(name: str, own_weights: bool) -> Backbone:
    typed, _, tag = name.removeprefix(PREFIX).partition(".")
    # An old name is an alias, often of one tag, and has no configuration of its own.
    current = timm().models.get_deprecated_models().get(typed, typed) or ""
    architecture = current.partition(".")[0]
    model = f"{architecture}.{tag}" if tag else current
    if not timm().is_model(architecture):
        raise InputError(f"timm has no '{typed}'.{did_you_mean(typed, timm().list_models())} {how_to_name()}")
    published = [each for each in timm().list_pretrained() if each.partition(".")[0] == architecture]
    if current not in (architecture, *published):
        raise InputError(f"'{typed}' is an old name that timm can no longer resolve. It has {', '.join(published)}.")
    if not own_weights and not (model in published if tag else published):
        offered = f" It has {', '.join(published)}." if published else ""
        raise InputError(
            f"timm has no weights for {model}.{offered} For your own: {call('data prepare', name, source='FILE')}"
        )
    known = model if model in published else current
    config = timm().get_pretrained_cfg(known) or timm().models.PretrainedCfg()
    return with_input(config, name=name, model=f"{architecture}.{config.tag}" if config.tag else architecture)


def with_input(config: Any, *, name: str, **fields: Any) -> Backbone:
    """A backbone whose input is that of one of timm's configurations."""
    channels, height, width = config.input_size
    if channels != 3 or height != width:
        raise InputError(f"{name} takes inputs of {channels}×{height}×{width}. Choose one for square colour images.")
    interpolation = "bilinear" if config.interpolation == "bilinear" else "bicubic"
    inputs = {"input_size": height, "interpolation": interpolation, "mean": config.mean, "std": config.std}
    return Backbone(name=name, **fields | inputs)


def headless(backbone: Backbone, **arguments: Any) -> nn.Module:
    """The model up to its pooled features. It draws nothing from the run's generator."""
    own = {"num_classes": 0} | json.loads(backbone.arguments or "{}")
    sized = {"img_size": backbone.input_size} if _has_fixed_size(backbone) else {}
    with torch.random.fork_rng([]):
        model: nn.Module = timm().create_model(backbone.model, **own | sized | arguments)
    return model


def _has_fixed_size(backbone: Backbone) -> bool:
    return getattr(timm().get_pretrained_cfg(backbone.model), "fixed_input_size", False)


def load_model(backbone: Backbone, input_size: int) -> nn.Module:
    """The model on the CPU. Until its weights are prepared it has random ones, enough to count and time a step."""
    resized = {"img_size": input_size} if _has_fixed_size(backbone) and input_size != backbone.input_size else {}
    if not backbone.fingerprint:
        return headless(backbone, **resized)
    weights = read_weights(backbone)
    if resized:  # timm's own loader resamples the position embeddings
        source = {"state_dict": weights, "custom_load": False}
        model: Any = headless(backbone, pretrained=True, pretrained_cfg_overlay=source, **resized)
        model.pretrained_cfg.pop("state_dict")  # a second copy of the weights, which would count as state
        return cast(nn.Module, model)
    (plain := headless(backbone)).load_state_dict(weights)
    return plain


def read_weights(backbone: Backbone) -> dict[str, Tensor]:
    _require_timm()
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        weights = _drawn_weights() if backbone == RANDOM_VIT else load_file(backbone.weights)
    except (OSError, SafetensorError):
        raise _damaged(backbone) from None
    if fingerprint(backbone, weights) != backbone.fingerprint:
        raise _damaged(backbone)
    return weights


@cache
def _drawn_weights() -> dict[str, Tensor]:
    """The random ViT's. NumPy's legacy generator gives the same numbers in every release, as timm's start may not."""
    random, weights = np.random.RandomState(0), {}
    for name, tensor in sorted(headless(RANDOM_VIT).state_dict().items()):
        if tensor.dim() == 1:  # a bias, or a norm's scale
            values = np.full(tensor.shape, name.endswith("weight"))
        else:
            values = random.uniform(-1, 1, tensor.shape) * np.sqrt(3 / tensor[0].numel())
        weights[name] = torch.from_numpy(values.astype(np.float32))
    return weights


def _damaged(backbone: Backbone) -> InputError:
    return InputError(
        f"The weights of {backbone.name} in {backbone.folder} are missing, damaged or replaced. "
        f"Prepare them again: {call('data prepare', backbone.name, replace=True)} [{flag('source', 'FILE')}]"
    )


def fingerprint(backbone: Backbone, weights: Mapping[str, Tensor]) -> str:
    """A hash of the weights' values, whatever file they came in, and of the choices that no setting records."""
    hashes = {
        name: [list(tensor.shape), hashlib.sha256(tensor.contiguous().numpy().tobytes()).hexdigest()]
        for name, tensor in weights.items()
    }
    arguments = {"arguments": backbone.arguments} if backbone.arguments else {}
    return digest({"weights": hashes, "interpolation": backbone.interpolation} | arguments)
