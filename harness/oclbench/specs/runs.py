"""What identifies a run."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel, ConfigDict, model_validator

from oclbench.specs.backbones import Backbone
from oclbench.specs.input_files import InputFiles, files_read
from oclbench.specs.plugins import Plugin
from oclbench.specs.settings import Options, Settings
from oclbench.support import migrations
from oclbench.support.values import digest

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
    note: str = ""  # how this copy was made, for people to read
    has_own_classes: bool = False  # the user chose them, where a published list was expected
    is_enlarged: bool = False  # most of its images were smaller than `size`
    overlap: int = 0  # the number of test images that are also training images

    _migrated = model_validator(mode="before")(migrations.dataset_info)

    @property
    def caveats(self) -> str:
        """What a reader of its results must know, as part of a sentence. Empty if there is nothing."""
        overlap = f"the splits overlap: {self.overlap:,} of {self.test_images:,} test images are also training images"
        return "; ".join(filter(None, (self.note, overlap * bool(self.overlap))))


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
        """Whether MKD's teacher may have to follow what a plug-in trains in a pretrained model."""
        return bool(self.backbone and self.plugins) and "mkd" in self.method.split("+")

    @property
    def jitters_outside_unit_range(self) -> bool:
        """Whether colour jitter can be given values outside [0, 1], because they were standardised before it."""
        return self.settings.augmentation == "full" and self.settings.leaves_unit_range

    @property
    def numbering(self) -> tuple[int, ...] | None:
        """The numbering that the class order starts from, where it is not the sorted one."""
        return self.data.listed_order if self.settings.class_numbering == "listed" else None

    def undeclared_files(self) -> InputFiles:
        """Those that its plug-ins have read in this process, and that its id does not cover."""
        declared = [Path(path).expanduser().resolve() for path, _ in self.input_files]
        read = files_read(plugin.digest for plugin in self.plugins).items()
        return tuple(each for each in read if not any(map(Path(each[0]).resolve().is_relative_to, declared)))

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
