"""The errors that reach the user, and how their text is cut down for a message."""

import re
from collections.abc import Sequence
from importlib.util import find_spec

from oclbench.support.advice import flag

_LONGEST_QUOTE = 200


class InputError(Exception):
    """Something the user can fix. The message names the cause and the fix, and gets no traceback."""


def argument_error(argument: str, reason: str) -> InputError:
    """An error that blames one argument, spelt as the interface in use takes it."""
    return InputError(f"{flag(argument).strip('`')}: {reason}")


class MissingDataError(InputError):
    """Some datasets cannot be had. `others` are those of the request that can."""

    def __init__(self, reasons: Sequence[str], others: Sequence[str]) -> None:
        rest = f"To run all the rest, give dataset={list(others)}." if others else ""
        super().__init__("\n".join([*reasons, rest]).strip())
        self.reasons, self.others = reasons, others


class SetupError(InputError):
    """Raised in a method's `setup`: it cannot work with this network. The message names the cause and the fix."""


class Stopped(KeyboardInterrupt):
    """A signal asked the command to stop."""

    def __init__(self, signal: int) -> None:
        self.signal = signal


def require_extra(module: str, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise InputError(f"{purpose} needs {module}. In oclbench's folder: pip install -c constraints.txt '.[{extra}]'")


def first_line(error: BaseException) -> str:
    return (str(error).splitlines() or [""])[0]


def without_folders(text: str) -> str:
    """For text that will be shared: each absolute path is cut to its last part."""
    return re.sub(r"(?<![\w.])/(?:[^\s/'\"]+/)+", "", text)


def shortened(text: str) -> str:
    """For quoting input, which can be of any length."""
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}…"
