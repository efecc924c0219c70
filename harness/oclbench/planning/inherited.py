"""What a method has before any table or flag: the protocol's values and its own defaults, each with its source."""

from pathlib import Path
from typing import Any, NamedTuple

from oclbench.data.catalogue import PUBLIC_DATASETS
from oclbench.specs.protocols import load_protocol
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


def inherited(protocol: str, method: type[Method], dataset: str, buffer: int, network: str | None) -> list[Layer]:
    """A pair has its host's values, and a subclass those of the built-in method that it comes from."""
    (host, add_ons), label = split_pair(method), Path(protocol).stem
    layers = [Layer("the dataset", {"tasks": PUBLIC_DATASETS[dataset].tasks})] if dataset in PUBLIC_DATASETS else []
    lineage, fields = _lineage(host), method.options_class().model_fields
    names = [*(each.name for each in lineage), method.name]
    blocks = load_protocol(protocol).blocks_for(names, dataset, buffer, network)
    for number, block in blocks.items():
        values: dict[str, Any] = {}
        for ancestor in (each for each in lineage[:-1] if block.reaches(each.name)):
            values |= {
                key: value for key, value in block.values_for(ancestor.name).items() if _keeps(host, ancestor, key)
            }
        for name in filter(block.reaches, (host.name, method.name)):
            values |= {spelt(key, fields) or key: value for key, value in block.values_for(name).items()}
        for add_on in add_ons:
            own = {f"{add_on.name}.{key}": value for key, value in block.values_of(add_on.name).items()}
            values |= {
                key: value for key, value in own.items() if key in fields or add_on.name not in built_in_methods()
            }
        layers.append(Layer(f"{label} protocol, block {number} ({block.source.removesuffix('.')})", values))
    layers.append(Layer(f"{host.title}'s defaults_for", host.defaults_for(label, dataset, buffer)))
    for add_on in add_ons:
        own = {f"{add_on.name}.{key}": value for key, value in add_on.defaults_for(label, dataset, buffer).items()}
        layers.append(Layer(f"{add_on.title}'s defaults_for", own))
    return layers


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
