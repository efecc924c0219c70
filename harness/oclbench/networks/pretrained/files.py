"""Reads a backbone's weights, and puts them in the data folder so that no run needs the network."""

import json
import re
from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from oclbench.networks.architecture import count_features
from oclbench.networks.pretrained.models import fingerprint, headless, timm, with_input
from oclbench.specs.backbones import DESCRIPTION, Backbone, prepared_backbone
from oclbench.support.advice import call, flag
from oclbench.support.errors import InputError, first_line, shortened
from oclbench.support.files import replacing, require_writable, write_json
from oclbench.support.reporter import Reporter
from oclbench.support.wording import some

Weights = dict[str, Tensor]

_IN_A_FOLDER = ("model.safetensors", "pytorch_model.bin")
_DEEPEST = 5
_SET_BY_THE_CORE = ("num_classes", "img_size", "in_chans")
_LOADS_OTHER_WEIGHTS = ("pretrained", "checkpoint", "cache")
_DECISIVE = ("fingerprint", "input_size", "mean", "std")


def weights_file(source: Path) -> Path:
    path = next((source / name for name in _IN_A_FOLDER if (source / name).is_file()), source)
    if not path.is_file():
        raise InputError(f"There is no weights file at {source}. Give a .safetensors, .pt, .pth, .ckpt or .bin file.")
    return path


def configured(backbone: Backbone, weights: Path) -> Backbone:
    """The backbone with the input and arguments from `config.json`, if `weights` is in a folder that timm saved."""
    if weights.name not in _IN_A_FOLDER or not (path := weights.with_name("config.json")).is_file():
        return backbone
    try:
        if "architecture" not in (config := json.loads(path.read_bytes())):  # another library's
            return backbone
        if (own := config["architecture"].partition(".")[0]) != backbone.model.partition(".")[0]:
            raise InputError(f"{path} describes timm's {own}. Prepare it under that name, as in timm:{own}.mine.")
        inputs, arguments = config.get("pretrained_cfg", config), config.get("model_args") or {}
        given = {key: inputs[key] for key in ("input_size", "interpolation", "mean", "std") if key in inputs}
        if size := arguments.get("img_size"):
            given["input_size"] = (3, size, size) if isinstance(size, int) else (3, *size)
        left_out = (*_SET_BY_THE_CORE, *_LOADS_OTHER_WEIGHTS)
        kept = {key: value for key, value in arguments.items() if not key.startswith(left_out)}
        fields = dict(backbone) | {"arguments": json.dumps(kept, sort_keys=True) if kept else ""}
        return with_input(timm().models.PretrainedCfg(**given), **fields)
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not as timm writes it ({first_line(error)}). Mend it, or remove it.") from None


def fitting_weights(path: Path, architecture: str, own: Weights, classifier: set[str]) -> tuple[str, Weights]:
    """The one set of tensors in the file that has the names and shapes of `own`, and where in the file it is."""
    if not (dictionaries := dict(_dictionaries(_read(path)))):
        raise _unreadable(path)
    found = {at: each for item in dictionaries.items() for at, each in _candidates(*item, own).items()} or dictionaries
    faults = {place: _fault(weights, own, classifier) for place, weights in found.items()}
    most = max(map(_says_average, found))
    averages = [place for place in found if _says_average(place) == most]
    fitting = {place: found[place] for place in averages if not faults[place]}
    if not fitting:
        nearest = max(averages, key=lambda place: len(found[place].keys() & own.keys()))
        raise InputError(
            f"{f'{path} {nearest}'.strip()} does not fit timm's {architecture}: it {faults[nearest]}. "
            "Name the architecture that it was saved from."
        )
    (place, first), *others = fitting.items()
    if any(not torch.equal(first[name], each[name]) for _, each in others for name in own if not is_counter(name)):
        places = ", ".join(each or "its top level" for each in fitting)
        raise InputError(
            f"{path} holds several different sets of weights: {places}. "
            "Save the one that you want as a file of its own, with torch.save, and give that."
        )
    return place, first


def is_counter(name: str) -> bool:
    """Whether it names BatchNorm's count of batches, which changes no output and which only some files have."""
    return name.endswith("num_batches_tracked")


def _read(path: Path) -> Any:
    """A weights file's content. Other objects that training scripts save in it become inert values, and never run."""
    from safetensors.torch import load_file

    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        foreign = ["argparse.Namespace"]
        with suppress(ValueError):  # torch cannot list those of a file from before version 1.6
            foreign += torch.serialization.get_unsafe_globals_in_checkpoint(path)
        inert = [(type("Inert", (_InertDict if "dict" in name.lower() else _Inert,), {}), name) for name in foreign]
        with torch.serialization.safe_globals([*inert]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # a damaged archive can raise almost anything
        raise _unreadable(path) from None


class _Inert:
    def __init__(self, *_: object) -> None: ...
    def __setstate__(self, _: object) -> None: ...


class _InertDict:
    def __new__(cls, *_: object) -> Any:
        return OrderedDict()  # torch fills no other kind that also takes attributes


def _unreadable(path: Path) -> InputError:
    return InputError(
        f"{path} cannot be read as weights. Save the model's `state_dict()`, with torch.save or as .safetensors."
    )


def _dictionaries(saved: Any, place: str = "", depth: int = 0) -> Iterator[tuple[str, Weights]]:
    """The named tensors of each nested dictionary, less the mark that `torch.compile` leaves in names."""
    parts = saved if isinstance(saved, dict) else dict(enumerate(saved)) if isinstance(saved, list | tuple) else {}
    tensors = {key: part for key, part in parts.items() if isinstance(key, str) and isinstance(part, Tensor)}
    if tensors:
        yield place, {name.replace("_orig_mod.", ""): tensor for name, tensor in tensors.items()}
    for key, part in parts.items() if depth < _DEEPEST else ():
        yield from _dictionaries(part, f"{place}[{key!r}]", depth + 1)


def _candidates(place: str, tensors: Weights, own: Weights) -> dict[str, Weights]:
    """The tensors under each prefix that a good part of the architecture's names have."""
    splits = (
        (name[:at], name[at:]) for name in tensors for at in (0, *(dot.end() for dot in re.finditer(r"\.", name)))
    )
    counts = Counter(prefix for prefix, rest in splits if rest in own and not is_counter(rest))
    least = sum(not is_counter(name) for name in own) / 4
    groups: dict[str, Weights] = {prefix: {} for prefix, count in counts.items() if count >= least}
    for name, tensor in tensors.items():
        if (prefix := max(filter(name.startswith, groups), key=len, default=None)) is not None:
            groups[prefix][name.removeprefix(prefix)] = tensor
    return {f"{place} {prefix}*".strip() if prefix else place: group for prefix, group in groups.items()}


def _says_average(place: str) -> int:
    return re.findall("[a-z]+", place.lower()).count("ema")


def _fault(weights: Weights, own: Weights, classifier: set[str]) -> str | None:
    faults = {
        "lacks": [name for name in own if name not in weights and not is_counter(name)],
        "has another shape for": [name for name in own if weights.get(name, own[name]).shape != own[name].shape],
        "also has": [name for name in weights if name not in classifier and name not in own],
    }
    return next((f"{fault} {some(names, 1)}" for fault, names in faults.items() if names), None)


def prepare_backbone(backbone: Backbone, source: Path | None, reporter: Reporter, *, replace: bool = False) -> Backbone:
    """Stores the weights of `source`, or downloaded ones. Writes are atomic, so several processes may do it at once."""
    require_writable(backbone.folder.parent, "data")
    if source:
        backbone = configured(backbone, source := weights_file(source))
    model = _from_file(backbone, source, reporter) if source else _downloaded(backbone, reporter)
    weights = {name: _canonical(name, tensor) for name, tensor in model.state_dict().items()}
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise InputError(f"Some weights for {backbone.name} are not finite. Give an earlier checkpoint.")
    found = {"fingerprint": fingerprint(backbone, weights), "features": count_features(model, backbone.input_size)}
    backbone = backbone.model_copy(update=found)
    earlier = None if replace else prepared_backbone(backbone.name, backbone.root)
    if earlier and any(getattr(earlier, key) != getattr(backbone, key) for key in _DECISIVE):
        raise InputError(
            f"{backbone.name} is already prepared, from other weights or inputs. "
            f"Pass {flag('replace')}, or another tag."
        )
    _store(backbone, weights)
    return backbone


def how_to_supply(backbone: Backbone) -> str:
    config = timm().get_pretrained_cfg(backbone.model)
    where = f"model.safetensors from https://huggingface.co/{config.hf_hub_id}" if config.hf_hub_id else config.url
    return f"Fetch {where}, then:\n  {call('data prepare', backbone.name, source='FILE')}"


def _downloaded(backbone: Backbone, reporter: Reporter) -> nn.Module:
    reporter.say(f"Downloading the weights of {backbone.name}.")
    try:
        return headless(backbone, pretrained=True)
    except Exception as error:  # the hub's client, its transport and torch.hub share no base class
        reason = shortened(first_line(error))
        raise InputError(f"{backbone.name} could not be downloaded ({reason}). {how_to_supply(backbone)}") from None


def _from_file(backbone: Backbone, path: Path, reporter: Reporter) -> nn.Module:
    """The model with the file's weights, less any classifier. Every other tensor must fit, and none may be absent."""
    try:
        model, whole = headless(backbone), headless(backbone, num_classes=1)
    except (TypeError, ValueError, AssertionError, KeyError) as error:
        raise InputError(f"timm cannot build what {path.with_name('config.json')} describes: {error}") from None
    own = model.state_dict()
    place, saved = fitting_weights(path, backbone.model.partition(".")[0], own, set(whole.state_dict()))
    if place:
        reporter.say(f"Taking the weights at {place}")
    model.load_state_dict({name: saved.get(name, tensor) for name, tensor in own.items()})
    return model


def _canonical(name: str, tensor: Tensor) -> Tensor:
    return tensor.new_zeros(()) if is_counter(name) else tensor.contiguous().clone()


def _store(backbone: Backbone, weights: dict[str, Tensor]) -> None:
    from safetensors.torch import save

    try:
        with replacing(backbone.weights) as file:
            file.write(save(weights))
        write_json(backbone.folder / DESCRIPTION, backbone.model_dump(mode="json"))
        for replaced in set(backbone.folder.glob("*.safetensors")) - {backbone.weights}:
            replaced.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write to {backbone.folder}: {str(error.strerror).lower()}. Choose "
            f"another folder with {flag('data')}."
        ) from None
