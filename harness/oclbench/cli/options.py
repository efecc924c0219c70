"""The flags that commands share, and the way from flags to a request. A flag that is not given is None."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from typer import Option

from oclbench.cli import names
from oclbench.support.errors import ArgumentError

if TYPE_CHECKING:
    from oclbench.workflows.requests import Asked

Request = TypeVar("Request", bound="Asked")
Text = str | None
Texts = list[str] | None
Count = int | None
WHAT, WHERE, SAVING, SLURM = "What to run", "Where", "Checkpoints", "Slurm (with --executor slurm)"


def flag(name: str, metavar: str | None, text: str, panel: str | None = None, **more: Any) -> Any:
    return Option(name, metavar=metavar or " ", help=text, rich_help_panel=panel, show_default=False, **more)


def request_of(kind: type[Request], flags: Mapping[str, Any]) -> Request:
    """From a command's `locals()`: its parameters are named as the request's fields are."""
    given = {name: value for name, value in flags.items() if name in kind.model_fields and value is not False}
    for name, read in (("settings", assignment), ("ranges", assignment), ("sbatch", sbatch_option)):
        try:
            given |= {name: dict(map(read, given[name]))} if given.get(name) else {}
        except ValueError as error:
            raise ArgumentError(name, str(error)) from None
    return kind.of(given)


def assignment(text: str) -> tuple[str, Any]:
    from oclbench.specs.settings import from_typed

    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals and value):
        raise ValueError(f"'{text}' is not KEY=VALUE, as in lr=0.1.")
    return key, from_typed(value)


def sbatch_option(text: str) -> tuple[str, str | bool]:
    name, equals, value = text.partition("=")
    return name, {"true": True, "false": False}.get(value.lower(), value) if equals else True


_PLUGIN = "A Python file with methods, add-ons, networks or buffer policies of your own. May be repeated."
Plugins = Annotated[Texts, flag("--plugin", "FILE", _PLUGIN)]
Results = Annotated[Text, flag("--results", "DIR", "Where records are kept. Default: results.")]
Data = Annotated[Text, flag("--data", "DIR", "Where datasets are kept. Default: $OCLBENCH_DATA, or data.")]
Offline = Annotated[bool, flag("--offline", None, "Never download. The same as OCLBENCH_OFFLINE=1.")]
Json = Annotated[bool, flag("--json", None, "Print JSON.")]

_TABLE = "A table's id, a table file's path, or `all`."
_PROTOCOL = "In place of a table: fairocl, pocl, demo, or a protocol file's path."
_METHOD = "Filters a table, or adds your own to it. With --protocol, the methods to run."
_DATASET = "Filters a table. With --protocol, the datasets."
_SET = "Change a setting: lr=0.1 for all methods, fairocl.alpha=0 for one."
Table = Annotated[Texts, flag("--table", "ID...", _TABLE, WHAT, autocompletion=names.tables)]
Protocol = Annotated[Text, flag("--protocol", "P", _PROTOCOL, WHAT, autocompletion=names.protocols)]
Method = Annotated[Texts, flag("--method", "M...", _METHOD, WHAT, autocompletion=names.methods)]
_WITH = "Beside each method, the method with each of these add-ons. a+b stacks two."
AddOns = Annotated[Texts, flag("--with", "ADD-ON...", _WITH, WHAT, autocompletion=names.add_ons)]
Dataset = Annotated[Texts, flag("--dataset", "D...", _DATASET, WHAT, autocompletion=names.datasets)]
Buffer = Annotated[Texts, flag("--buffer", "N...", "Likewise for buffer sizes.", WHAT)]
Settings = Annotated[Texts, flag("--set", "KEY=VALUE...", _SET, WHAT)]
Precision = Annotated[Text, flag("--precision", "P", "fp32 (default) or bf16.", WHAT)]
Smoke = Annotated[bool, flag("--smoke", None, "The same rows on the embedded digits, with a tiny network.", WHAT)]

_JOBS = "Runs at once; under Slurm, in each job. Default: one for each CPU core, or up to 4 on each GPU."
_LOG = "Stream loss, accuracy and task weights to tensorboard or wandb. May be repeated."
Device = Annotated[Text, flag("--device", "D", "auto (default), cpu, cuda, or as in cuda:0,2.", WHERE)]
Threads = Annotated[Count, flag("--threads", "N", "CPU threads for each run. Default: 1.", WHERE)]
Executor = Annotated[Literal["local", "slurm"] | None, flag("--executor", "local|slurm", "Default: local.", WHERE)]
Jobs = Annotated[Count, flag("--jobs", "N", _JOBS, WHERE)]
Graphs = Annotated[bool, flag("--graphs", None, "On a GPU, replay steps as CUDA graphs.", WHERE)]
Log = Annotated[Texts, flag("--log", "LOGGER", _LOG, WHERE)]

CheckpointEvery = Annotated[float | None, flag("--checkpoint-every", "SECONDS", "Default: 300.", SAVING)]
KeepCheckpoints = Annotated[bool, flag("--keep-checkpoints", None, "Keep each run's final state.", SAVING)]
Checkpoints = Annotated[Text, flag("--checkpoints", "DIR", "Default: checkpoints, in the results folder.", SAVING)]

_MAX_JOBS = "Submit at most this many jobs, each with several runs in turn. Default: as many as Slurm accepts."
_SBATCH = "Any sbatch option, as in qos=long; mem=false leaves one out. May be repeated."
_SITE = "A TOML file of these. Default: $OCLBENCH_SITE, or ~/.config/oclbench/site.toml."
Partition = Annotated[Text, flag("--partition", "NAME", "Default: Slurm's.", SLURM)]
Account = Annotated[Text, flag("--account", "NAME", "Default: Slurm's.", SLURM)]
Time = Annotated[Text, flag("--time", "LIMIT", "Minutes, or as Slurm writes it. Runs go on in a requeued job.", SLURM)]
Gpus = Annotated[Text, flag("--gpus", "N|TYPE:N", "For each job. Default: 1.", SLURM)]
MaxJobs = Annotated[Count, flag("--max-jobs", "N", _MAX_JOBS, SLURM)]
MaxArray = Annotated[Count, flag("--max-array", "N", "Jobs in one array. Default: Slurm's limit.", SLURM)]
Sbatch = Annotated[Texts, flag("--sbatch", "NAME=VALUE", _SBATCH, SLURM)]
Container = Annotated[Text, flag("--container", "IMAGE", "Run inside this build of the Dockerfile.", SLURM)]
Runtime = Annotated[Text, flag("--runtime", "NAME", "For --container: pyxis (default) or apptainer.", SLURM)]
Site = Annotated[Text, flag("--site", "FILE", _SITE, SLURM)]
