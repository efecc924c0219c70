"""Settings given by name: `lr` for every method that has it, `fairocl.alpha` for one."""

from collections.abc import Iterable, Mapping
from typing import Any

from oclbench.base.errors import InputError, choose
from oclbench.base.settings import Settings
from oclbench.training.method import Method
from oclbench.training.registry import find_method


def keys_of(method: type[Method]) -> list[str]:
    return [*method.options_class().model_fields, *Settings.model_fields]


def canonical(values: Mapping[str, Any], methods: Iterable[type[Method]]) -> dict[str, Any]:
    """`values` under their exact names, once each is known to mean one thing to some of `methods`."""
    methods = list(dict.fromkeys(methods))
    named: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):  # how TOML reads a dotted key
            named |= canonical({f"{key}.{inner}": value[inner] for inner in value}, methods)
        elif "." in key:
            owner, _, key = key.partition(".")
            method = find_method(owner)
            if method not in methods:
                raise InputError(f"'{owner}.{key}' sets nothing: {method.name} is not among these runs.")
            named[f"{method.name}.{choose(f'setting of {method.name}', key, keys_of(method))}"] = value
        else:
            key = choose("setting", key, dict.fromkeys(key for method in methods for key in keys_of(method)))
            _refuse_ambiguous(key, methods)
            named[key] = value
    return dict(sorted(named.items()))


def for_method(values: Mapping[str, Any], method: type[Method]) -> dict[str, Any]:
    """Those of the canonical `values` that reach `method`. Its own win over the general ones."""
    own = {key: values[full] for key in keys_of(method) if (full := f"{method.name}.{key}") in values}
    return {key: values[key] for key in keys_of(method) if key in values} | own


def _refuse_ambiguous(key: str, methods: list[type[Method]]) -> None:
    fields = {method.name: method.options_class().model_fields for method in methods}
    meanings = {name: options[key].description for name, options in fields.items() if key in options}
    if len(set(meanings.values())) > 1:
        choices = " or ".join(f"{name}.{key}" for name in meanings)
        raise InputError(f"'{key}' means different things to different methods. Say which: {choices}.")
