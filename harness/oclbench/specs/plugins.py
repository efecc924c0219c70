"""A user's own code as a value. It travels with each run, so a job that waits in a queue runs what was planned."""

import ast
import pickle
import sys
import traceback
from bdb import BdbQuit
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from oclbench.specs.input_files import watch_reads
from oclbench.specs.siblings import SourceImporter, Sources, modules_elsewhere, read_source, with_siblings
from oclbench.support.advice import flag
from oclbench.support.errors import InputError, first_line
from oclbench.support.values import digest

_MODULE_PREFIX = "oclbench_plugin_"
OFFERED = "__offered__"  # in a plug-in made from a class: its name. The other classes there only serve it
LOADED: dict[str, "Plugin"] = {}  # by digest, those whose code this process has run


class PickledClass(NamedTuple):
    """A class from a script or notebook, with the code and values that it refers to."""

    digest: str
    python: str  # the only version that can run its bytecode
    data: bytes

    def module(self, name: str) -> ModuleType:
        """A module that holds a copy of it, as a plug-in's file would."""
        if self.python != sys.implementation.cache_tag:
            raise InputError(f"it was given as a class under {self.python}, and this is {sys.implementation.cache_tag}")
        offered, classes, functions, options, imported = pickle.loads(self.data)
        module = ModuleType(name)
        for number, each in enumerate(classes):
            if each in offered.__mro__:
                each.__annotations__ = {"options": options[each]} if each in options else {}
            if each not in offered.__mro__[1:]:  # so that pickle finds it by name, as it must the options' class
                each.__module__, each.__qualname__ = name, f"{each.__name__}_{number}"
                setattr(module, each.__qualname__, each)
        for function in functions:  # so that its errors, and the files that it opens, are traced to the plug-in
            function.__globals__["__name__"] = name
        setattr(module, OFFERED, offered.__name__)
        sys.modules.update(imported | sys.modules | {name: module})
        return module


@dataclass(frozen=True)
class Plugin:
    name: str  # a file's name, or an installed module's
    sources: Sources  # a file's come first, then those beside it that it imports
    is_installed: bool = False
    pickled: PickledClass | None = field(default=None, repr=False)  # if so, `sources` is only for people to read
    file: Path | None = field(default=None, compare=False)  # where it was read, which does not travel

    @property
    def is_file(self) -> bool:
        return not (self.is_installed or self.pickled)

    @cached_property
    def digest(self) -> str:
        """Of the syntax trees, so that comments, docstrings and layout do not count."""
        if self.pickled:
            return self.pickled.digest
        try:
            trees = [_plain(ast.parse(text, path)) for path, text in self.sources]
        except (SyntaxError, ValueError) as error:
            raise InputError(f"{self.name} could not be loaded: {describe_error(error)}") from None
        return digest(trees if self.is_installed else [*trees, *(path for path, _ in self.sources[1:])])

    @cached_property
    def modules_elsewhere(self) -> list[Path]:
        """The user's files that it imports and that do not travel with it. They count in a run's id as input files."""
        self.load()  # which may extend `sys.path`
        return modules_elsewhere(self.sources) if self.is_file else []

    def load(self) -> ModuleType:
        # A module name of our own, so that a file called `er.py` or `random.py` shadows nothing.
        name = self.name if self.is_installed else f"{_MODULE_PREFIX}{self.digest}"
        LOADED[self.digest] = self
        watch_reads(name.partition(".")[0], self.digest)
        try:
            if self.is_installed or name in sys.modules:
                return import_module(name)
            return self.pickled.module(name) if self.pickled else SourceImporter(name, self.sources).load()
        except (Exception, SystemExit) as error:
            advice = " What it imports must be installed, or be beside it under a name that nothing installed has."
            is_missing = isinstance(error, ImportError)
            raise InputError(
                f"{self.name} could not be loaded: {describe_error(error)}.{advice * is_missing}"
            ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return _arriving, (self.name, self.sources, self.is_installed, self.pickled)


def _arriving(*fields: Any) -> Plugin:
    """Unpickling loads the module, so that the options which follow find their class."""
    plugin = Plugin(*fields)
    plugin.load()
    return plugin


def read_plugin(path: Path) -> Plugin:
    if path.suffix.lower() != ".py" or not path.is_file():
        raise InputError(
            f"There is no Python file at {path}. {flag('plugins')} takes a .py file that defines a Method."
        )
    return Plugin(path.name, with_siblings(path.name, read_source(path), path.parent), file=path)


def installed_plugin(module: str) -> Plugin:
    """Every file of the module's top-level package counts as its code."""
    spec = find_spec(module.partition(".")[0])
    if spec is None:
        raise InputError(f"The plug-in {module} is not installed here.")
    roots = [Path(root) for root in spec.submodule_search_locations or [str(spec.origin)]]
    files = [(root, path) for root in roots for path in (sorted(root.rglob("*.py")) if root.is_dir() else [root])]
    return Plugin(
        module, tuple((path.relative_to(root.parent).as_posix(), read_source(path)) for root, path in files), True
    )


def _plain(node: Any) -> Any:
    """`ast.dump` differs between versions of Python, by fields that are empty."""
    if isinstance(node, list):
        return [_plain(each) for each in node if not _does_nothing(each)]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = {name: _plain(value) for name, value in ast.iter_fields(node) if value is not None}
    return [type(node).__name__, {name: value for name, value in fields.items() if value}]


def _does_nothing(node: Any) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def describe_error(error: BaseException) -> str:
    """One line for an error in a method's code, with the last place in that code that it passed."""
    places = [
        f" ({Path(frame.f_code.co_filename).name}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if str(frame.f_globals.get("__name__")).startswith((_MODULE_PREFIX, "oclbench_methods"))
    ]
    what = f"{type(error).__name__}: {first_line(error)}"
    what = f"it reached a breakpoint, which needs {flag('debug')}" if isinstance(error, BdbQuit) else what
    return what + (places[-1] if places else "")
