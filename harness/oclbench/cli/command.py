"""What every subcommand shares: several values after one flag, and errors as messages and exit statuses."""

import shlex
import signal
import sys
from collections.abc import Sequence
from typing import Any

from typer.core import TyperCommand

from oclbench.support.errors import ArgumentError, InputError, MissingDataError, Stopped
from oclbench.support.wording import did_you_mean

BAD_INPUT = 2
_TAKE_SEVERAL = {"table", "hide", "method", "add_ons", "dataset", "buffer", "settings", "ranges"}


class Command(TyperCommand):
    """Its function returns the exit status."""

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
        except ArgumentError as error:
            flags = {each.name: each.opts[0] for each in self.params}
            return _ended(error.worded(lambda name: flags.get(name, name)), BAD_INPUT)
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
