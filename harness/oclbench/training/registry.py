"""Finds methods by name. Any `Method` with a `name` in the methods package is one; no list is kept."""

import pkgutil
from functools import cache
from importlib import import_module

from oclbench.base.errors import choose
from oclbench.training.method import Method

_PACKAGE = "oclbench_methods"


@cache
def methods() -> dict[str, type[Method]]:
    found: dict[str, type[Method]] = {}
    for module in pkgutil.iter_modules(import_module(_PACKAGE).__path__, f"{_PACKAGE}."):
        for member in vars(import_module(module.name)).values():
            is_method = isinstance(member, type) and issubclass(member, Method) and "name" in vars(member)
            if is_method and found.setdefault(member.name, member) is not member:
                raise TypeError(f"Two methods are named '{member.name}'.")
    return dict(sorted(found.items()))


def find_method(name: str) -> type[Method]:
    return methods()[choose("method", name, methods())]
