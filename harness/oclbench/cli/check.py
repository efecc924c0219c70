"""`bench check`."""

from argparse import Namespace

import torch

from oclbench.base.errors import InputError, choose
from oclbench.checking.checks import CHECKS, run_check
from oclbench.checking.probe import Probe
from oclbench.cli.output import counted, make_console
from oclbench.training.method import Method
from oclbench.training.registry import methods, parts_of, use_plugins

_STYLES = {"ok": "green", "declared": "yellow", "failed": "bold red"}


def main(arguments: Namespace) -> int:
    own = [name for plugin in use_plugins(arguments.plugin) for name in parts_of(plugin, Method)]
    known = methods()
    names = [choose("method", name, [*known, "all"]) for name in arguments.method] or own
    if not names:
        raise InputError("Name a method (see `bench list methods`), or `all`, or give your own with --plugin FILE.")

    torch.set_num_threads(1)  # the tensors are tiny
    console, failures = make_console(), []
    for name in dict.fromkeys(known if "all" in names else names):
        console.print(name, style="bold")
        probe = Probe(known[name])
        for claim, check in CHECKS.items():
            verdict = run_check(check, probe)
            status = verdict.status.upper() if verdict.status == "failed" else verdict.status
            console.print(f"  {status:9}", style=_STYLES[verdict.status], end="")
            console.print(f"{claim}{f': {verdict.detail}' if verdict.detail else ''}.", soft_wrap=True)
            failures += [name] if verdict.status == "failed" else []
    failed = f"{counted(len(failures), 'check')} failed, in: {', '.join(dict.fromkeys(failures))}."
    console.print(failed if failures else "No check failed.")
    return 1 if failures else 0
