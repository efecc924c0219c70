"""The GPU memory that a run needs, worked out with no GPU.

The run is rehearsed at full size on the `meta` device, whose tensors have shapes and no values, and the estimate is
the most bytes that were alive at once. It leaves out cuDNN's workspace, fragmentation and the dataset.
"""

import dataclasses
import io
import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext, redirect_stdout
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode  # documented, but exported nowhere else

from oclbench.specs.runs import Setup
from oclbench.training.dry_run import DryRun
from oclbench.training.randomness import seeded
from oclbench.training.registry import method_of

_META = torch.device("meta")
_FITS_MOST_CARDS = 16e9
_NETWORK = {"network", "width", "stem", "pooling", "frozen", "input_size", "precision", "tf32", "deterministic"}
_ADVICE = " To need less, set a lower replay_batch, or precision=bf16, for that method. A dry run gives the new figure."
_MOST_OPERATIONS = 500_000  # about ten seconds; a loop that waits for a loss to fall would never end

_ESTIMATES: dict[Hashable, int | None] = {}
_LAYOUTS: dict[Hashable, tuple[Any, ...]] = {}  # of each operation's results


def largest(setups: Sequence[Setup]) -> list[str]:
    """Sentences on the run that needs most, and on any method that has no estimate."""
    setups = _uppermost(setups)
    known = [setup for setup in setups if gpu_bytes(setup)]
    unknown = ", ".join(dict.fromkeys(method_of(setup).title for setup in setups if not gpu_bytes(setup)))
    notes = [f"There is no estimate of the GPU memory of {unknown}."] if unknown else []
    if not known:
        return notes
    setup = max(known, key=lambda each: gpu_bytes(each) or 0)
    advice = _ADVICE if (gpu_bytes(setup) or 0) > _FITS_MOST_CARDS else ""
    return [f"On a GPU, the largest run is {_name(setup)}, with at least {_size(setup)}.{advice}", *notes]


def too_large(setups: Sequence[Setup], free: int) -> list[str]:
    """A sentence for each kind of run that cannot fit in `free` bytes."""
    over = [setup for setup in _uppermost(setups) if (gpu_bytes(setup) or 0) > free]
    suspects = {memory_key(setup): setup for setup in setups if any(_is_within(setup, other) for other in over)}
    return [
        f"{_name(setup)} will run out of GPU memory: it needs at least {_size(setup)}, and {free / 1e9:.1f} GB "
        f"are free.{_ADVICE}"
        for setup in suspects.values()
        if (gpu_bytes(setup) or 0) > free
    ]


def _uppermost(setups: Sequence[Setup]) -> list[Setup]:
    """The setups that no other is sure to exceed in memory. Only these are rehearsed, at about a second each."""
    kept: list[Setup] = []
    for setup in setups:
        if not any(_is_within(setup, other) for other in kept):
            kept = [*(other for other in kept if not _is_within(other, setup)), setup]
    return kept


def _is_within(setup: Setup, other: Setup) -> bool:
    (kind, sizes), (other_kind, other_sizes) = memory_key(setup), memory_key(other)
    return kind == other_kind and all(map(operator.le, sizes, other_sizes))


def _name(setup: Setup) -> str:
    return f"{method_of(setup).title} on {setup.data.name}"


def _size(setup: Setup) -> str:
    return f"{max(0.1, (gpu_bytes(setup) or 0) / 1e9):.1f} GB"


def memory_key(setup: Setup) -> tuple[Hashable, tuple[int, ...]]:
    """A key shared by setups that need the same memory. Its second part has the sizes with which memory grows."""
    settings, data = setup.settings, setup.data
    # Rates and weights, the options that are floats, do not matter.
    shapes = [value for value in setup.options.model_dump(mode="json").values() if not isinstance(value, float)]
    network = settings.model_dump_json(include=_NETWORK), settings.shares_features
    sizes = data.size, data.classes, settings.tasks, settings.batch_size, min(settings.replay_batch, setup.buffer)
    return (setup.method, setup.plugins, repr(shapes), settings.optimiser, network), (*sizes, data.train_images)


def gpu_bytes(setup: Setup) -> int | None:
    """The bytes that a run needs on a GPU. None for a method whose shapes depend on values, or that fails."""
    if (key := memory_key(setup)) not in _ESTIMATES:
        _ESTIMATES[key] = _rehearse(setup)
    return _ESTIMATES[key]


def _rehearse(setup: Setup) -> int | None:
    live, precision = _LiveBytes(), _HalfConvolutions() if setup.settings.precision == "bf16" else nullcontext()
    setup = dataclasses.replace(setup, settings=setup.settings.model_copy(update={"precision": "fp32"}))
    try:
        with redirect_stdout(io.StringIO()), seeded(0, "estimate", _META), live, precision:
            DryRun(setup, method_of(setup), _META, life_size=True).reach_peak()
    except (Exception, SystemExit):  # if the fault is real, the run will meet it and record it
        if live.operations <= _MOST_OPERATIONS:
            return None
    return live.peak


class _LiveBytes(TorchDispatchMode):
    """Follows each block of memory on the `meta` device, from the operation that makes it until it is freed."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.peak = self.operations = self._now = 0
        self._alive: set[int] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.operations += 1
        if self.operations > _MOST_OPERATIONS:
            raise TimeoutError
        result = _without_values(func, args, kwargs or {})
        for each in result if isinstance(result, list | tuple) else [result]:
            # The dataset is uint8. It goes to a GPU only where there is room for it.
            if isinstance(each, Tensor) and each.is_meta and each.dtype != torch.uint8:
                self._count(each.untyped_storage())
        return result

    def _count(self, storage: torch.UntypedStorage) -> None:
        if id(storage) not in self._alive:
            self._alive.add(id(storage))
            self._now += storage.nbytes()
            self.peak = max(self.peak, self._now)
            weakref.finalize(storage, self._free, id(storage), storage.nbytes())

    def _free(self, storage: int, size: int) -> None:
        self._alive.remove(storage)
        self._now -= size


def _without_values(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Runs an operation on `meta` tensors. Values read back are ones. Shapes are slow to find, so are cached."""
    first = args[0] if args else None
    if not (isinstance(first, Tensor) and first.is_meta) or func.is_view:
        return func(*args, **kwargs)
    if func is torch.ops.aten._local_scalar_dense.default:
        return torch.ones((), dtype=first.dtype).item()
    if func is torch.ops.aten._to_copy.default and kwargs.get("device", _META) != _META:
        return torch.ones(first.shape, dtype=kwargs.get("dtype", first.dtype))
    if func._schema.is_mutable:
        return first if torch.Tag.pointwise in func.tags and "out" not in kwargs else func(*args, **kwargs)
    if layouts := _LAYOUTS.get(key := (func, _layout(args), _layout(tuple(kwargs.items())))):
        made = [each and torch.empty_strided(*each[:2], dtype=each[2], device=each[3]) for each in layouts]
        return tuple(made) if len(made) > 1 else made[0]
    result = func(*args, **kwargs)
    parts = result if isinstance(result, tuple) else (result,)
    if all(each is None or _is_new(each, first) for each in parts):
        _LAYOUTS[key] = _layout(parts)
    return result


def _is_new(result: object, argument: Tensor) -> bool:
    return isinstance(result, Tensor) and result.untyped_storage() is not argument.untyped_storage()


def _layout(value: Any) -> Any:
    """All of an argument or a result that can decide a shape."""
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype, value.device
    if isinstance(value, list | tuple):
        return tuple(map(_layout, value))
    return float if isinstance(value, float) else value


class _HalfConvolutions(TorchFunctionMode):
    """Stands in for autocast, which the `meta` device lacks."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.conv2d:
            args = [each.bfloat16() if isinstance(each, Tensor) else each for each in args]
        return func(*args, **(kwargs or {}))
