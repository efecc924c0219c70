"""The `bench` command. Each subcommand imports what it needs when it runs, so `--help` needs no torch."""

import os
import shlex
import signal
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from oclbench.cli import results, training
from oclbench.cli.options import flag
from oclbench.execution.signals import guarded_output
from oclbench.support.advice import INTERFACE
from oclbench.support.errors import InputError, MissingDataError, Stopped
from oclbench.support.wording import did_you_mean

BAD_INPUT = 2
_TAKE_SEVERAL = {"table", "hide", "method", "add_ons", "dataset", "buffer", "settings", "ranges"}


class Command(TyperCommand):
    """A subcommand: it takes several values after one flag, and turns errors into messages and exit statuses."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Reads `--method a b` as `--method a --method b`."""
        flags = {flag: each for each in self.get_params(ctx) for flag in each.opts if flag.startswith("-")}
        spread, listing, awaited = list[str](), None, None
        for at, word in enumerate(args):
            if word == "--":
                spread += args[at:]
                break
            if word.startswith("--") or word in flags:
                if not ctx.resilient_parsing:
                    _require_flag(ctx, word, flags, awaited)
                option: Any = flags.get(word)
                awaited = word if option and not option.is_flag else None
                listing = word if option and option.multiple and option.name in _TAKE_SEVERAL else None
            elif awaited:
                awaited = None
            elif listing:
                spread.append(listing)
            spread.append(word)
        ctx.meta["listing"] = flags.get(listing or "")
        ctx.meta["words"] = args
        return super().parse_args(ctx, spread)

    def shell_complete(self, ctx: Any, incomplete: str) -> Any:
        """Offers a second name after `--method a`."""
        option = None if incomplete.startswith("-") else ctx.meta.get("listing")
        return option.shell_complete(ctx, incomplete) if option else super().shell_complete(ctx, incomplete)

    def invoke(self, ctx: Any) -> int:
        try:
            status: int | None = super().invoke(ctx)
            sys.stdout.flush()
        except MissingDataError as error:
            command = f"{ctx.command_path} {shlex.join(_with_datasets(ctx.meta['words'], error.others))}"
            rest = [f"To run all the rest:\n  {command}"] if error.others else []
            return _ended("\n".join([*error.reasons, *rest]), BAD_INPUT)
        except InputError as error:
            return _ended(error, BAD_INPUT)
        except KeyboardInterrupt as stop:  # Typer would give 130 for any signal
            print(file=sys.stderr)
            number = stop.signal if isinstance(stop, Stopped) else signal.SIGINT
            return _ended("stopped. Repeat the command to go on from here.", 128 + number)
        except BrokenPipeError:  # as in `bench list methods | head`; Typer ends quietly
            raise
        except OSError as error:
            return _ended(error, 1)
        return status or 0


def _require_flag(ctx: Any, word: str, flags: dict[str, Any], awaited: str | None) -> None:
    if awaited:  # or a forgotten value would swallow the next flag
        ctx.fail(f"{awaited} needs a value.")
    if (flag := word.partition("=")[0]) not in flags:
        ctx.fail(f"Unknown flag '{flag}'.{did_you_mean(flag, flags)}")


def _with_datasets(words: Sequence[str], datasets: Sequence[str]) -> list[str]:
    """A command's words, with these datasets in place of any that it names."""
    kept, flag = [], ""
    for word in words:
        flag = word.partition("=")[0] if word.startswith("--") else flag
        kept += [word] * (flag != "--dataset")
    return [*kept, "--dataset", *datasets]


def _ended(message: object, status: int) -> int:
    print(f"bench: {message}", file=sys.stderr)
    return status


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
