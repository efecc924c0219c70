"""Spells the flags and commands that a message advises, as the interface in use would take them."""

from contextvars import ContextVar
from typing import Literal

INTERFACE: ContextVar[Literal["terminal", "python"] | None] = ContextVar("interface", default=None)
