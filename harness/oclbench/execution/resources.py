"""The resources: where a command's runs are done, and which folders they use. No torch."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from oclbench.support.validation import Arguments, several

_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
SLURM_CHOICES = ("partition", "account", "time", "gpus", "max_jobs", "max_array", "sbatch", "container", "runtime")

UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


def _is_offline() -> bool:
    return os.environ.get("OCLBENCH_OFFLINE", "").lower() not in ("", "0", "false", "no")


class Resources(Arguments):
    """Folders, devices, checkpoints and Slurm's options. None of them changes what a run computes."""

    results: UserPath = Path("results")
    data: UserPath = Field(default_factory=lambda: Path(os.environ.get("OCLBENCH_DATA") or "data"))
    offline: bool = Field(default_factory=_is_offline)

    device: str = "auto"
    threads: int = Field(1, ge=1, le=1024)
    jobs: int | None = Field(None, ge=1, le=1024)
    executor: Literal["local", "slurm"] = "local"
    graphs: bool = False
    log: Annotated[list[Literal["tensorboard", "wandb"]], BeforeValidator(several)] = []

    checkpoint_every: float = Field(300, ge=0, le=10**6)
    keep_checkpoints: bool = False
    checkpoints: UserPath | None = None

    # These lie over the site file's values. `SlurmSettings` checks them.
    partition: str | None = None
    account: str | None = None
    time: str | None = None
    gpus: str | None = None
    max_jobs: int | None = Field(None, ge=1, le=10**7)
    max_array: int | None = Field(None, ge=1, le=10**7)
    sbatch: dict[str, bool | str] = {}
    container: str | None = None
    runtime: Literal["pyxis", "apptainer"] | None = None
    site: UserPath | None = Field(default_factory=lambda: os.environ.get("OCLBENCH_SITE") or None)  # type: ignore[assignment]


def shard(value: Any) -> tuple[int, int]:
    text = "/".join(map(str, several(value)))
    match = re.fullmatch(r"(\d+)/(\d{1,5})", text)
    if not match or int(match[1]) >= int(match[2]):
        raise ValueError(f"'{text}' is not I/N with I below N; shards count from 0, as in 0/4")
    return int(match[1]), int(match[2])


def duration(value: Any) -> float:
    """Seconds, from `20s`, `9m`, `2h` or `1h30m`. A bare number could be seconds or, as Slurm has it, minutes."""
    part = r"\s*(\d+(?:\.\d+)?)\s*(s|min|m|h|d)"
    if re.fullmatch(f"(?:{part})+", typed := str(value).strip().lower()):
        seconds = sum(float(count) * _SECONDS[unit] for count, unit in re.findall(part, typed))
        if 1 <= seconds <= 365 * _SECONDS["d"]:
            return seconds
    raise ValueError(f"'{value}' is not a time from a second to a year, with its unit, as in 20s, 9m or 2h")
