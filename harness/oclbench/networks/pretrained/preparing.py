"""Puts a backbone's weights in the data folder, so that no run needs the network."""

from pathlib import Path

from torch import Tensor, nn

from oclbench.networks.architecture import count_features
from oclbench.networks.pretrained.files import configured, fitting_weights, is_counter, weights_file
from oclbench.networks.pretrained.models import fingerprint, headless, timm
from oclbench.specs.backbones import DESCRIPTION, Backbone, prepared_backbone
from oclbench.support.errors import InputError, first_line, shortened
from oclbench.support.files import replacing, require_writable, write_json
from oclbench.support.reporter import Reporter

_DECISIVE = ("fingerprint", "input_size", "mean", "std")


def prepare_backbone(backbone: Backbone, source: Path | None, reporter: Reporter, *, replace: bool = False) -> Backbone:
    """Each file is written atomically and the description last, so several processes may do this at once."""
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
            f"{backbone.name} is already prepared, from other weights or inputs. Pass --replace, or another tag."
        )
    _store(backbone, weights)
    return backbone


def how_to_supply(backbone: Backbone) -> str:
    config = timm().get_pretrained_cfg(backbone.model)
    where = f"model.safetensors from https://huggingface.co/{config.hf_hub_id}" if config.hf_hub_id else config.url
    return f"Fetch {where}, then: bench data prepare {backbone.name} --from FILE"


def _downloaded(backbone: Backbone, reporter: Reporter) -> nn.Module:
    reporter.say(f"Downloading the weights of {backbone.name}.")
    try:
        return headless(backbone, pretrained=True)
    except Exception as error:  # the hub's client, its transport and torch.hub share no base class
        reason = shortened(first_line(error))
        raise InputError(f"{backbone.name} could not be downloaded ({reason}). {how_to_supply(backbone)}") from None


def _from_file(backbone: Backbone, path: Path, reporter: Reporter) -> nn.Module:
    """The file's classifier, if it has one, is left out. Every other tensor must fit, and none may be absent."""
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
            f"Cannot write to {backbone.folder}: {str(error.strerror).lower()}. Choose another folder with --data."
        ) from None
