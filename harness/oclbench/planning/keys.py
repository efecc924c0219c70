"""The keys and values of settings, each in one spelling: `lr` for all methods, `der++.alpha` for one."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from oclbench.specs.backbones import backbone_name, is_pretrained
from oclbench.specs.settings import Options, Settings, owner_and_name, task_sizes
from oclbench.support.advice import flag
from oclbench.support.errors import InputError
from oclbench.support.wording import choose, spelt
from oclbench.training.interface.method import Method
from oclbench.training.pair import split_pair
from oclbench.training.registry import Registry


def keys_of(method: type[Method]) -> list[str]:
    return [*method.options_class().model_fields, *Settings.model_fields]


def owners_of(method: type[Method]) -> list[str]:
    """The names under which settings reach it: the host's first, so that a pair is set as its host is."""
    host, add_ons = split_pair(method)
    names = [host.name, *(add_on.name for add_on in add_ons)]
    return ["+".join(names[:count]) for count in range(1, len(names) + 1)]


def canonical(values: Mapping[str, Any], methods: Iterable[type[Method]], registry: Registry) -> dict[str, Any]:
    """`values` under their exact names, once each is known to mean one thing to some of `methods`."""
    methods = list(dict.fromkeys(methods))
    add_ons = [add_on.name for method in methods for add_on in split_pair(method)[1]]
    named: dict[str, Any] = {}
    for key, value in values.items():
        owner, _, rest = key.partition(".")
        if isinstance(value, dict):  # how TOML reads a dotted key
            named |= canonical({f"{key}.{inner}": value[inner] for inner in value}, methods, registry)
        elif not rest or (spelt(owner, add_ons) and not _is_a_methods(owner, rest, methods)):
            named[_exact("setting", key, methods)] = value
        elif spelt(owner, registry.add_ons) and not spelt(owner, registry.methods):
            raise InputError(f"'{key}' sets nothing: no run has that add-on. Add it with {flag('add_ons', owner)}.")
        else:
            method = registry.find_method(owner)
            if not any(method.name in owners_of(each) for each in methods):
                raise InputError(f"'{key}' sets nothing: {method.name} is not among these runs.")
            named[f"{method.name}.{_exact(f'setting of {method.name}', rest, [method])}"] = value
    return dict(sorted(named.items()))


def for_method(values: Mapping[str, Any], method: type[Method]) -> dict[str, Any]:
    """Those of the canonical `values` that reach `method`. Its own win over the general ones."""
    keys, prefixes = keys_of(method), ["", *(f"{owner}." for owner in owners_of(method))]
    return {key: values[prefix + key] for prefix in prefixes for key in keys if prefix + key in values}


def _is_a_methods(owner: str, key: str, methods: list[type[Method]]) -> bool:
    """A method and an add-on may share a name."""
    return any(spelt(owner, owners_of(method)) and spelt(key, keys_of(method)) for method in methods)


def _exact(kind: str, key: str, methods: list[type[Method]]) -> str:
    """An add-on's option needs no prefix where nothing else has its name."""
    known = list(dict.fromkeys(each for method in methods for each in keys_of(method)))
    meant = [each for each in known if spelt(key, [owner_and_name(each)[1]])]
    prefixed = [each for each in meant if "." in each]
    exact = prefixed[0] if prefixed and len(meant) == 1 else choose(kind, meant[0] if prefixed else key, known)
    hosts = {split_pair(method)[0].name: split_pair(method)[0].options_class().model_fields for method in methods}
    meanings = {
        f"{name}.{each}": fields[each].description
        for name, fields in hosts.items()
        for each in {exact, *meant}
        if each in fields
    }
    if len(set(meanings.values())) > 1 or (prefixed and len(meant) > 1):
        general = [f"{name}.{key}" for name in hosts if not meanings and len(prefixed) < len(meant)]
        choices = " or ".join([*meanings, *general, *prefixed])
        raise InputError(f"'{key}' means different things to different methods. Say which: {choices}.")
    return exact


def usual_values(values: Mapping[str, Any], methods: Iterable[type[Method]], registry: Registry) -> dict[str, Any]:
    """For comparing and naming, not for running. The keys must be exact, and a value that is not valid stays."""
    methods, usual = list(methods), dict(values)
    for key, value in values.items():
        reached = [(method.options_class(), name) for method in methods for name in for_method({key: value}, method)]
        own = [(model, name) for model, name in reached if name in model.model_fields]
        model, name = own[0] if own else (Settings, owner_and_name(key)[1])
        with suppress(ValueError, InputError):
            if name == "network" and is_pretrained(value):
                usual[key] = backbone_name(value)
            elif name in ("network", "buffer_policy"):
                known = registry.networks if name == "network" else registry.buffer_policies
                usual[key] = spelt(str(value), known) or value
            elif name == "tasks" and (sizes := task_sizes(value)):
                usual[key] = len(sizes) if len(set(sizes)) == 1 else list(sizes)
            elif name == "class_order":
                usual[key] = Settings(class_order=value).model_dump(mode="json")[name]
            elif name in model.model_fields:
                adapter = _adapter(model, name)
                usual[key] = _as_typed_most(adapter.dump_python(adapter.validate_python(value), mode="json"))
    return usual


@cache
def _adapter(model: type[Options], name: str) -> TypeAdapter[Any]:
    annotation: Any = model.model_fields[name].annotation
    return TypeAdapter(annotation)


def _as_typed_most(value: Any) -> Any:
    """People type `alpha=0`, and not `alpha=0.0`."""
    if isinstance(value, list):
        return list(map(_as_typed_most, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value
