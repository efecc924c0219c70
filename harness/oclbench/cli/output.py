"""Printing that the commands share."""

import json
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table


def make_console() -> Console:
    """Text is never read as markup, and a log file gets lines that are not folded to fit a terminal."""
    width = None if sys.stdout.isatty() else 250
    return Console(markup=False, highlight=False, emoji=False, width=width)


def print_table(console: Console, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers:
        table.add_column(header, overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    if console.is_terminal:
        console.print(table)
        return
    for line in console.render_lines(table, pad=False):  # a log needs no padding at the ends of lines
        console.print("".join(segment.text for segment in line).rstrip())


def print_problems(problems: Iterable[str]) -> None:
    for problem in problems:
        print(f"bench: left out {problem}", file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.{int(seconds < 10 * length)}f} {unit}"
    return f"{max(seconds, 1):.0f} s"
