"""The keys of settings: `lr` for all methods, `der++.alpha` for one, and `mkd.weight` for an add-on."""

from collections.abc import Iterable, Mapping
from typing import Any

from oclbench.specs.settings import Settings, owner_and_name
from oclbench.support.errors import InputError
from oclbench.support.spelling import choose, spelt
from oclbench.training.interface.method import Method
from oclbench.training.pairs.pairing import split_pair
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
            raise InputError(f"'{key}' sets nothing: no run has that add-on. Add it with --with {owner}.")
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
