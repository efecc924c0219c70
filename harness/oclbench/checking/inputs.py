"""Checks that a run's id covers the files that a plug-in reads."""

from collections.abc import Callable

from oclbench.checking.probe import Probe
from oclbench.checking.verdicts import CheckResult, failed, ok
from oclbench.specs.runs import Setup

_IMAGE_SIZE = 32


def reads_only_declared_files(probe: Probe) -> CheckResult:
    return _judge(probe.spec().setup, probe.outcome)


def network_reads_only_declared_files(probe: Probe, name: str) -> CheckResult:
    """Only its body is built, which may well be for larger images than the digits."""
    setup = probe.spec(network=name).setup
    return _judge(setup, lambda: probe.registry.networks[name]().body(setup.settings, _IMAGE_SIZE))


def _judge(setup: Setup, action: Callable[[], object]) -> CheckResult:
    action()
    for path, _ in setup.undeclared_files():
        return failed(f'it reads {path}, so a change to that would replace its records. Add: input_files = ("{path}",)')
    return ok(", ".join(path for path, _ in setup.input_files))
