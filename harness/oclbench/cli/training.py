"""The commands that train or get ready to: `run`, `tune`, `check`, `doctor`, `list` and `data prepare`."""

import traceback
from bdb import BdbQuit
from typing import Annotated, Any, Literal

from typer import Argument

from oclbench.cli import names
from oclbench.cli import options as o
from oclbench.cli.options import SEARCH, WHAT, WHERE, Count, Text, Texts, flag, resources_of, selection_of, with_flags
from oclbench.support.errors import InputError

_SEEDS = "5 is seeds 0-4; 3,7 is those two; 5-9 is a range. Default: the table's."
_STOP = "End within this time, as in 20s, 9m or 2h, with every run checkpointed. The same command goes on."
_EQUAL = "With --with: add each method with more steps, to match the compute that it has with the add-on."
_DEBUG = "Do one run in this process, with plain tracebacks and breakpoint(). It leaves no record."
_KEEP = "Keep each run's final model, for oclbench.load_model. Finished runs without one are done again."
_METHODS = "Names, or `all`. Default: the plug-ins' methods, and their add-ons on ER."
_WITH = "Test the methods with each of these add-ons."
_SET = "Change a setting, as for `bench run`: the network that a method needs, for instance."
_CLASSES = "For imagenet100: first (default), hou, or a file of WordNet ids."


@with_flags(o.SELECTION | o.RESOURCES)
def run(
    *,
    seeds: Annotated[Text, flag("--seeds", "N|LIST", _SEEDS, WHAT)] = None,
    tuned: Annotated[Text, flag("--settings", "FILE", "Run with what `bench tune` found.", WHAT)] = None,
    rerun: Annotated[bool, flag("--rerun", None, "Also redo finished runs, replacing their records.", WHAT)] = False,
    equal_compute: Annotated[bool, flag("--equal-compute", None, _EQUAL, WHAT)] = False,
    debug: Annotated[bool, flag("--debug", None, _DEBUG, WHAT)] = False,
    keep_model: Annotated[bool, flag("--keep-model", None, _KEEP, o.SAVING)] = False,
    dry_run: Annotated[bool, flag("--dry-run", None, "Show the settings and the time; write nothing.", WHAT)] = False,
    json: Annotated[bool, flag("--json", None, "With --dry-run: print the plan as JSON.", WHAT)] = False,
    shard: Annotated[Text, flag("--shard", "I/N", "Only share I (from 0) of N equal in cost.", WHERE)] = None,
    stop_after: Annotated[Text, flag("--stop-after", "TIME", _STOP, WHERE)] = None,
    **flags: Any,
) -> int:
    """Run whatever a table still lacks.

    \b
    bench run --table 1 --seeds 5
    bench run --table 1 --method er fairocl --dataset cifar10 --buffer 200
    bench run --table 1 --plugin mine.py --method er der++ --with mine
    bench run --protocol pocl --method er --dataset cifar10 --buffer 600 --set lr=0.1
    """
    from oclbench.api.running import run_selection
    from oclbench.cli.views.runs import RunView

    if json and not dry_run:
        raise InputError("--json goes with --dry-run.")
    selection = selection_of(flags, seeds=seeds, tuned=tuned, equal_compute=equal_compute, keep_model=keep_model)
    resources, view = resources_of(flags), RunView(as_json=json)
    try:
        outcome = run_selection(
            selection, resources, view, rerun=rerun, dry_run=dry_run, debug=debug, shard=shard, stop_after=stop_after
        )
    except Exception as error:
        if not debug or isinstance(error, InputError | BrokenPipeError):
            raise
        if not isinstance(error, BdbQuit):
            traceback.print_exc()
        return 1
    view.show(outcome, resources.results)
    return int(outcome.ending == "finished" and any(record.status != "done" for record in outcome.records))


@with_flags(o.SELECTION | o.RESOURCES)
def tune(
    *,
    trials: Annotated[int, flag("--trials", "N", "For every cell alike. Default: 20.", SEARCH)] = 20,
    seeds: Annotated[int, flag("--seeds", "N", "Runs in a trial. Default: 1.", SEARCH)] = 1,
    validation: Annotated[
        float, flag("--validation", "SHARE", "Of the training data, held out. Default: 0.1.", SEARCH)
    ] = 0.1,
    first_tasks: Annotated[int, flag("--first-tasks", "N", "End each trial after N tasks. Default: all.", SEARCH)] = 0,
    ranges: Annotated[Texts, flag("--range", "KEY=RANGE...", "Replace or add one: 'lr=[0.001,1]'.", SEARCH)] = None,
    out: Annotated[str, flag("--out", "FILE", "Default: tuned.toml.", SEARCH)] = "tuned.toml",
    dry_run: Annotated[bool, flag("--dry-run", None, "Show the ranges and the number of runs.", SEARCH)] = False,
    **flags: Any,
) -> int:
    """Search each method's settings on held-out training data.

    \b
    bench tune --table 1 --dataset cifar10 --buffer 200 --trials 20
    bench run --table 1 --settings tuned.toml
    """
    from oclbench.api.tuning import tune_selection
    from oclbench.cli.views.runs import RunView

    view, budget = RunView(), (trials, seeds, validation, first_tasks, o.assignments("ranges", ranges))
    outcome = tune_selection(selection_of(flags), resources_of(flags), view, *budget, out, dry_run=dry_run)
    view.show_search(outcome, out, dry_run=dry_run)
    return int(bool(outcome.failed))


def check(
    method: Annotated[Texts, Argument(help=_METHODS, autocompletion=names.methods)] = None,
    add_ons: Annotated[Texts, flag("--with", "ADD-ON...", _WITH, autocompletion=names.add_ons)] = None,
    settings: Annotated[Texts, flag("--set", "KEY=VALUE...", _SET)] = None,
    plugins: o.Plugins = None,
    data: o.Data = None,
    offline: o.Offline = False,
) -> int:
    """Test a method for the bugs that a plain run hides.

    bench check --plugin mine.py
    """
    from oclbench.api.checking import check_selection
    from oclbench.cli.views.checks import CheckView

    selection = selection_of({"method": method, "add_ons": add_ons, "settings": settings, "plugins": plugins})
    resources, view = resources_of({"data": data, "offline": offline}), CheckView()
    view.conclude(found := check_selection(selection, resources, view, view.checked))
    return int(any(each.status == "failed" for each in found))


@with_flags(o.PLACEMENT)
def doctor(*, plugins: o.Plugins = None, json: o.Json = False, **flags: Any) -> int:
    """Test a GPU or a cluster before you spend a night on it.

    \b
    bench doctor
    bench doctor --executor slurm --partition gpu
    """
    from oclbench.api.checking import diagnose
    from oclbench.cli.views.checks import DoctorView

    view = DoctorView(as_json=json)
    view.conclude(diagnosis := diagnose(resources_of(flags), plugins or (), view, view.examined))
    return int(not diagnosis.passed)


def list_(
    what: Literal["methods", "add-ons", "datasets", "tables"],
    in_full: Annotated[bool, flag("--all", None, "Explain each option; give each dataset's fingerprint.")] = False,
    json: o.Json = False,
    plugins: o.Plugins = None,
    data: o.Data = None,
) -> None:
    """List methods or add-ons with their settings, datasets or tables."""
    from oclbench.api.setting_up import listing
    from oclbench.cli.views.catalogue import show_listing
    from oclbench.cli.views.output import Terminal

    show_listing(what, listing(what, plugins or (), data, Terminal()), as_json=json, in_full=in_full)


def prepare(
    name: Annotated[str, Argument(help="cifar10, cifar100, tinyimagenet, imagenet100, your own, or timm:NAME.")],
    source: Annotated[Text, flag("--from", "PATH", "A folder, archive, list file or .npz. Default: download.")] = None,
    classes: Annotated[Text, flag("--classes", "LIST", _CLASSES)] = None,
    size: Annotated[Count, flag("--size", "N", "For your own images: resize them to N×N.")] = None,
    replace: Annotated[bool, flag("--replace", None, "Replace what is prepared under this name.")] = False,
    data: o.Data = None,
    offline: o.Offline = False,
) -> None:
    """Convert a dataset, or a pretrained backbone, into the form that runs read.

    bench data prepare birds --from photos/ --size 64
    """
    from oclbench.api.setting_up import prepare
    from oclbench.cli.views.output import Terminal

    prepare(
        name,
        source,
        classes=classes,
        size=size,
        replace=replace,
        data=data,
        offline=offline or None,
        listener=Terminal(),
    )
