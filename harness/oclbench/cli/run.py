"""`bench run`."""

from argparse import Namespace

from oclbench.cli.output import make_console
from oclbench.scheduling.head_start import head_start
from oclbench.scheduling.signals import stoppable


@stoppable()
def main(arguments: Namespace) -> int:
    with head_start(arguments.device if arguments.executor == "local" else "", arguments.threads) as worker:
        from oclbench.cli.running import run_request  # it needs torch

        records = run_request(arguments, make_console(), worker)
    return 0 if all(record.status == "done" for record in records) else 1
