"""From a function's arguments to a request."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict, TypeVar

from oclbench.api.classes import is_built_in, plugin_of, require_unpatched
from oclbench.specs.settings import as_typed, from_typed
from oclbench.workflows.requests import Asked
from oclbench.workflows.values import several

Request = TypeVar("Request", bound=Asked)
StrPath = str | os.PathLike[str]
Methods = str | type | Iterable[str | type]
Plugins = Iterable[StrPath | type]
Tables = StrPath | int | Iterable[StrPath | int]
_NAMED_OR_CLASSES = ("method", "add_ons")


class Placement(TypedDict, total=False):
    """Each is the flag of the same name."""

    threads: int
    executor: Literal["local", "slurm"]
    partition: str
    account: str
    time: int | str
    gpus: int | str
    max_jobs: int
    max_array: int
    sbatch: Mapping[str, bool | int | str]
    container: str
    runtime: Literal["pyxis", "apptainer"]
    site: StrPath


class Training(Placement, total=False):
    precision: Literal["fp32", "bf16"]
    graphs: bool
    log: str | Iterable[str]
    offline: bool
    checkpoint_every: float
    keep_checkpoints: bool
    checkpoints: StrPath


def request_of(kind: type[Request], arguments: Mapping[str, Any]) -> Request:
    """From a function's `locals()`: its parameters are named as the request's fields are, and `more` has the rest."""
    given = {name: value for name, value in arguments.items() if name in kind.model_fields} | arguments.get("more", {})
    if "plugins" in given:
        methods = [each for name in _NAMED_OR_CLASSES for each in several(given.get(name, []))]
        settings = given["settings"].values() if isinstance(given.get("settings"), Mapping) else []
        classes = [each for each in (*methods, *settings) if isinstance(each, type)]
        for each in classes:
            require_unpatched(each)
        own = [*several(given["plugins"]), *(each for each in classes if not is_built_in(each))]
        given["plugins"] = [plugin_of(each) if isinstance(each, type) else each for each in own]
        for name in _NAMED_OR_CLASSES:
            if not isinstance(given.get(name, ""), str):
                given[name] = list(map(_name_of, several(given[name])))
    for name in ("settings", "ranges"):  # as the command line would read them, so that both give the same ids
        if isinstance(given.get(name), Mapping):
            given[name] = {key: from_typed(as_typed(_plain(value))) for key, value in given[name].items()}
    return kind.of(given)


def _name_of(method: Any) -> Any:
    return method.name if isinstance(method, type) and hasattr(method, "name") else method


def _plain(value: Any) -> Any:
    """NumPy's numbers and arrays as Python's, and a network or policy class as its name."""
    return value.tolist() if hasattr(value, "tolist") else _name_of(value)
