"""Prepares pretrained backbones, when asked to and before the runs that need them."""

from collections.abc import Iterable
from pathlib import Path

from oclbench.execution.resources import Resources
from oclbench.networks.pretrained.files import how_to_supply, prepare_backbone
from oclbench.networks.pretrained.models import described, read_weights
from oclbench.specs.backbones import Backbone, backbone_name, prepared_backbone
from oclbench.specs.runs import Setup
from oclbench.support.errors import InputError
from oclbench.support.reporter import Reporter


def prepare_weights(
    name: str, source: Path | None, resources: Resources, reporter: Reporter, *, replace: bool = False
) -> Backbone:
    name = backbone_name(name)
    if not (source or replace) and (earlier := prepared_backbone(name, resources.data)):
        read_weights(earlier)
        return _announced("Already prepared", earlier, reporter)
    backbone = described(name, resources.data, own_weights=bool(source))
    if resources.offline and not source:
        raise InputError(_unavailable(backbone))
    backbone = prepare_backbone(backbone, source, reporter, replace=replace)
    return _announced(f"Prepared in {backbone.folder}", backbone, reporter)


def _announced(how: str, backbone: Backbone, reporter: Reporter) -> Backbone:
    size = backbone.input_size
    reporter.say(f"{how}: {backbone.name}, {backbone.features:,} features, fingerprint {backbone.fingerprint}.")
    reporter.say(
        f"Images are resized to {size}×{size} ({backbone.interpolation}), and standardised with "
        f"mean {list(backbone.mean)} and std {list(backbone.std)}."
    )
    return backbone


def backbone_notes(setups: Iterable[Setup], *, offline: bool) -> list[str]:
    """For a preview."""
    notes = []
    for setup in setups:
        if (backbone := setup.backbone) and not backbone.fingerprint:
            notes.append(_unavailable(backbone) if offline else f"{backbone.name} will be prepared first.")
        if setup.settings.shares_features:
            notes.append(
                f"The features of {setup.data.name} under {setup.settings.network} are computed once, by the first "
                "runs that need them. The estimate leaves that out."
            )
    return list(dict.fromkeys(notes))


def ready_backbones(setups: Iterable[Setup], reporter: Reporter, *, offline: bool) -> bool:
    """True if one was prepared: run ids depend on its weights."""
    backbones = list(dict.fromkeys(setup.backbone for setup in setups if setup.backbone))
    for backbone in backbones:
        if backbone.fingerprint:
            read_weights(backbone)
        elif offline:
            raise InputError(_unavailable(backbone))
        else:
            prepare_backbone(backbone, None, reporter)
    return not all(backbone.fingerprint for backbone in backbones)


def _unavailable(backbone: Backbone) -> str:
    return f"{backbone.name} is not prepared in {backbone.root}, and downloads are off. {how_to_supply(backbone)}"
