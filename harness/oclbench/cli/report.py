"""`bench report`."""

import sys
from argparse import Namespace

from oclbench.cli.output import make_console
from oclbench_reports.report import write_report


def main(arguments: Namespace) -> int:
    console = make_console()
    report = write_report(arguments.results, arguments.out, arguments.table)
    for problem in report.problems:
        print(f"bench: left out {problem}", file=sys.stderr)
    for path, summary in report.files:
        console.print(f"{path}{f': {summary}' if summary else ''}", soft_wrap=True)
    return 0
