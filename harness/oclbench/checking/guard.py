"""Holds a step to the rules of a GPU on a machine that has none.

Run under `device_guard` on the `meta` device, a step fails wherever CUDA would mix devices or stall.
`meta` alone accepts CPU weights and `linalg.solve`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode  # documented, but exported nowhere else

from oclbench.checking.probe import STEPS, Probe, declared
from oclbench.checking.repeatability import saved_and_loaded
from oclbench.checking.results import CheckResult, ok
from oclbench.training.interface.needs import Need

# Each waits for the device, to check an error code or to learn a value or a size.
_SYNCHRONISING = {
    *("_local_scalar_dense", "equal", "is_nonzero", "allclose"),
    *("nonzero", "masked_select", "_unique", "_unique2", "unique_dim", "unique_consecutive", "bincount"),
    *("_linalg_check_errors", "_linalg_eigh", "linalg_eig", "_linalg_svd", "linalg_pinv", "linalg_lstsq"),
}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
META = torch.device("meta")
# After which step, and for how many: the very first, then enough in the third task to meet periodic work.
_STRETCHES = ((0, 2), (2 * STEPS + 4, 4))


class GuardError(Exception):
    """An operation would mix devices on a GPU, or wait for it."""


@contextmanager
def device_guard() -> Iterator[None]:
    with _HostDataGuard(), _OperatorGuard():  # type: ignore[no-untyped-call]
        yield


class _OperatorGuard(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__
        given = (each if isinstance(each, list | tuple) else [each] for each in (*args, *kwargs.values()))
        tensors = [each for group in given for each in group if isinstance(each, Tensor)]
        on_device = any(tensor.device.type != "cpu" for tensor in tensors)
        if name in ("_to_copy", "copy_"):
            _check_copy(name, args, kwargs)
        elif on_device:
            # CUDA accepts a CPU tensor of no dimensions, as a scalar.
            if any(tensor.device.type == "cpu" and tensor.dim() for tensor in tensors):
                raise GuardError(f"{name} mixes a CPU tensor with tensors on the device")
            if name in _SYNCHRONISING or kwargs.get("check_errors"):
                raise GuardError(f"{name} waits for the device")
            if name in _INDEXING and any(part is not None and part.dtype == torch.bool for part in args[1]):
                raise GuardError("indexing by a boolean mask waits for the device")
        return func(*args, **kwargs)


def _check_copy(name: str, args: Any, kwargs: dict[str, Any]) -> None:
    if name == "copy_":
        source, target, non_blocking = args[1].device, args[0].device, len(args) > 2 and args[2]
    else:
        source, non_blocking = args[0].device, kwargs.get("non_blocking")
        target = kwargs.get("device") or source
    if source != target and target.type == "cpu":
        raise GuardError("a copy to the host waits for the device")
    if source != target and not non_blocking:
        raise GuardError("a blocking copy to the device waits for it; use `upload`")


class _HostDataGuard(TorchFunctionMode):
    """Catches host data that reaches the device without passing the dispatcher."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("__getitem__", "__setitem__") and args[0].device.type != "cpu":
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            if any(hasattr(part, "__len__") and not isinstance(part, Tensor) for part in parts):
                raise GuardError("indexing by a list or a host array waits for the device; use `upload`")
        result = func(*args, **(kwargs or {}))
        if name in ("tensor", "as_tensor", "new_tensor") and result.device.type != "cpu" and result is not args[0]:
            raise GuardError(f"{name} makes a blocking copy to the device; use `upload`")
        return result


def never_reads_back(probe: Probe) -> CheckResult:
    """Takes steps under the guard. `end_task` may read back, so each state is reached on the CPU and then moved."""
    if Need.READ_BACK in probe.method.needs:
        return declared(Need.READ_BACK)
    with probe.learner() as real:
        for start, count in _STRETCHES:
            if start:
                real.train(until=start)
            with probe.learner(META) as guarded:
                guarded.restore(saved_and_loaded(real))
                with device_guard():
                    guarded.train(until=start + count)
    return ok()
