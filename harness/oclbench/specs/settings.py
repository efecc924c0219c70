"""The settings that every run has, the base of each method's own options, and how users type them."""

import json
import re
import tomllib
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, ValidationInfo, field_validator, model_validator
from pydantic.fields import FieldInfo

from oclbench.specs.backbones import is_pretrained
from oclbench.support.validation import Strict, parse_toml
from oclbench.support.wording import unknown

_TERM = r"(?:(\d{1,4})[x×*])?(\d{1,6})"


def as_typed(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)


def from_typed(text: str) -> Any:
    """TOML, or else plain text."""
    try:
        return parse_toml(f"value = {text}", "A setting's value")["value"]
    except tomllib.TOMLDecodeError:
        return text


def as_assignments(values: Mapping[str, Any]) -> list[str]:
    return [f"{key}={as_typed(value) or json.dumps(value)}" for key, value in values.items()]


def task_sizes(typed: Any) -> tuple[int, ...]:
    """Each task's number of classes. Empty for a plain number of tasks."""
    if isinstance(typed, list | tuple):
        text = ",".join(map(str, typed))
    elif isinstance(typed, str) and not typed.strip().isdecimal():
        text = re.sub(r"\s*([,+x×*])\s*", r"\1", typed.strip().lower())
    else:
        return ()
    terms = [re.fullmatch(_TERM, term, re.ASCII) for term in re.split(r"[,+ ]", text, maxsplit=10_000)]
    if not all(term and int(term[1] or 1) and int(term[2]) for term in terms):
        raise ValueError("tasks is their number, or each one's classes, as in 4,2,2,2 or 50+5x10")
    return tuple(int(term[2]) for term in terms if term for _ in range(int(term[1] or 1)))


def metric_list(typed: Any) -> list[str]:
    """The names in a value of `measure`, each once and sorted. It is a list, or text such as `flops,probe_acc`."""
    return sorted(set(map(str, typed) if isinstance(typed, list | tuple) else re.findall(r"[^\s,\[\]]+", str(typed))))


def option(
    default: Any,
    description: str,
    *,
    neutral: bool = False,
    tune: tuple[float, float] | list[Any] | None = None,
    **bounds: Any,
) -> Any:
    """Declares a setting; `bounds` are pydantic's (`ge`, `gt`, `le`, `lt`).

    `tune` is what `bench tune` searches: a `(low, high)` range, or a list of choices.

    A `neutral` setting changes nothing at its default and then stays out of run ids, so adding one
    keeps existing records valid. Its default must never change.
    """
    extra: dict[str, Any] = {"neutral": neutral, "tune": tune}
    return Field(default, description=description, json_schema_extra=extra, **bounds)


def declared(field: FieldInfo, key: Literal["neutral", "tune"]) -> Any:
    return field.json_schema_extra.get(key) if isinstance(field.json_schema_extra, dict) else None


def owner_and_name(key: str) -> tuple[str, str]:
    """Of `fairocl.alpha`, the method and the setting. A key such as `lr` has no owner."""
    owner, _, name = key.rpartition(".")
    return owner, name


class Options(Strict):
    """A method's typed configuration. Declare each field with `option`."""

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_booleans_as_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation in (int, float):
            raise ValueError("input should be a number")
        return value

    def identity(self) -> dict[str, Any]:
        """The values that enter a run's id."""
        neutral = {
            name
            for name, field in type(self).model_fields.items()
            if declared(field, "neutral") and getattr(self, name) == field.default
        }
        return self.model_dump(mode="json", exclude=neutral)


class Settings(Options):
    """All that a protocol fixes, resolved for one method on one dataset."""

    tasks: int = option(
        5, "the number of equal tasks, or each task's number of classes, as in 4,2,2,2 or 50+5x10", ge=1
    )
    task_sizes: tuple[PositiveInt, ...] = option((), "filled in from `tasks`, where they are uneven", neutral=True)
    stream: Literal["tasks", "si-blurry"] = option(
        "tasks", "`si-blurry` draws the tasks' sizes, and scatters some samples across them", neutral=True
    )
    disjoint_ratio: float = option(
        0.5, "in Si-Blurry, the share of classes that keep to one task", neutral=True, gt=0, le=1
    )
    blurry_ratio: float = option(
        0.1, "in Si-Blurry, the share of the other classes' samples that are scattered", neutral=True, ge=0, le=1
    )
    class_order: Literal["natural", "shuffled"] | tuple[int, ...] = option(
        "natural", "`natural`, `shuffled` (NumPy's legacy shuffle, by the run's seed), or a list of the classes from 0"
    )
    class_numbering: Literal["sorted", "listed"] = option(
        "sorted", "what the class order counts from: sorted names, or the lines of `wnids.txt`"
    )
    imbalance: Literal["none", "normal", "reversed"] = option(
        "none", "give later classes fewer training images (`normal`), or earlier ones (`reversed`)", neutral=True
    )
    imbalance_ratio: float = option(
        2.0, "with imbalance, the ratio of the largest class to the smallest", neutral=True, ge=1
    )
    blur: float = option(0.0, "the share of a task over which it fades into the next", neutral=True, ge=0, le=1)
    epochs: int = option(1, "passes over each task; only the first fills the buffer", neutral=True, ge=1, le=1000)
    updates: int = option(
        1,
        "steps on each stream batch; it enters the buffer after the last",
        neutral=True,
        ge=1,
        le=1000,
    )
    first_tasks: int = option(0, "end the run after this many tasks; 0 for all", neutral=True, ge=0)
    evaluate_every: int = option(0, "steps between extra evaluations; 0 for none", neutral=True, ge=0)
    measure: tuple[str, ...] = option(
        (), "metrics that are taken during the run: `flops`, `probe_acc` or a plug-in's", neutral=True
    )
    train_mask: Literal["none", "seen", "batch"] = option(
        "none", "the classes that compete in a step: all, those seen so far, or those of its batches", neutral=True
    )
    mask_unseen: bool = option(False, "in evaluation, never predict a class that has not come yet", neutral=True)
    validation: float = option(
        0.0,
        "the share of training data that is held out and evaluated in the test set's place",
        neutral=True,
        ge=0,
        le=0.5,
    )
    held_out: float = option(
        0.0,
        "the share of training data that is never trained on, with or without validation",
        neutral=True,
        ge=0,
        le=0.5,
    )
    buffer_policy: str = option(
        "reservoir",
        "what the buffer keeps: `reservoir`, `class-balanced`, `greedy-balanced`, or a plug-in's",
        neutral=True,
    )
    batch_size: int = option(10, "images in a stream batch", ge=1, le=65536)
    replay_batch: int = option(10, "images in a replay batch", ge=1, le=65536)
    drop_last: bool = option(False, "drop each task's short last batch")
    network: str = option(
        "resnet18", "resnet18, reduced-resnet18, conv3, tiny, pixels, a pretrained `timm:NAME`, or a plug-in's"
    )
    frozen: bool = option(False, "train the head alone, and keep the body in evaluation mode", neutral=True)
    input_size: int = option(
        0,
        "the side that images are resized to, after augmentation; 0 is the network's own",
        neutral=True,
        ge=0,
        le=1024,
    )
    weights_fingerprint: str = option(
        "", "a hash of the pretrained weights; give it to insist on those weights", neutral=True
    )
    width: int = option(0, "channels of the first layer; 0 is the network's own", ge=0, le=1024)
    stem: Literal["cifar", "imagenet"] = option("cifar", "ResNet's first layer: 3×3, or 7×7 and a max-pool")
    pooling: Literal["global", "window4"] = option(
        "global", "ResNet's last pooling: over the whole map, or in fixed 4×4 windows"
    )
    augmentation: Literal["none", "crop-flip", "partial", "full"] = option(
        "none", "the augmentation of training images"
    )
    mean: tuple[float, float, float] = option((0, 0, 0), "channel means, subtracted from [0, 1] pixels")
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = option((1, 1, 1), "channel standard deviations")
    standardise_first: bool = option(False, "apply `mean` and `std` before augmentation, not after it")
    optimiser: Literal["sgd", "adam", "adamw"] = option("sgd", "the optimiser; `adamw` decouples the weight decay")
    lr: float = option(0.03, "learning rate, constant", gt=0)
    momentum: float = option(0.0, "SGD's momentum", ge=0, lt=1)
    weight_decay: float = option(0.0, "L2 penalty, added to the gradient", neutral=True, ge=0)
    precision: Literal["fp32", "bf16"] = option("fp32", "`bf16` runs the network's body under autocast")
    tf32: bool = option(True, "let a GPU's fp32 convolutions use TF32, as PyTorch does by default", neutral=True)
    deterministic: bool = option(True, "on a GPU, allow only kernels that repeat bit for bit", neutral=True)

    @model_validator(mode="before")
    @classmethod
    def _read_task_sizes(cls, values: Any) -> Any:
        sizes = task_sizes(values.get("tasks")) if isinstance(values, dict) else ()
        return values | {"tasks": len(sizes), "task_sizes": sizes} if sizes else values

    @field_validator("class_order", mode="before")
    @classmethod
    def _read_class_order(cls, value: Any) -> Any:
        if isinstance(value, str) and re.fullmatch(r"[\d,\s]+", value, re.ASCII):
            return [int(number) for number in re.findall(r"\d+", value)]
        if isinstance(value, str) and value not in ("natural", "shuffled"):
            raise ValueError(f"{unknown('order', value, ['natural', 'shuffled'])} Or list the classes, as in [2,0,3,1]")
        if not (isinstance(value, str) or (isinstance(value, list | tuple) and {int} >= set(map(type, value)))):
            raise ValueError("list the classes by their numbers from 0, as in [2,0,3,1]")
        return value

    @field_validator("measure", mode="before")
    @classmethod
    def _read_metrics(cls, value: Any) -> Any:
        return metric_list(value)

    @model_validator(mode="after")
    def _refuse_conflicts(self) -> Self:
        if self.momentum and self.optimiser != "sgd":
            raise ValueError("momentum belongs to SGD; set momentum=0 or optimiser=sgd")
        if self.imbalance == "none" and self.imbalance_ratio != type(self).model_fields["imbalance_ratio"].default:
            raise ValueError("imbalance_ratio needs imbalance=normal or imbalance=reversed")
        if self.blur and self.epochs > 1:
            raise ValueError("several passes over a task need its boundaries; set blur=0 or epochs=1")
        if self.task_sizes and len(self.task_sizes) != self.tasks:
            raise ValueError("task_sizes is filled in; give the sizes as tasks=4,2,2,2")
        if self.stream == "si-blurry" and (self.task_sizes or self.blur):
            raise ValueError("Si-Blurry draws its own sizes and overlap; give tasks=N and blur=0")
        if self.stream != "si-blurry" and (ratios := {"disjoint_ratio", "blurry_ratio"} & self.identity().keys()):
            raise ValueError(f"{min(ratios)} needs stream=si-blurry")
        return self

    @property
    def untrained_share(self) -> float:
        """The share of the training images that the stream leaves out. A validation set starts with the held-out."""
        return max(self.validation, self.held_out)

    @property
    def shares_features(self) -> bool:
        """Whether an image's features are the same in every run, and so are computed once."""
        return is_pretrained(self.network) and self.frozen and self.augmentation == "none"

    @property
    def leaves_unit_range(self) -> bool:
        """Whether the images that are augmented can hold values outside [0, 1]."""
        channels = zip(self.mean, self.std, strict=True)
        return self.standardise_first and any(mean > 0 or 1 - mean > std for mean, std in channels)
