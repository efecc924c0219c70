"""What a method has before any table or flag: the protocol's values and its own defaults, each with its source."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from oclbench.data.catalogue import PUBLIC_DATASETS
from oclbench.specs.protocols import Block, load_protocol, method_blocks
from oclbench.specs.settings import Settings
from oclbench.support.spelling import spelt
from oclbench.training.interface.method import Method
from oclbench.training.pairs.pairing import split_pair
from oclbench.training.registry import built_in_methods


class Layer(NamedTuple):
    source: str
    values: dict[str, Any]


def flattened(layers: list[Layer]) -> dict[str, Any]:
    """Later layers win."""
    return {key: value for layer in layers for key, value in layer.values.items()}


def inherited(protocol: str, method: type[Method], dataset: str, buffer: int, chosen: Mapping[str, Any]) -> list[Layer]:
    """A pair has its host's values, and a subclass those of the built-in method that it comes from.

    `chosen` is what the table and the flags will lay over them.
    """
    (host, add_ons), label = split_pair(method), Path(protocol).stem
    layers = [Layer("the dataset", {"tasks": PUBLIC_DATASETS[dataset].tasks})] if dataset in PUBLIC_DATASETS else []
    names, by_name = [*(each.name for each in _lineage(host)), method.name], set[str]()
    for number, block in load_protocol(protocol).blocks_for(names, dataset, buffer, chosen.get("network")).items():
        values = _values_of(block, method)
        layers.append(Layer(f"{label} protocol, block {number} ({block.source.removesuffix('.')})", values))
        by_name.update(values if block.methods else (key for name in names for key in block.values_of(name)))
    protocols = flattened(layers)
    for block in (each for each in method_blocks() if each.suits(dataset, protocols, chosen)):
        values = _values_of(block, method)
        # An optimiser and its rate belong together: neither is ever left with the other's replacement.
        own = values.get("optimiser")
        if values and not (own and (by_name & {"optimiser", "lr"} or chosen.get("optimiser", own) != own)):
            kept = {key: value for key, value in values.items() if key not in by_name}
            layers.append(Layer(f"the method's own ({block.source.removesuffix('.')})", kept))
    layers.append(Layer(f"{host.title}'s defaults_for", host.defaults_for(label, dataset, buffer)))
    for add_on in add_ons:
        own = {f"{add_on.name}.{key}": value for key, value in add_on.defaults_for(label, dataset, buffer).items()}
        layers.append(Layer(f"{add_on.title}'s defaults_for", own))
    return layers


def _values_of(block: Block, method: type[Method]) -> dict[str, Any]:
    """Those that reach the method: through its ancestors, under its own name, or through its add-ons."""
    (host, add_ons), fields = split_pair(method), method.options_class().model_fields
    values: dict[str, Any] = {}
    for ancestor in (each for each in _lineage(host)[:-1] if block.reaches(each.name)):
        values |= {key: value for key, value in block.values_for(ancestor.name).items() if _keeps(host, ancestor, key)}
    for name in filter(block.reaches, (host.name, method.name)):
        values |= {spelt(key, fields) or key: value for key, value in block.values_for(name).items()}
    for add_on in add_ons:
        own = {f"{add_on.name}.{key}": value for key, value in block.values_of(add_on.name).items()}
        values |= {key: value for key, value in own.items() if key in fields or add_on.name not in built_in_methods()}
    return values


def _lineage(method: type[Method]) -> list[type[Method]]:
    """From the nearest built-in ancestor to the method itself."""
    lineage = []
    for each in method.__mro__:
        if each is method or (issubclass(each, Method) and "name" in vars(each)):
            lineage.append(each)
        if each in built_in_methods().values():
            break
    return lineage[::-1]


def _keeps(method: type[Method], ancestor: type[Method], key: str) -> bool:
    """An option that a subclass has dropped, or has given another default, is its own business."""
    own, theirs = method.options_class().model_fields.get(key), ancestor.options_class().model_fields.get(key)
    return own.default == theirs.default if own and theirs else key in Settings.model_fields and not own
