"""What hooks, closures and bound methods bring into a network, and how a copy of the network gets its own.

`deepcopy` shares a function and all that it refers to, so a teacher's hook would use the student's adapter. Here
such a function is made again around the copy's weights. All else that it refers to, such as a counter, stays shared.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from functools import partial
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any
from weakref import WeakSet

from torch import Tensor, nn

TRAINED: WeakSet[nn.Module] = WeakSet()  # given to `trained`, though they may be frozen for now
_LIBRARIES = {"oclbench", "torch", "numpy", *sys.stdlib_module_names}
_PLAIN = {bool, int, float, str, set, type(None)}
_HOLDERS = ("_parameters", "_buffers", "_modules")


class Owner:
    """A method or an add-on: a hook may refer to it, and no copy of a network copies it."""


class StandIn:
    """An owner as the hooks of a copy see it: the owner itself, but for the copy's weights in place of its own."""

    def __init__(self, owner: Owner, twin: Callable[[Any], Any]) -> None:
        object.__setattr__(self, "held", (owner, twin))

    def __getattribute__(self, name: str) -> Any:
        owner, twin = object.__getattribute__(self, "held")
        member = getattr(owner.__class__, name, None)
        return member.__get__(self) if isinstance(member, property) else twin(getattr(owner, name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(object.__getattribute__(self, "held")[0], name, value)


def reached(network: nn.Module) -> Iterator[Any]:
    """All that the network's layers and hooks refer to, short of another network and its owner."""
    seen: dict[int, Any] = {}  # holding each value keeps its id from being reused
    ahead = [network]
    while ahead:
        if id(value := ahead.pop()) not in seen:
            seen[id(value)] = value
            yield value
            whose = getattr(value, "network", None) if isinstance(value, Owner) else value
            if whose is network or not isinstance(whose, type(network)):
                ahead += reversed(_inside(value).values())


def brought_in(network: nn.Module) -> Iterator[nn.Module]:
    """The modules and lone weights that hooks can reach, and that are neither in the network nor frozen for good."""
    own = {id(each) for layer in network.modules() for each in (layer, *layer._parameters.values())}
    for value in reached(network):
        if id(value) in own:
            continue
        if isinstance(value, Tensor) and value.is_leaf and value.requires_grad:
            (module := nn.Module())._parameters["weight"] = value  # type: ignore[assignment]
        elif isinstance(value, nn.Module) and not any(isinstance(each, type(network)) for each in value.modules()):
            if (module := value) not in TRAINED and {each.requires_grad for each in value.parameters()} == {False}:
                continue
        else:
            continue
        own |= set(map(id, (*module.modules(), *module.parameters())))
        yield module


def count_hooks(network: nn.Module) -> int:
    """The number of forward hooks on the network that the core did not add."""
    layers = network.modules()
    hooks = (hook for layer in layers for hook in (*layer._forward_pre_hooks.values(), *layer._forward_hooks.values()))
    return sum(not str(getattr(hook, "__module__", "")).startswith("oclbench.") for hook in hooks)


class Twins:
    """Maps what a network refers to, to what its copy should. `memo` is that of the `deepcopy` that made the copy."""

    def __init__(self, originals: list[Any], memo: dict[int, Any]) -> None:
        weights = (each for each in originals if isinstance(each, nn.Module) or getattr(each, "is_leaf", None) is True)
        self._copies = {id(each): (each, memo[id(each)]) for each in weights if id(each) in memo}

    def rebind(self) -> None:
        for original, copied in self._copies.values():
            if isinstance(original, nn.Module):
                parts = {name: part for name, part in _inside(original).items() if name not in _HOLDERS}
                for name, part in self._changed(parts, {}).items():
                    object.__setattr__(copied, name, part)

    def __call__(self, value: Any, made: dict[int, tuple[Any, Any]] | None = None) -> Any:
        made = {} if made is None else made
        if found := self._copies.get(id(value)) or made.get(id(value)):
            return found[1]
        if isinstance(value, Owner):
            return StandIn(value, self)
        made[id(value)] = value, value  # for a value that leads back to itself
        if not isinstance(value, nn.Module) and (changed := self._changed(_inside(value), made)):
            made[id(value)] = value, _with(value, changed)
        return made[id(value)][1]

    def _changed(self, parts: dict[Any, Any], made: dict[int, tuple[Any, Any]]) -> dict[Any, Any]:
        return {key: twin for key, part in parts.items() if (twin := self(part, made)) is not part}


def _inside(value: Any) -> dict[Any, Any]:
    """What a value refers to, under the keys that `_with` takes."""
    match value:
        case StandIn() | Tensor() | int() | None:
            return {}
        case dict():
            return value
        case list() | tuple():
            return dict(enumerate(value))
        case MethodType():
            return {"function": value.__func__, "self": value.__self__}
        case partial():
            return {"function": value.func, "arguments": value.args, "keywords": value.keywords}
        case FunctionType():
            parts: dict[Any, Any] = {"defaults": value.__defaults__, "keywords": value.__kwdefaults__}
            for at, cell in enumerate(value.__closure__ or ()):
                with suppress(ValueError):  # a variable that has no value yet
                    parts |= {} if value.__code__.co_freevars[at] == "__class__" else {at: cell.cell_contents}
            return parts
        case type():  # one that is defined in `setup` has closures too
            members = vars(value).items() if "<locals>" in value.__qualname__ else ()
            return {name: member for name, member in members if isinstance(member, FunctionType)}
    if isinstance(value, nn.Module | SimpleNamespace) or type(value).__module__.partition(".")[0] not in _LIBRARIES:
        parts = {name: part for name, part in getattr(value, "__dict__", {}).items() if not _leads_nowhere(part)}
        return parts | {"__class__": type(value)}
    return {}


def _leads_nowhere(value: object) -> bool:
    """Whether a value refers to nothing, like most of a layer's attributes. Skipping them makes copying fast."""
    return type(value) in _PLAIN or (isinstance(value, dict) and not value)


def _with(value: Any, changed: dict[Any, Any]) -> Any:
    """A new value like `value`, but for the `changed` parts."""
    parts = _inside(value) | changed
    new: Any
    match value:
        case dict():
            (new := copy(value)).update(changed)
        case list() | tuple():
            new = getattr(value, "_make", type(value))(parts.values())
        case MethodType():
            new = MethodType(parts["function"], parts["self"])
        case partial():
            new = partial(parts["function"], *parts["arguments"], **parts["keywords"])
        case FunctionType():
            cells = (CellType(changed[at]) if at in changed else old for at, old in enumerate(value.__closure__ or ()))
            new = FunctionType(value.__code__, value.__globals__, value.__name__, parts["defaults"], tuple(cells))
            new.__kwdefaults__ = parts["keywords"]
        case type():
            new = type(value.__name__, (value,), parts | {"__qualname__": value.__qualname__})
        case _:
            new = copy(value)
            for name, part in changed.items():
                object.__setattr__(new, name, part)
    return new
