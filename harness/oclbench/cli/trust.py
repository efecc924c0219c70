"""`bench check` and `bench doctor`."""

from typing import Annotated

from typer import Argument

from oclbench.cli import names
from oclbench.cli import options as o
from oclbench.cli.options import Texts, flag, request_of

_METHODS = "Names, or `all`. Default: the plug-ins' methods, and their add-ons on ER."
_WITH = "Test the methods with each of these add-ons."
_SET = "Change a setting, as for `bench run`: the network that a method needs, for instance."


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
    from oclbench.cli.views.checks import CheckView
    from oclbench.workflows.check import check
    from oclbench.workflows.requests import CheckRequest

    view = CheckView()
    view.conclude(found := check(request_of(CheckRequest, locals()), view))
    return int(any(each.status == "failed" for each in found))


def doctor(
    device: o.Device = None,
    threads: o.Threads = None,
    executor: o.Executor = None,
    partition: o.Partition = None,
    account: o.Account = None,
    time: o.Time = None,
    gpus: o.Gpus = None,
    max_jobs: o.MaxJobs = None,
    max_array: o.MaxArray = None,
    sbatch: o.Sbatch = None,
    container: o.Container = None,
    runtime: o.Runtime = None,
    site: o.Site = None,
    plugins: o.Plugins = None,
    json: o.Json = False,
    results: o.Results = None,
    data: o.Data = None,
) -> int:
    """Test a GPU or a cluster before you spend a night on it.

    \b
    bench doctor
    bench doctor --executor slurm --partition gpu
    """
    from oclbench.cli.views.checks import DoctorView
    from oclbench.workflows.doctor import doctor
    from oclbench.workflows.requests import DoctorRequest

    view = DoctorView(as_json=json)
    view.conclude(diagnosis := doctor(request_of(DoctorRequest, locals()), view))
    return int(not diagnosis.passed)
