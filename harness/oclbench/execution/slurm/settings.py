"""How jobs are asked of Slurm: flags, over a site file's values, over `sbatch`'s own variables."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from oclbench.support.errors import InputError
from oclbench.support.validation import Strict, read_toml, validate

# The warning comes up to 150 s early, so a shorter job would be requeued before it had trained.
_FEWEST_MINUTES = 5
_GIVE_NO_JOB = ("help", "quiet", "test-only", "usage", "version", "wrap")
Options = dict[str, bool | int | str]  # True is a bare flag; False leaves the option out

_GPU_COUNTS = ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket")
_LISTS = ("gres", "tres-per-task")  # of several resources, with commas between
_RESOURCES = {
    **dict.fromkeys(_GPU_COUNTS, "gpus"),
    **dict.fromkeys(("mem", "mem-per-cpu", "mem-per-gpu"), "memory"),
    **dict.fromkeys(("cpus-per-task", "cpus-per-gpu"), "cpus"),
    **dict.fromkeys(("requeue", "no-requeue"), "requeue"),
}
_FLAGS = ("requeue", "no-requeue", "wait")
_VARIABLES = {"mem": "MEM_PER_NODE", "time": "TIMELIMIT", "array": "ARRAY_INX", "switches": "REQ_SWITCH"}


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("it must be one line of text")
    return text


def _minutes(value: Any) -> Any:
    """Minutes, from Slurm's forms of a time: minutes, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if not isinstance(value, str):
        return value
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", value)):
        raise ValueError("give minutes, H:MM:SS or D-HH:MM")
    parts = [int(part) for part in match[2].split(":")]
    units = (60, 1, 1 / 60) if match[1] or len(parts) == 3 else (1, 1 / 60)
    return math.ceil(1440 * int(match[1] or 0) + sum(part * unit for part, unit in zip(parts, units, strict=False)))


Line = Annotated[str, AfterValidator(_one_line)]


class SlurmSettings(Strict):
    """What jobs ask of Slurm. The fields are the flags of `bench run` and the keys of a site file."""

    partition: Line | None = None
    account: Line | None = None
    time: Annotated[int, Field(ge=_FEWEST_MINUTES), BeforeValidator(_minutes)] | None = None
    gpus: Annotated[str, Field(pattern=r"^([\w.-]+:)?\d+$"), BeforeValidator(str)] | None = None
    jobs: int | None = Field(None, ge=1)
    max_jobs: int | None = Field(None, ge=1)
    max_array: int | None = Field(None, ge=1)
    container: Line | None = None
    runtime: Literal["pyxis", "apptainer"] = "pyxis"
    setup: list[str] = []  # shell, run before the job as it is written
    sbatch: dict[str, bool | int | Line] = {}

    @field_validator("sbatch")
    @classmethod
    def _check_names(cls, options: dict[str, Any]) -> dict[str, Any]:
        options = {name.lstrip("-").replace("_", "-"): value for name, value in options.items()}
        for name, value in options.items():
            if not re.fullmatch(r"[a-z][a-z\d-]+", name):
                raise ValueError(f"'{name}' is not the long name of an sbatch option")
            if value is False:
                continue
            if name in _GIVE_NO_JOB:
                raise ValueError(f"with '{name}', sbatch would not queue the runs and name their job")
            if name == "array" and not re.fullmatch(r"%[1-9]\d*", str(value)):
                raise ValueError("oclbench sets 'array' itself; give array=%N to run at most N jobs at once")
            if name == "time" and str(value)[:1].isdigit() and 0 < _minutes(str(value)) < _FEWEST_MINUTES:
                raise ValueError(f"a job needs a 'time' of at least {_FEWEST_MINUTES} minutes")
        return options

    @property
    def gpu_count(self) -> int:
        """The GPUs of one job. Where `gres` is left out, the nodes are taken to come with their GPUs."""
        return count_gpus(self.sbatch if "gpus" in resources(self.sbatch) else {"gpus": self.gpus or "1"})

    def laid_over(self, lower: Options) -> Options:
        if self.gpus and count_gpus({"gpus": self.gpus}) and "gpus" in resources(lower):
            lower = with_gpus(lower, self.gpus)
        named = self.model_dump(include={"partition", "account", "time"}, exclude_none=True)
        return over(lower, named | self.sbatch)


class _SiteFile(Strict):
    slurm: SlurmSettings = SlurmSettings()


def slurm_settings(site_file: Path | None, flags: Mapping[str, Any]) -> SlurmSettings:
    """Merges the flags, the site file and the environment. The result's `sbatch` holds every option given."""
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "oclbench", "site.toml").expanduser()
    if site_file and not site_file.is_file():
        raise InputError(f"There is no site file at {site_file}.")
    path = site_file or usual
    site = (read_toml(_SiteFile, path) if path.is_file() else _SiteFile()).slurm
    given = validate(SlurmSettings, {name: value for name, value in flags.items() if value is not None}, "Slurm")
    options = given.laid_over(site.laid_over(from_environment()))
    values = site.model_dump() | given.model_dump(exclude_unset=True) | {"sbatch": options}
    return validate(SlurmSettings, values, "Slurm")


def variable(name: str) -> str:
    """The environment variable from which `sbatch` takes an option."""
    return "SBATCH_" + _VARIABLES.get(name, name.upper().replace("-", "_"))


def from_environment() -> Options:
    """The options that `sbatch` would take from the environment, and that bear on our own."""
    found = {name: os.environ.get(variable(name)) for name in (*_RESOURCES, *_LISTS, "clusters", "wait")}
    found["clusters"] = os.environ.get("SLURM_CLUSTERS") or found["clusters"]
    return {name: name in _FLAGS or value for name, value in found.items() if value}


def over(lower: Options, upper: Options) -> Options:
    """Lays `upper` over `lower`, which loses any request for the same resource: Slurm would refuse or add the two."""
    taken = resources(upper)
    kept: Options = {}
    for name, value in lower.items():
        parts = _parts(name, value)
        left = [part for part in parts if _resource(name, part) not in taken]
        kept[name] = value if left == parts else ",".join(left) or False
    return kept | upper


def resources(options: Options) -> set[str]:
    found = (_resource(name, part) for name, value in options.items() for part in _parts(name, value))
    return {resource for resource in found if resource}


def count_gpus(options: Options) -> int:
    """The GPUs that the options ask for, for the job's one task."""
    counts = [
        sum(_count(part) for part in _parts(name, value) if _resource(name, part) == "gpus")
        for name, value in options.items()
    ]
    return max(counts, default=0)


def with_gpus(options: Options, gpus: str) -> Options:
    """Asks for `[TYPE:]N` GPUs in the way that the options already do, or else by `gres`."""
    names = [name for name, value in options.items() if "gpus" in resources({name: value})] or ["gres"]
    spelt = {"gres": f"gpu:{gpus}", "tres-per-task": "=".join(f"gres/gpu:{gpus}".rsplit(":", 1))}
    changed = dict(options)
    for name in names:
        others = [part for part in _parts(name, options.get(name, False)) if _resource(name, part) != "gpus"]
        changed[name] = ",".join([spelt.get(name, gpus), *others])
    return changed


def as_flags(options: Mapping[str, bool | int | str]) -> list[str]:
    return [
        f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items() if value is not False
    ]


def _parts(name: str, value: bool | int | str) -> list[str]:
    if value is False:
        return []
    return str(value).split(",") if name in (*_LISTS, *_GPU_COUNTS) else [str(value)]


def _resource(name: str, part: str) -> str | None:
    if name not in _LISTS:
        return _RESOURCES.get(name)
    kind = re.split("[:=]", re.sub("^gres[/:]", "", part.lower()))[0]
    return {"gpu": "gpus", "shard": "gpus", "mps": "gpus", "none": "gpus", "cpu": "cpus"}.get(kind)


def _count(part: str) -> int:
    if part.lower() == "none":
        return 0
    number = re.split("[:=]", part)[-1]
    count = int(number) if number.isdecimal() else 1
    return min(count, 1) if re.match("(gres[/:])?(shard|mps)[:=]", part) else count  # shares of one GPU
