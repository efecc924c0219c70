"""Tests methods and networks for the bugs that a plain run hides."""

from oclbench.checking.checks import run_checks
from oclbench.checking.results import CheckResult
from oclbench.workflows.backbones import ready_backbones
from oclbench.workflows.listener import Listener
from oclbench.workflows.plugins import load_plugins
from oclbench.workflows.requests import CheckRequest
from oclbench.workflows.threads import one_thread


@one_thread()
def check(request: CheckRequest, listener: Listener) -> list[CheckResult]:
    return run_checks(
        load_plugins(request, listener)[0],
        request.method,
        request.add_ons,
        request.settings,
        request.data,
        prepare=lambda setup: ready_backbones([setup], listener, offline=request.offline),
        on_result=listener.checked,
    )
