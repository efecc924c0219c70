"""Pretrained backbones: their names, and what the data folder says of each."""

import re
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from oclbench.support.advice import call
from oclbench.support.errors import InputError, shortened
from oclbench.support.formats import read_stored

PREFIX = "timm:"
BACKBONE_FORMAT = 1
DESCRIPTION = "backbone.json"


class Backbone(BaseModel):
    """A pretrained network without its weights."""

    model_config = ConfigDict(frozen=True)

    format: int = BACKBONE_FORMAT
    name: str  # as the setting `network` has it
    model: str  # as timm knows it; the user's own weights have a tag that it does not
    input_size: int
    interpolation: str
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    arguments: str = ""  # JSON: what a timm folder's configuration passes to the model
    features: int = 0  # these two are unknown until the weights are prepared
    fingerprint: str = Field("", pattern=r"^[0-9a-f]*$")
    root: Path = Field(Path(), exclude=True)  # the data folder

    @property
    def folder(self) -> Path:
        return folder_of(self.name, self.root)

    @property
    def weights(self) -> Path:
        """Named by content, so a queued run never meets other weights than it was planned on."""
        return self.folder / f"{self.fingerprint}.safetensors"


# For smoke runs, checks and rehearsals, which cannot wait for a download. Its weights are drawn, and are in no file.
RANDOM_VIT = Backbone(
    name="timm:test_vit.random",
    model="test_vit.r160_in1k",
    input_size=16,
    interpolation="bilinear",
    mean=(0.3, 0.3, 0.3),
    std=(0.5, 0.5, 0.5),
    arguments='{"depth": 5, "mlp_ratio": 1, "patch_size": 8}',
    features=64,
    fingerprint="8c7418bf61db7751",
)


def is_pretrained(network: object) -> bool:
    return str(network).strip().lower().startswith(PREFIX)


def backbone_name(typed: str) -> str:
    """The one spelling of `timm:ResNet18.a1_in1k`, and of the hub's `timm:timm/resnet18.a1_in1k`."""
    model = typed.strip().lower().removeprefix(PREFIX).strip().removeprefix("timm/")
    if not re.fullmatch(r"[a-z0-9_]{1,100}(\.[a-z0-9_-]{1,100})?", model):
        raise InputError(f"'{shortened(typed)}' cannot name a backbone. {how_to_name()}")
    return PREFIX + model


def how_to_name() -> str:
    return (
        "Give timm's name for it, as in timm:resnet18.a1_in1k. A weights file is first prepared under its "
        f"architecture and a tag of your choice: {call('data prepare', 'timm:resnet18.mine', source='FILE')}"
    )


def folder_of(name: str, root: Path) -> Path:
    return root / "backbones" / name.removeprefix(PREFIX)


def prepared_backbone(name: str, root: Path) -> Backbone | None:
    if not (path := folder_of(name, root) / DESCRIPTION).is_file():
        return RANDOM_VIT if name == RANDOM_VIT.name else None
    return read_stored(Backbone, path, BACKBONE_FORMAT).model_copy(update={"name": name, "root": root.absolute()})
