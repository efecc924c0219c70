"""Makes a plug-in of a class that a notebook or a script defines: the class as it is now, with all that it refers to.

cloudpickle copies it. Its bytes differ between processes, so the id comes from a walk over the same objects.
"""

import dis
import functools
import hashlib
import inspect
import io
import sys
import textwrap
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from operator import attrgetter
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, get_type_hints

import cloudpickle
from pydantic import BaseModel

from oclbench.specs.plugins import PickledClass, Plugin
from oclbench.specs.siblings import is_library, own_root
from oclbench.support.errors import InputError, first_line

_PUBLIC = ("oclbench", "oclbench_methods")
_CACHED = type(functools.cache(len))
_WRITTEN_IN_PYTHON = 1 << 9  # among a class's flags
# These say where a thing was defined, or Python derives them from the rest.
_INCIDENTAL = (
    *("__module__", "__doc__", "__dict__", "__weakref__", "__firstlineno__", "__static_attributes__", "__slotnames__"),
    *("__file__", "__path__", "__signature__", "_abc_impl"),
)
_NOT_SENT = ("__builtins__", "__spec__", "__loader__", "__cached__", "__warningregistry__")


def is_built_in(value: Any) -> bool:
    """Whether it comes with oclbench."""
    return str(getattr(value, "__module__", "")).partition(".")[0] in _PUBLIC


def require_unpatched(part: type) -> None:
    """Workers import the built-in classes afresh, so a change to one would be lost."""
    for base in filter(is_built_in, part.__mro__):
        for name, value in vars(base).items():
            if inspect.isfunction(value) and not is_library(Path(value.__code__.co_filename)):
                raise InputError(f"{base.__name__}.{name} was replaced here. Override it in a subclass instead.")


def plugin_of(part: type) -> Plugin:
    if "name" not in vars(part):
        raise InputError(f'Give {part.__name__} a name of its own, as in: name = "mine".')
    walk = _Walk(part.__module__)
    try:
        walk.add(part)
        # Annotations may be strings, which only the module that wrote them can resolve.
        options = {
            kind: get_type_hints(kind)["options"]
            for kind in part.__mro__
            if kind in walk.classes and "options" in inspect.get_annotations(kind)
        }
        walk.add(list(options.values()))
        data = _pickled((part, walk.classes, walk.functions, options, walk.imported), walk.own_modules)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{part.__name__} uses '{walk.name}', which cannot be copied to a worker ({first_line(error)}). "
            "Make it in `setup`, or put the class in a file and pass its path in `plugins`."
        ) from None
    pickled = PickledClass(walk.hash.hexdigest()[:16], sys.implementation.cache_tag, data)
    return Plugin(name := f"{part.__name__}.py", ((name, _listing(walk)),), pickled=pickled)


def _is_own(module: str | None) -> bool:
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    return module == "__main__" or bool(file and not is_library(Path(file)))


def _reduced(value: Any) -> Any:
    """How to rebuild the values that cloudpickle would get wrong. None for the others."""
    if isinstance(value, ModuleType) and _is_own(value.__name__):
        return ModuleType, (value.__name__,), {key: each for key, each in vars(value).items() if key not in _NOT_SENT}
    if isinstance(value, functools.cached_property):
        return functools.cached_property, (value.func,), {"attrname": value.attrname}
    if isinstance(value, _CACHED) and _is_own(value.__module__):
        return functools.cache, (value.__wrapped__,)
    # A public name outlives a move inside oclbench. And `random.choice` must stay with the generator that runs seed.
    if isinstance(value, type) or inspect.isroutine(value):
        homes = _PUBLIC if is_built_in(value) else [type(getattr(value, "__self__", None)).__module__]
        for home in (sys.modules.get(each) for each in homes if each != "builtins" and not _is_own(each)):
            if getattr(home, name := getattr(value, "__name__", ""), None) is value:
                return getattr, (home, name)
    return None


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if reduced := _reduced(value):
            return reduced
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented and len(reduced) > 2:
            # With its tracking id, loading here would overwrite the user's class, and not make a copy.
            rebuild, (*arguments, _tracking_id, extra), *rest = reduced
            return rebuild, (*arguments, None, extra), *rest
        return reduced


def _pickled(value: object, by_value: set[str]) -> bytes:
    with ExitStack() as registered:
        for name in sorted(by_value - cloudpickle.list_registry_pickle_by_value()):
            cloudpickle.register_pickle_by_value(sys.modules[name])
            registered.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


class _Walk:
    """Hashes the user's code and values, and the names of what they take from libraries."""

    def __init__(self, home: str) -> None:
        self.hash = hashlib.sha256()
        self.name = ""  # the variable that it last entered, for messages
        self.own_modules = {home} & sys.modules.keys()
        self.imported: dict[str, ModuleType] = {}  # the user's modules that are imported inside functions
        self.classes: list[type] = []
        self.functions: list[Any] = []
        self._met: dict[int, tuple[int, Any]] = {}  # holding each value keeps its id from being reused

    def add(self, value: Any) -> None:
        if value is None or type(value) in (bool, int, float, complex, str):
            self.hash.update(f"{value!r},".encode())
        elif type(value) is bytes:
            self.hash.update(hashlib.sha256(value).digest())
        elif type(value) in (tuple, frozenset):
            self._add_all(type(value).__name__, value if type(value) is tuple else sorted(value, key=repr))
        elif id(value) in self._met:
            self.add(("met", self._met[id(value)][0]))
        else:
            self._met[id(value)] = len(self._met), value
            self._add_all(type(value).__name__, self._parts(value))

    def _add_all(self, kind: str, parts: Any) -> None:
        self.hash.update(f"{kind}(".encode())
        for part in parts:
            self.add(part)
        self.hash.update(b")")

    def _parts(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if type(value) in (list, set, dict):
            return value.items() if type(value) is dict else sorted(value, key=repr) if type(value) is set else value
        if torch and isinstance(value, torch.Tensor):  # whose pickle holds an address
            data = value.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().tobytes()
            return str(value.dtype), tuple(value.shape), value.requires_grad, data
        if isinstance(value, CodeType):
            return _instructions(value)
        if isinstance(value, CellType):
            return [value.cell_contents]
        if isinstance(value, ModuleType):
            return self._members(_reduced(value)[2]) if _is_own(value.__name__) else [value.__name__]
        if reduced := _reduced(value):
            return reduced
        if isinstance(value, type | FunctionType):
            return self._definition(value)
        reducer = _Pickler.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            if _is_own(getattr(value, "__module__", None)):
                raise TypeError("it is pickled by its name alone")
            return getattr(value, "__module__", None), reduced
        return [list(each) if isinstance(each, Iterator) else each for each in reduced]

    def _definition(self, value: Any) -> Iterator[Any]:
        if _is_own(value.__module__):
            self.own_modules.add(value.__module__)
        if value.__module__ not in self.own_modules and _is_importable(value):
            yield from (value.__module__, value.__qualname__)
        elif isinstance(value, type):
            self.classes.append(value)
            fields = value.model_fields if issubclass(value, BaseModel) else {}
            for name in fields.keys() & vars(value).keys():  # pydantic took the defaults when the class was defined
                raise InputError(f"Setting {value.__name__}.{name} has no effect. Pass it in `settings` instead.")
            yield from (value.__name__, type(value), value.__bases__, [each.default for each in fields.values()])
            yield from self._members(vars(value))
        else:
            self.functions += [value] * (value.__globals__.get("__name__") in self.own_modules)
            yield from (value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__, vars(value))
            yield from self._members(dict(self._taken_by(value.__code__, value.__globals__)))

    def _members(self, members: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        for name, member in list(members.items()):
            if name not in _INCIDENTAL and not name.startswith("__pydantic"):
                self.name = name
                yield name, member

    def _taken_by(self, code: CodeType, home: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        """The globals that the code reads, and the user's modules that it imports."""
        steps = _steps(code)
        for at, step in enumerate(steps):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in home:
                yield step.argval, home[step.argval]
            elif isinstance(step.argval, CodeType):
                yield from self._taken_by(step.argval, home)
            elif step.opname == "IMPORT_NAME":
                level, names = steps[at - 2].argval, steps[at - 1].argval
                top = (home["__package__"] if level else step.argval).partition(".")[0]
                if own_root(top):
                    __import__(step.argval, home, None, names or (), level)
                    self.imported |= {key: each for key, each in sys.modules.items() if key.partition(".")[0] == top}
                    yield top, sys.modules[top]


def _is_importable(value: Any) -> bool:
    if isinstance(value, type) and not value.__flags__ & _WRITTEN_IN_PYTHON:
        return True
    with suppress(AttributeError, KeyError):
        return attrgetter(value.__qualname__)(sys.modules[value.__module__]) is value
    return False


def _steps(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname not in ("NOP", "EXTENDED_ARG", "PUSH_NULL")]


def _instructions(code: CodeType) -> Iterator[Any]:
    """What it does, without what differs between a script and a cell, or with comments, docstrings and layout."""
    steps = _steps(code)
    position = functools.partial(bisect_left, [step.offset for step in steps])
    yield code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_varnames, code.co_freevars
    yield code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    for step in steps:
        yield step.opname.replace("LOAD_METHOD", "LOAD_ATTR")
        if step.opcode in dis.hasconst:
            yield code.co_consts[step.arg or 0]
        elif step.opcode in dis.hasjrel:
            yield position(step.argval)
        else:
            yield step.argval if step.opcode in dis.hasname else step.arg
    for handler in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
        yield tuple(map(position, (handler.start, handler.end, handler.target)))


def _listing(walk: _Walk) -> str:
    """The user's definitions as they were written, for people to read. It holds none of the values that they read."""
    texts: list[str] = []
    for value in (*walk.classes, *walk.functions):
        with suppress(OSError, TypeError):  # a notebook keeps the text of functions, but not of classes
            text = inspect.getsource(value)
            if value.__module__ in walk.own_modules and not any(text in other for other in texts):
                texts.append(text)
    heading = "# Given as a class in a script or notebook. These are its definitions, to read and not to run.\n"
    return "\n\n".join([heading, *map(textwrap.dedent, texts)])
