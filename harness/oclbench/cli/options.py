"""The flags that commands share. A flag that is not given is None."""

import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from typer import Option

from oclbench.cli import names
from oclbench.support.errors import argument_error

if TYPE_CHECKING:
    from oclbench.execution.resources import Resources
    from oclbench.specs.selection import Selection

Function = Callable[..., int | None]
Text = str | None
Texts = list[str] | None
Count = int | None
WHAT, SEARCH, WHERE, SAVING = "What to run", "The search", "Where", "Checkpoints"
SLURM = "Slurm (with --executor slurm)"


def flag(name: str, metavar: str | None, text: str, panel: str | None = None, **more: Any) -> Any:
    return Option(name, metavar=metavar or " ", help=text, rich_help_panel=panel, show_default=False, **more)


def with_flags(shared: Mapping[str, Any]) -> Callable[[Function], Function]:
    """Gives a command these flags too. They arrive in its `**flags`."""

    def extended(function: Any) -> Function:
        *own, _ = inspect.signature(function).parameters.values()
        added = [
            inspect.Parameter(name, own[0].kind, default=False if get_args(kind)[0] is bool else None, annotation=kind)
            for name, kind in shared.items()
        ]
        function.__signature__ = inspect.Signature(sorted([*added, *own], key=_panel_order))
        return function  # type: ignore[no-any-return]

    return extended


def _panel_order(parameter: inspect.Parameter) -> int:
    return [WHAT, SEARCH, WHERE, SAVING, SLURM, None].index(get_args(parameter.annotation)[1].rich_help_panel)


def selection_of(flags: Mapping[str, Any], **more: Any) -> "Selection":
    from oclbench.api import arguments

    given: dict[str, Any] = {name: flags[name] for name in SELECTION if name in flags}
    given["settings"] = assignments("settings", flags["settings"])
    return arguments.selection_of(**given, **more)


def resources_of(flags: Mapping[str, Any]) -> "Resources":
    from oclbench.execution.resources import Resources

    given = {name: flags[name] for name in RESOURCES if flags.get(name, False) is not False}
    return Resources.of(**given | {"sbatch": dict(map(sbatch_option, flags.get("sbatch") or ()))})


def assignments(argument: str, texts: Texts) -> dict[str, Any]:
    from oclbench.specs.settings import from_typed

    values = {}
    for text in texts or ():
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals and value):
            raise argument_error(argument, f"'{text}' is not KEY=VALUE, as in lr=0.1.")
        values[key] = from_typed(value)
    return values


def sbatch_option(text: str) -> tuple[str, str | bool]:
    name, equals, value = text.partition("=")
    return name, {"true": True, "false": False}.get(value.lower(), value) if equals else True


_PLUGIN = "A Python file with methods, add-ons, networks or buffer policies of your own. May be repeated."
Plugins = Annotated[Texts, flag("--plugin", "FILE", _PLUGIN)]
Results = Annotated[str, flag("--results", "DIR", "Where records are kept. Default: results.")]
Data = Annotated[Text, flag("--data", "DIR", "Where datasets are kept. Default: $OCLBENCH_DATA, or data.")]
Offline = Annotated[bool, flag("--offline", None, "Never download. The same as OCLBENCH_OFFLINE=1.")]
Json = Annotated[bool, flag("--json", None, "Print JSON.")]
Checkpoints = Annotated[Text, flag("--checkpoints", "DIR", "Default: checkpoints, in the results folder.", SAVING)]

_TABLE = "A table's id, a table file's path, or `all`."
_PROTOCOL = "In place of a table: fairocl, pocl, demo, or a protocol file's path."
_METHOD = "Filters a table, or adds your own to it. With --protocol, the methods to run."
_DATASET = "Filters a table. With --protocol, the datasets."
_SET = "Change a setting: lr=0.1 for all methods, fairocl.alpha=0 for one."
_WITH = "Beside each method, the method with each of these add-ons. a+b stacks two."
_JOBS = "Runs at once; under Slurm, in each job. Default: one for each CPU core, or up to 4 on each GPU."
_LOG = "Stream loss, accuracy and task weights to tensorboard or wandb. May be repeated."
_MAX_JOBS = "Submit at most this many jobs, each with several runs in turn. Default: as many as Slurm accepts."
_SBATCH = "Any sbatch option, as in qos=long; mem=false leaves one out. May be repeated."
_SITE = "A TOML file of these. Default: $OCLBENCH_SITE, or ~/.config/oclbench/site.toml."

SELECTION = {
    "table": Annotated[Texts, flag("--table", "ID...", _TABLE, WHAT, autocompletion=names.tables)],
    "protocol": Annotated[Text, flag("--protocol", "P", _PROTOCOL, WHAT, autocompletion=names.protocols)],
    "method": Annotated[Texts, flag("--method", "M...", _METHOD, WHAT, autocompletion=names.methods)],
    "add_ons": Annotated[Texts, flag("--with", "ADD-ON...", _WITH, WHAT, autocompletion=names.add_ons)],
    "dataset": Annotated[Texts, flag("--dataset", "D...", _DATASET, WHAT, autocompletion=names.datasets)],
    "buffer": Annotated[Texts, flag("--buffer", "N...", "Likewise for buffer sizes.", WHAT)],
    "settings": Annotated[Texts, flag("--set", "KEY=VALUE...", _SET, WHAT)],
    "precision": Annotated[Text, flag("--precision", "P", "fp32 (default) or bf16.", WHAT)],
    "smoke": Annotated[bool, flag("--smoke", None, "The same rows on the embedded digits, with a tiny network.", WHAT)],
    "plugins": Plugins,
}
# Where work is done: all that `bench doctor` needs.
PLACEMENT = {
    "device": Annotated[Text, flag("--device", "D", "auto (default), cpu, cuda, or as in cuda:0,2.", WHERE)],
    "threads": Annotated[Count, flag("--threads", "N", "CPU threads for each run. Default: 1.", WHERE)],
    "executor": Annotated[
        Literal["local", "slurm"] | None, flag("--executor", "local|slurm", "Default: local.", WHERE)
    ],
    "partition": Annotated[Text, flag("--partition", "NAME", "Default: Slurm's.", SLURM)],
    "account": Annotated[Text, flag("--account", "NAME", "Default: Slurm's.", SLURM)],
    "time": Annotated[
        Text, flag("--time", "LIMIT", "Minutes, or as Slurm writes it. Runs go on in a requeued job.", SLURM)
    ],
    "gpus": Annotated[Text, flag("--gpus", "N|TYPE:N", "For each job. Default: 1.", SLURM)],
    "max_jobs": Annotated[Count, flag("--max-jobs", "N", _MAX_JOBS, SLURM)],
    "max_array": Annotated[Count, flag("--max-array", "N", "Jobs in one array. Default: Slurm's limit.", SLURM)],
    "sbatch": Annotated[Texts, flag("--sbatch", "NAME=VALUE", _SBATCH, SLURM)],
    "container": Annotated[Text, flag("--container", "IMAGE", "Run inside this build of the Dockerfile.", SLURM)],
    "runtime": Annotated[Text, flag("--runtime", "NAME", "For --container: pyxis (default) or apptainer.", SLURM)],
    "site": Annotated[Text, flag("--site", "FILE", _SITE, SLURM)],
    "results": Results,
    "data": Data,
}
RESOURCES = PLACEMENT | {
    "jobs": Annotated[Count, flag("--jobs", "N", _JOBS, WHERE)],
    "graphs": Annotated[bool, flag("--graphs", None, "On a GPU, replay steps as CUDA graphs.", WHERE)],
    "log": Annotated[Texts, flag("--log", "LOGGER", _LOG, WHERE)],
    "checkpoint_every": Annotated[float | None, flag("--checkpoint-every", "SECONDS", "Default: 300.", SAVING)],
    "keep_checkpoints": Annotated[bool, flag("--keep-checkpoints", None, "Keep each run's final state.", SAVING)],
    "checkpoints": Checkpoints,
    "offline": Offline,
}
