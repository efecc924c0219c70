"""The `bench` command. Each subcommand imports what it needs when it runs, so `--help` needs no torch."""

import os
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from oclbench.cli import results, training
from oclbench.cli.command import BAD_INPUT, Command
from oclbench.cli.options import flag
from oclbench.execution.signals import guarded_output
from oclbench.support.advice import INTERFACE

app = typer.Typer(
    name="bench",
    help="Reproducible benchmarks of online class-incremental learning.",
    epilog="Try: bench run --table demo && bench report",
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"oclbench {metadata.version('oclbench')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, flag("--version", None, "Show the version.", callback=_show_version)] = False,
) -> None:
    pass


def completion(
    shell: Annotated[Literal["bash", "zsh", "fish"] | None, typer.Argument(help="Default: $SHELL.")] = None,
) -> None:
    """Print the script that completes commands in a shell.

    In ~/.bashrc or ~/.zshrc: eval "$(bench completion)"

    For fish: bench completion fish | source
    """
    name = shell or Path(os.environ.get("SHELL", "")).name
    os.environ["_BENCH_COMPLETE"] = f"source_{name if name in ('zsh', 'fish') else 'bash'}"
    try:
        app([], prog_name="bench")
    finally:
        del os.environ["_BENCH_COMPLETE"]


_PANELS: dict[str, dict[str, Any]] = {
    "Train": {"run": training.run, "tune": training.tune, "status": results.status},
    "Results": {
        "report": results.report,
        "remove": results.remove,
        "verify": results.verify,
        "import": results.import_,
        "export": results.export,
    },
    "Test": {"check": training.check, "doctor": training.doctor},
    "Set up": {"list": training.list_, "completion": completion},
}
for _panel, _commands in _PANELS.items():
    for _name, _function in _commands.items():
        app.command(_name, cls=Command, rich_help_panel=_panel)(_function)
_data = typer.Typer(help="Prepare datasets.")
_data.command("prepare", cls=Command)(training.prepare)
app.add_typer(_data, name="data", rich_help_panel="Set up")


def main(argv: Sequence[str] | None = None) -> int:
    outer = INTERFACE.set("terminal")
    try:
        with guarded_output(lambda text: print(f"bench: {text}", file=sys.stderr)):
            return _invoke(argv)
    except BrokenPipeError:
        return 1
    finally:
        INTERFACE.reset(outer)


def _invoke(argv: Sequence[str] | None) -> int:
    try:
        status: int | None = app(argv, prog_name="bench", standalone_mode=False)
    except typer.TyperException as error:
        mistake: Any = error  # Typer's own box would fold the line, and its classes for these are private
        command = mistake.ctx.command_path if getattr(mistake, "ctx", None) else "bench"
        print(f"{command}: {mistake.format_message()}\nSee `{command} --help`.", file=sys.stderr)
        return BAD_INPUT
    return status or 0
