"""What every function of the interface does with its arguments, and with an error that they cause."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal, ParamSpec, TypeVar, get_origin

from pydantic import TypeAdapter, ValidationError

from oclbench.api.classes import is_built_in, plugin_of, require_unpatched
from oclbench.specs.plugins import Plugin, read_plugin
from oclbench.specs.selection import Selection
from oclbench.specs.settings import as_typed, from_typed
from oclbench.support.advice import INTERFACE
from oclbench.support.errors import InputError, argument_error
from oclbench.support.validation import bad_argument, several

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
StrPath = str | os.PathLike[str]
Methods = str | type | Iterable[str | type]
Plugins = Iterable[StrPath | type]
Tables = StrPath | int | Iterable[StrPath | int]


def command(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Validates the arguments that are `Annotated` or `Literal`. Bad input is raised with no traceback of ours."""
    signature = inspect.signature(function)

    @wraps(function)
    def checked(*arguments: Parameters.args, **named: Parameters.kwargs) -> Result:
        bound, outer = signature.bind(*arguments, **named), INTERFACE.set(INTERFACE.get() or "python")
        try:
            for name, value in bound.arguments.items():
                bound.arguments[name] = _validated(signature.parameters[name], value)
            return function(*bound.args, **bound.kwargs)
        except InputError as error:
            problem = error.with_traceback(None)
        finally:
            INTERFACE.reset(outer)
        raise problem from None

    return checked


def _validated(parameter: inspect.Parameter, value: Any) -> Any:
    if get_origin(parameter.annotation) not in (Annotated, Literal):
        return value
    try:
        return parameter.default if value is None else TypeAdapter(parameter.annotation).validate_python(value)
    except ValidationError as error:
        raise bad_argument(parameter.name, error) from None


def path_of(given: StrPath) -> Path:
    return Path(given).expanduser()


def plugins_of(given: Plugins | None) -> tuple[Plugin, ...]:
    """From files, and from classes of a script or notebook."""
    return tuple(
        plugin_of(each) if isinstance(each, type) else read_plugin(path_of(each)) for each in several(given or ())
    )


def selection_of(
    method: Methods | None = None,
    add_ons: Methods | None = None,
    settings: Mapping[str, Any] | None = None,
    plugins: Plugins | None = None,
    precision: str | None = None,
    **others: Any,
) -> Selection:
    """A class may stand for a method, an add-on or a setting's value. It then becomes a plug-in."""
    if not isinstance(settings or {}, Mapping):
        raise argument_error("settings", 'give a dictionary, as in {"lr": 0.1}.')
    methods, stacks = (several(() if each is None else each) for each in (method, add_ons))
    values = dict(settings or {}) | ({"precision": precision} if precision else {})
    classes = [each for each in (*methods, *stacks, *values.values()) if isinstance(each, type)]
    for each in classes:
        require_unpatched(each)
    return Selection.of(
        plugins=plugins_of([*several(plugins or ()), *(each for each in classes if not is_built_in(each))]),
        method=list(map(_plain, methods)),
        add_ons=list(map(_plain, stacks)),
        settings=as_if_typed(values),
        **others,
    )


def as_if_typed(values: Mapping[str, Any]) -> dict[str, Any]:
    """As the command line would read them, so that both interfaces give the same ids."""
    return {key: from_typed(as_typed(_plain(value))) for key, value in values.items()}


def _plain(value: Any) -> Any:
    """NumPy's numbers and arrays as Python's, and a class as its name."""
    if isinstance(value, type):
        return getattr(value, "name", value)
    return value.tolist() if hasattr(value, "tolist") else value
