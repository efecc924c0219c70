"""Finds methods by name. Any `Method` with a `name` in the methods package is one; no list is kept."""

import pkgutil
from functools import cache
from importlib import import_module
from types import ModuleType

from oclbench.base.errors import choose
from oclbench.training.method import Method

_PACKAGE = "oclbench_methods"


def methods_in(module: ModuleType) -> dict[str, type[Method]]:
    """Those that the module defines, and not those that it imports."""
    classes = [member for member in vars(module).values() if isinstance(member, type) and issubclass(member, Method)]
    return {each.name: each for each in classes if each.__module__ == module.__name__ and "name" in vars(each)}


@cache
def methods() -> dict[str, type[Method]]:
    found: dict[str, type[Method]] = {}
    for module in pkgutil.iter_modules(import_module(_PACKAGE).__path__, f"{_PACKAGE}."):
        defined = methods_in(import_module(module.name))
        if taken := defined.keys() & found.keys():
            raise TypeError(f"Two methods are named '{taken.pop()}'.")
        found |= defined
    return dict(sorted(found.items()))


def find_method(name: str) -> type[Method]:
    return methods()[choose("method", name, methods())]
