"""What identifies a run."""

from dataclasses import dataclass, field
from functools import cached_property

from pydantic import BaseModel, ConfigDict

from oclbench.specs.backbones import Backbone
from oclbench.specs.input_files import InputFiles
from oclbench.specs.plugins import Plugin
from oclbench.specs.settings import Options, Settings
from oclbench.support.hashes import digest

# Raise this when a change to the core alters what a run computes. Old records are then not reused.
CORE_REVISION = 1


class DatasetInfo(BaseModel):
    """A dataset without its pixels."""

    model_config = ConfigDict(frozen=True)

    name: str
    classes: int
    size: int
    train_images: int
    test_images: int
    fingerprint: str | None = None  # unknown until some datasets are prepared
    listed_order: tuple[int, ...] | None = None  # the classes in the order of the dataset's own list
    note: str = ""


@dataclass(frozen=True)
class Setup:
    """A run but for its seed: the runs that may share a cell of a table."""

    plugins: tuple[Plugin, ...] = field(default=(), kw_only=True)  # first, to be unpickled before the options
    method: str
    method_revision: int
    data: DatasetInfo
    buffer: int
    settings: Settings
    options: Options
    input_files: InputFiles = field(default=(), kw_only=True)
    backbone: Backbone | None = field(default=None, kw_only=True)  # the settings hold all of it that the id needs

    @property
    def revisions(self) -> dict[str, int]:
        """A correction that reaches only some setups has a key of its own, so that the others keep their ids."""
        corrections = {"jitter": 2} if self.jitters_outside_unit_range else {}
        corrections |= {"teacher": 2} if self.distils_an_adapted_backbone else {}
        return {"core": CORE_REVISION, "method": self.method_revision} | corrections

    @property
    def distils_an_adapted_backbone(self) -> bool:
        """Whether MKD's teacher has to follow what a plug-in trains in a pretrained model."""
        sources = (text for plugin in self.plugins for _, text in plugin.sources)
        return bool(self.backbone) and "mkd" in self.method.split("+") and any("pretrained_model" in s for s in sources)

    @property
    def jitters_outside_unit_range(self) -> bool:
        """Whether colour jitter can be given values outside [0, 1], because they were standardised before it."""
        return self.settings.augmentation == "full" and self.settings.leaves_unit_range

    @property
    def numbering(self) -> tuple[int, ...] | None:
        """The numbering that the class order starts from, where it is not the sorted one."""
        return self.data.listed_order if self.settings.class_numbering == "listed" else None

    @cached_property
    def id(self) -> str:
        return digest(
            {
                "method": self.method,
                "dataset": self.data.name,
                "fingerprint": self.data.fingerprint,
                "numbering": self.numbering,
                "buffer": self.buffer,
                "settings": self.settings.identity(),
                "options": self.options.identity(),
                "revisions": self.revisions,
            }
            | ({"plugins": sorted(plugin.digest for plugin in self.plugins)} if self.plugins else {})
            | ({"input_files": [content for _, content in self.input_files]} if self.input_files else {})
        )


@dataclass(frozen=True)
class RunSpec:
    setup: Setup
    seed: int
    keeps_model: bool = field(default=False, compare=False)

    @cached_property
    def id(self) -> str:
        return digest({"setup": self.setup.id, "seed": self.seed})
