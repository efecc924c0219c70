"""The names that the shell offers. None of it imports torch."""

import re
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import typer


def methods(ctx: typer.Context) -> list[str]:
    return _names_in("*.py", ctx)


def add_ons(ctx: typer.Context) -> list[str]:
    return _names_in("add_ons/*.py", ctx)


def _names_in(files: str, ctx: typer.Context) -> list[str]:
    """Read from the source, since importing a method takes seconds."""
    package = find_spec("oclbench_methods")
    built_in = Path(package.origin).parent.glob(files) if package and package.origin else []
    names = []
    for file in (*built_in, *map(Path, ctx.params.get("plugins") or [])):
        with suppress(OSError, ValueError):
            names += re.findall(r"""(?m)^    name = ["'](.+)["']""", file.expanduser().read_text(encoding="utf-8"))
    return names


def tables() -> list[str]:
    from oclbench.specs.tables import ILLUSTRATIONS, table_ids

    return [*table_ids(), *ILLUSTRATIONS, "all", *(path.name for path in Path().glob("*.toml"))]


def datasets(ctx: typer.Context) -> list[str]:
    from oclbench.data.store import Store
    from oclbench.execution.resources import Resources

    return Store(Resources.of(data=ctx.params.get("data")).data).names()


def protocols() -> list[str]:
    from oclbench.specs.protocols import protocol_ids

    return protocol_ids()
