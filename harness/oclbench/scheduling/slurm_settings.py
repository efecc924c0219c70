"""How jobs are asked of Slurm: a site file's values, under those given as flags."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from oclbench.base.errors import InputError
from oclbench.base.validation import Strict, read_toml, validate

_OUR_OWN = ("array", "job-name", "output", "error", "signal", "nodes", "ntasks", "no-requeue", "time")


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("it must be one line of text")
    return text


def _minutes(value: Any) -> Any:
    """Slurm's own forms: minutes, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if not isinstance(value, str):
        return value
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", value)):
        raise ValueError("give minutes, H:MM:SS or D-HH:MM")
    parts = [int(part) for part in match[2].split(":")]
    units = (60, 1, 1 / 60) if match[1] or len(parts) == 3 else (1, 1 / 60)
    return math.ceil(1440 * int(match[1] or 0) + sum(part * unit for part, unit in zip(parts, units, strict=False)))


Line = Annotated[str, AfterValidator(_one_line)]


class SlurmSettings(Strict):
    partition: Line | None = None
    account: Line | None = None
    # The warning comes up to 150 s early, so a shorter job would be requeued before it had trained.
    time: Annotated[int, BeforeValidator(_minutes)] = Field(240, ge=5)
    gpus: Annotated[str, BeforeValidator(str)] = Field("1", pattern=r"^([\w.-]+:)?\d+$")
    jobs: int | None = Field(None, ge=1)
    max_array: int | None = Field(None, ge=1)
    container: Line | None = None
    runtime: Literal["pyxis", "apptainer"] = "pyxis"
    setup: list[str] = []  # shell, run before the job as it is written
    sbatch: dict[str, bool | int | Line] = {}

    @field_validator("sbatch")
    @classmethod
    def _check_names(cls, options: dict[str, Any]) -> dict[str, Any]:
        options = {name.lstrip("-").replace("_", "-"): value for name, value in options.items()}
        for name in options:
            if not re.fullmatch(r"[a-z][a-z-]+", name):
                raise ValueError(f"'{name}' is not the long name of an sbatch option")
            if name in _OUR_OWN:
                raise ValueError(f"oclbench sets '{name}' itself")
        return options

    @property
    def gpu_count(self) -> int:
        return int(self.gpus.rpartition(":")[2])


class _SiteFile(Strict):
    slurm: SlurmSettings = SlurmSettings()


def slurm_settings(site_file: Path | None, flags: Mapping[str, Any]) -> SlurmSettings:
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "oclbench", "site.toml").expanduser()
    if site_file and not site_file.is_file():
        raise InputError(f"There is no site file at {site_file}.")
    path = site_file or usual
    values = (read_toml(_SiteFile, path) if path.is_file() else _SiteFile()).slurm.model_dump()
    given = {name: value for name, value in flags.items() if value is not None}
    return validate(SlurmSettings, values | given | {"sbatch": values["sbatch"] | given.get("sbatch", {})}, "Slurm")
