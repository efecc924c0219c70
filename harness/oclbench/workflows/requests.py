"""What each workflow can be asked. Both fronts build these, so they share defaults and bounds. No torch."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, InstanceOf, ValidationError

from oclbench.specs.plugins import Plugin
from oclbench.support.errors import ArgumentError
from oclbench.support.validation import Strict
from oclbench.support.wording import unknown
from oclbench.workflows import values

UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
Names = Annotated[list[str], BeforeValidator(values.listed)]
BufferSize = Annotated[int, Field(ge=0, le=10**9)]


def _is_offline() -> bool:
    return os.environ.get("OCLBENCH_OFFLINE", "").lower() not in ("", "0", "false", "no")


class Asked(Strict):
    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """None stands for the default."""
        try:
            return cls.model_validate({name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
        name, reason = str(problem["loc"][0]), problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            raise unknown("argument", name, cls.model_fields)
        got = "" if problem["type"] in ("value_error", "missing") else f" (got {problem['input']!r})"
        raise ArgumentError(name, f"{reason[0].lower()}{reason[1:]}{got}.")


class WithResults(Asked):
    results: UserPath = Path("results")


class WithData(Asked):
    data: UserPath = Field(default_factory=lambda: Path(os.environ.get("OCLBENCH_DATA") or "data"))
    offline: bool = Field(default_factory=_is_offline)


class WithPlugins(Asked):
    plugins: Annotated[list[InstanceOf[Plugin] | UserPath], BeforeValidator(values.several)] = []


class SlurmChoices(Asked):
    """Over those of the site file. `SlurmSettings` checks them."""

    partition: str | None = None
    account: str | None = None
    time: str | None = None
    gpus: str | None = None
    max_jobs: int | None = Field(None, ge=1, le=10**7)
    max_array: int | None = Field(None, ge=1, le=10**7)
    sbatch: dict[str, bool | str] = {}
    container: str | None = None
    runtime: Literal["pyxis", "apptainer"] | None = None


class DoctorRequest(WithResults, WithData, WithPlugins, SlurmChoices):
    """Where work is done."""

    device: str = "auto"
    threads: int = Field(1, ge=1, le=1024)
    jobs: int | None = Field(None, ge=1, le=1024)
    executor: Literal["local", "slurm"] = "local"
    site: UserPath | None = Field(default_factory=lambda: os.environ.get("OCLBENCH_SITE") or None)  # type: ignore[assignment]


class TrainingRequest(DoctorRequest):
    """Tables, which the three lists filter; or a protocol, for which they span the grid."""

    table: Names = []
    protocol: Annotated[str, BeforeValidator(str)] | None = None
    method: Names = []
    dataset: Names = []
    buffer: Annotated[list[BufferSize], BeforeValidator(values.listed)] = []
    add_ons: Names = []
    settings: dict[str, Any] = {}
    precision: str | None = None
    smoke: bool = False
    dry_run: bool = False
    graphs: bool = False
    log: Annotated[list[Literal["tensorboard", "wandb"]], BeforeValidator(values.several)] = []
    checkpoint_every: float = Field(300, ge=0, le=10**6)
    keep_checkpoints: bool = False
    checkpoints: UserPath | None = None


class RunRequest(TrainingRequest):
    seeds: Annotated[list[int], BeforeValidator(values.seeds)] | None = None
    tuned: UserPath | None = None
    rerun: bool = False
    equal_compute: bool = False
    keep_model: bool = False
    debug: bool = False
    shard: Annotated[tuple[int, int], BeforeValidator(values.shard)] | None = None
    stop_after: Annotated[float, BeforeValidator(values.duration)] | None = None


class TuneRequest(TrainingRequest):
    trials: int = Field(20, ge=1, le=10_000)
    seeds: int = Field(1, ge=1, le=10_000)
    validation: float = Field(0.1, gt=0, le=0.5)
    ranges: dict[str, Any] = {}
    out: UserPath = Path("tuned.toml")


class StatusRequest(WithResults):
    checkpoints: UserPath | None = None


class VerifyRequest(WithResults):
    table: Names = []
    margin: float = Field(2, ge=0, le=100)


class ReportRequest(VerifyRequest):
    out: UserPath | None = None
    tables_only: bool = False
    hide: Annotated[list[str], BeforeValidator(values.several)] = []  # a label may hold a comma


class RemoveRequest(WithResults):
    row: Annotated[list[str], BeforeValidator(values.several)] = Field(min_length=1)
    table: Names = []


class ModelRequest(WithResults, WithData, WithPlugins):
    run: str
    trust: bool = False
    dataset: str | None = None
    buffer: BufferSize | None = None
    seed: int | None = None
    device: str = Field("cpu", pattern=r"^(cpu|cuda(:\d+)?)$")


class CheckRequest(WithData, WithPlugins):
    settings: dict[str, Any] = {}
    add_ons: Names = []
    method: Annotated[list[str], BeforeValidator(values.several)] = []


class ImportRequest(WithResults, WithData, WithPlugins):
    file: UserPath
    method: str
    dataset: str
    buffer: BufferSize
    seed: int = Field(ge=0, le=2**32)
    table: Names = []
    replace: bool = False
    unit: Literal["fraction", "percent"] | None = None
    rows: Literal["after", "tested"] | None = None
    order: Literal["file", "number"] | None = None
    tasks: int | None = Field(None, ge=1, le=10_000)
    key: str | None = None


class ExportRequest(WithResults):
    out: UserPath = Path("bench-export")
    allow_identifying: bool = False


class ListRequest(WithData, WithPlugins):
    what: Literal["methods", "add-ons", "datasets", "tables"]


class PrepareRequest(WithData):
    name: str
    source: UserPath | None = None
    classes: Annotated[str, BeforeValidator(str)] | None = None
    size: int | None = Field(None, ge=1, le=1024)
    replace: bool = False
