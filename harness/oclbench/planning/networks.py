"""Resolves the setting `network`: an architecture from the registry, or a pretrained backbone."""

from collections.abc import Collection
from pathlib import Path

from oclbench.networks import Architecture
from oclbench.networks.pretrained.models import find_backbone, require_own_normalisation
from oclbench.specs.backbones import HOW_TO_NAME, Backbone, backbone_name, is_pretrained
from oclbench.specs.settings import Settings
from oclbench.support.errors import InputError
from oclbench.support.spelling import choose
from oclbench.training.registry import Registry


def network_name(typed: str, registry: Registry) -> str:
    if is_pretrained(typed):
        return backbone_name(typed)
    try:
        return choose("network", typed, registry.networks)
    except InputError as error:
        looks_pretrained = "." in typed or "timm" in typed.lower()
        raise InputError(f"{error} Or a pretrained one. {HOW_TO_NAME}" if looks_pretrained else str(error)) from None


def with_network(
    settings: Settings, chosen: Collection[str], registry: Registry, data_folder: Path
) -> tuple[Settings, type[Architecture] | None, Backbone | None]:
    """The settings with what the network decides. `chosen` are the keys that a table or the user has set."""
    name = network_name(settings.network, registry)
    if not is_pretrained(name):
        architecture = registry.networks[name]
        own = {"network": name, "width": settings.width or architecture.default_width, "weights_fingerprint": ""}
        return settings.model_copy(update=own), architecture, None

    backbone = find_backbone(name, data_folder)
    if backbone.fingerprint and settings.weights_fingerprint not in ("", backbone.fingerprint):
        raise InputError(
            f"the prepared weights of {name} have the fingerprint {backbone.fingerprint}, not "
            f"{settings.weights_fingerprint}. Prepare the others: bench data prepare {name} --replace --from FILE"
        )
    if "standardise_first" in chosen and settings.standardise_first:
        raise InputError("a pretrained network standardises its images last. Use --set standardise_first=false.")
    if "width" in chosen and settings.width:
        raise InputError("a pretrained network has its own width. Use --set width=0.")
    own = {
        "network": name,
        "width": 0,
        "weights_fingerprint": backbone.fingerprint,
        "input_size": settings.input_size or backbone.input_size,
        "standardise_first": False,
    }
    if "mean" not in chosen:
        require_own_normalisation(backbone)
    statistics = {key: getattr(backbone, key) for key in ("mean", "std") if key not in chosen}
    return settings.model_copy(update=own | statistics), None, backbone
