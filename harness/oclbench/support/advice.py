"""Spells the flags and commands that a message advises, as the interface in use would take them."""

from contextvars import ContextVar
from typing import Literal

# A worker or a Slurm job has none, and what it writes is read in a terminal.
INTERFACE: ContextVar[Literal["terminal", "python"] | None] = ContextVar("interface", default=None)
_FLAGS = {"plugins": "plugin", "settings": "set", "tuned": "settings", "ranges": "range", "source": "from"}
_FLAGS |= {"add_ons": "with"}
_FUNCTIONS = {"data prepare": "prepare", "list": "available"}


def flag(argument: str, value: object = None, key: str = "") -> str:
    """As in `--buffer N` or `buffer=N`. With a key, as in `--set lr=0.1` or `settings={"lr": 0.1}`."""
    if INTERFACE.get() != "python":
        typed = "" if value is None or value is True else f" {key}{'=' * bool(key)}{value}"
        return f"--{_FLAGS.get(argument, argument).replace('_', '-')}{typed}"
    if value is None:
        return f"`{argument}`"
    return f'{argument}={{"{key}": {_literal(value)}}}' if key else f"{argument}={_literal(value)}"


def call(command: str, *given: object, **arguments: object) -> str:
    """As in `bench data prepare birds --from PATH` or `oclbench.prepare("birds", source=PATH)`."""
    flags = [flag(argument, value) for argument, value in arguments.items()]
    if INTERFACE.get() != "python":
        return " ".join(["bench", command, *map(str, given), *flags])
    return f"oclbench.{_FUNCTIONS.get(command, command)}({', '.join([*map(_literal, given), *flags])})"


def _literal(value: object) -> str:
    """A word in capitals is a placeholder."""
    if (word := str(value)).lower() in ("true", "false"):
        return word.title()
    return word if word.isupper() or word.isdecimal() else f'"{word}"'
