"""Captures a method's state as tensors and plain values, and restores it into a newly set-up method.

A snapshot names no class, so it loads with `weights_only=True`. Modules and other objects must therefore
exist once `setup` has run; tensors, arrays, batches and containers may come and grow at any time.
"""

from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from oclbench.networks.known_images import features_of, known
from oclbench.networks.loans import is_untouched, touch
from oclbench.networks.network import Borrowing, Pretrained
from oclbench.training.interface.batch import Batch
from oclbench.training.interface.method import Method
from oclbench.training.state.walk import is_fixed, parts, settle

_PLAIN = (bool, int, float, str, bytes, type(None))
_Node = dict[str, Any]


class SnapshotError(Exception):
    """A method's state cannot be saved, or does not fit the method that it is restored into."""


def capture(method: Method) -> _Node:
    """A snapshot of the method's state. It shares the method's tensors: save it before the next step."""
    settle(method)
    root: _Node = _encode(method, "self", {})
    return root


def _encode(value: Any, path: str, nodes: dict[int, tuple[Any, _Node]]) -> Any:
    """A value's node in the snapshot. A value held twice is one node, and is one value again later."""
    if type(_plain(value)) in _PLAIN:
        return _plain(value)
    if id(value) not in nodes:
        node: _Node = {}
        nodes[id(value)] = value, node
        node.update(_describe(value, path))
        if node["kind"] in ("dict", "list", "tuple", "batch", "object"):
            node["parts"] = {_plain(key): _encode(part, f"{path}.{key}", nodes) for key, part in parts(value).items()}
    return nodes[id(value)][1]


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _describe(value: Any, path: str) -> _Node:
    if is_fixed(value):
        return {"kind": "fixed"}
    if (features := features_of(value)) is not None:  # computed again in another batch, they would round otherwise
        return {"kind": "known images", "data": value.detach(), "features": features}
    if isinstance(value, Tensor):
        return {"kind": "tensor", "data": value.detach(), "learns": value.is_leaf and value.requires_grad}
    if isinstance(value, np.ndarray):
        return {"kind": "array", "data": torch.from_numpy(value.copy())}
    if isinstance(value, np.random.Generator):
        return {"kind": "generator", "data": value.bit_generator.state}
    if isinstance(value, torch.Generator):
        return {"kind": "torch-generator", "data": value.get_state()}
    if isinstance(value, torch.optim.Optimizer):
        return {"kind": "optimiser", "data": value.state_dict()}
    if isinstance(value, set | frozenset):
        return {"kind": "set", "data": [_plain(each) for each in value]}
    for kind, classes in (("dict", dict), ("list", (list, deque)), ("tuple", tuple), ("batch", Batch)):
        if isinstance(value, classes):
            return {"kind": kind}
    if not hasattr(value, "__dict__"):
        raise SnapshotError(f"{path} is a {type(value).__name__}, which cannot be saved")
    return {"kind": "object"}


def restore(method: Method, snapshot: _Node, *, rewinding: bool = False) -> None:
    """Puts a snapshot into the method. When `rewinding`, the method loses any attributes that it has gained since."""
    (decoder := _Decoder(method.device, rewinding)).decode(snapshot, method, "self")
    decoder.require_whole()


class _Decoder:
    def __init__(self, device: torch.device, rewinding: bool) -> None:
        self._device, self._rewinding = device, rewinding
        self._values: dict[int, Any] = {}
        self._unsaved: list[tuple[str, nn.Module]] = []

    def require_whole(self) -> None:
        """Refuses if the snapshot lacks a backbone's tensor that the method has touched."""
        restored = set(map(id, self._values.values()))
        for path, module in self._unsaved:
            for name, tensor in (*module.named_parameters(), *module.named_buffers()):
                if id(tensor) not in restored and not is_untouched(tensor):
                    raise SnapshotError(f"it lacks {path.replace('._modules', '')}.{name}, which the method trains")

    def decode(self, node: Any, fresh: Any, path: str) -> Any:
        """The saved value, in the place of `fresh`, which `setup` made (or None)."""
        if not isinstance(node, dict):
            return node
        if id(node) not in self._values:
            if fresh is None and node["kind"] in ("object", "generator", "torch-generator", "optimiser", "fixed"):
                raise SnapshotError(f"{path} was made after `setup`. Make it there, and change it in place later")
            self._values[id(node)] = fresh  # for an object that leads back to itself
            for unsaved in sorted(parts(fresh).keys() - node["parts"].keys()) if node["kind"] == "object" else []:
                if not self._rewinding:
                    raise SnapshotError(f"{path}.{unsaved} did not exist when this was saved")
                delattr(fresh, unsaved)
            kept = self._unsaved_layers(node, fresh, path) if isinstance(fresh, Borrowing) else {}
            own = {} if fresh is None or "parts" not in node else parts(fresh)
            inner = {
                key: self.decode(part, own.get(key), f"{path}.{key}") for key, part in node.get("parts", {}).items()
            }
            self._values[id(node)] = _rebuild(node, fresh, inner, self._device)
            for name, layer in kept.items():
                fresh.add_module(name, layer)
        return self._values[id(node)]

    def _unsaved_layers(self, node: _Node, fresh: Borrowing, path: str) -> dict[str, nn.Module]:
        saved = node["parts"]["_modules"]["parts"]
        if isinstance(fresh, Pretrained) and saved.keys() - fresh._modules.keys():
            fresh.model()  # the method first asked for it after `setup`
        unsaved = {name: layer for name, layer in fresh.named_children() if name not in saved}
        self._unsaved += [(f"{path}.{name}", layer) for name, layer in unsaved.items()]
        return unsaved


def _rebuild(node: _Node, fresh: Any, inner: dict[Any, Any], device: torch.device) -> Any:
    match node["kind"]:
        case "tensor" if isinstance(fresh, nn.Parameter) or (isinstance(fresh, Tensor) and fresh.requires_grad):
            touch(fresh)
            fresh.requires_grad_(node["learns"]).detach().copy_(node["data"])  # in place: an optimiser may hold it
        case "tensor":
            touch(fresh)
            return node["data"].to(getattr(fresh, "device", device), copy=True).requires_grad_(node["learns"])
        case "known images":
            return known(node["data"].to(device, copy=True), node["features"].to(device, copy=True))
        case "array":
            return node["data"].numpy().copy()
        case "generator":
            fresh.bit_generator.state = node["data"]
        case "torch-generator":
            fresh.set_state(node["data"])
        case "optimiser":
            # Whether it is fused depends on the device, and is not state.
            pairs = zip(node["data"]["param_groups"], fresh.param_groups, strict=True)
            groups = [saved | {"fused": own.get("fused")} for saved, own in pairs]
            fresh.load_state_dict(node["data"] | {"param_groups": groups})
        case "set":
            return set(node["data"])
        case "batch":
            return Batch(**inner)
        case "tuple":
            return tuple(inner.values())
        case "list":
            return deque(inner.values(), fresh.maxlen) if isinstance(fresh, deque) else list(inner.values())
        case "dict" if isinstance(fresh, dict):
            fresh.clear()  # in place, to keep a defaultdict one
            fresh.update(inner)
        case "dict":
            return inner
        case "object":
            vars(fresh).update(inner)
    return fresh
