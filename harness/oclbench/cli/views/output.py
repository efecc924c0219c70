"""Printing that the commands share."""

import json
import shlex
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import DownloadColumn, Progress, TransferSpeedColumn
from rich.table import Table

from oclbench.execution.listener import Listener

NARROW, WIDE = 80, 120


def make_console() -> Console:
    """Text is never read as markup, and a log file gets lines that are not folded to fit a terminal."""
    width = None if sys.stdout.isatty() else 250
    return Console(markup=False, highlight=False, emoji=False, width=width)


def text_width(piped: int) -> int:
    """For a view that lays out its own lines: the terminal's width, but never too wide to read."""
    return min(max(Console().width, 40), WIDE) if sys.stdout.isatty() else piped


class Terminal(Listener):
    """Prints what a command says. With `as_json`, only its warnings."""

    def __init__(self, *, as_json: bool = False) -> None:
        self.console, self.as_json = make_console(), as_json

    def say(self, text: str) -> None:
        if not self.as_json:
            self.console.print(text, soft_wrap=True)

    def warn(self, text: str) -> None:
        print(f"bench: {text}", file=sys.stderr)

    @contextmanager
    def working(self, what: str, total: int | None, *, in_bytes: bool = False) -> Iterator[Callable[[int], object]]:
        sizes = (DownloadColumn(), TransferSpeedColumn()) if in_bytes else ()
        with Progress(*Progress.get_default_columns(), *sizes, console=self.console) as progress:
            yield partial(progress.advance, progress.add_task(what, total=total))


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


def print_lines(console: Console, lines: Iterable[str]) -> None:
    for line in lines:
        text = line if console.encoding.startswith("utf") else line.replace("─", "-")
        console.print(text, style="bold" if isinstance(line, Heading) else None, soft_wrap=True)


def results_flag(results: Path) -> str:
    """What a suggested command needs in order to use the same folder."""
    return "" if results == Path("results") else f" --results {shlex.quote(str(results))}"


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1))


def wrapped(text: str, width: int, *, lead: str = "", hang: int | None = None) -> list[str]:
    """`lead` opens the first line, and the others hang under its end. No name, path or KEY=VALUE is split."""
    indent = " " * (len(lead) if hang is None else hang)
    lines = textwrap.wrap(
        text, width, initial_indent=lead, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return lines or [lead.rstrip()]


def aligned(rows: Iterable[Sequence[object]]) -> list[str]:
    texts = [list(map(str, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in texts]


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    lines = aligned([headers, *rows])
    return [lines[0], "─" * max(map(len, lines)), *lines[1:]]


def fits(lines: Iterable[str], width: int) -> bool:
    return all(len(line) <= width for line in lines)


class Heading(str):
    """A line that a terminal shows in bold."""

    __slots__ = ()


def heading(text: str, width: int) -> list[str]:
    return [Heading(line) for line in wrapped(text, width)]
