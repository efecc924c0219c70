"""Holds a method to the rules of a GPU, on a machine that has none.

Under `device_guard` on the `meta` device, a step fails wherever CUDA would mix devices or stall. `meta` alone accepts
CPU weights and `linalg.solve`.

`Findings` notes what raises in CUDA's deterministic mode. Its list is that of `torch.use_deterministic_algorithms` in
torch 2.14, corrected where the code differs: bilinear and trilinear `F.interpolate` and 2-D reflection padding have
deterministic forms, and `index_reduce` has none.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode  # documented, but exported nowhere else

from oclbench.checking.probe import IMAGE_SIZE, STEPS, CheckResult, Probe, declared, ok
from oclbench.checking.repeatability import saved_and_loaded
from oclbench.networks import build_network
from oclbench.training.device import CPU
from oclbench.training.interface.needs import Need
from oclbench.training.randomness import seeded
from oclbench.training.stream import Rows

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

# Watching is slow, so it takes the very first steps, then all of the third task to meet periodic work.
_WATCHED_STEPS = {0, 1, *range(2 * STEPS, 3 * STEPS)}


# What a user wrote and what to write instead, and the operators that it calls.
_REFUSALS = {
    "the gradient of adaptive average pooling (use avg_pool2d, or output size 1)": "_adaptive_avg_pool.d_backward",
    "the gradient of adaptive max pooling (use max_pool2d, or amax)": "adaptive_max_pool2d_backward",
    "the gradient of avg_pool3d or local_response_norm (use avg_pool2d, or a mean)": "avg_pool3d_backward",
    "the gradient of fractional max pooling (use max_pool2d)": "fractional_max_pool.d_backward",
    "the gradient of linear or bicubic interpolation (use mode='nearest')": "upsample_(linear1d|bicubic2d)_backward",
    "the gradient of antialiased interpolation (use 'bilinear' without antialias)": "_upsample_bi.*2d_aa_backward",
    "the gradient of 1-D or 3-D reflection padding (pad with zeros, or 'replicate')": "reflection_pad[13]d_backward",
    "the gradient of grid_sample or `augment` (detach its input and its grid)": "grid_sampler_.d_backward",
    "the gradient of ctc_loss (compute that loss on the CPU)": "_ctc_loss_backward",
    "the gradient of embedding_bag with mode='max' (use embedding, then amax)": "_embedding_bag(_dense)?_backward",
    "max_unpool (use scatter, or nearest interpolation)": "max_unpool.d",
    "cross_entropy or nll_loss over spatial dimensions (pass reduction='none', then average)": "nll_loss2d_forward",
    "put_, which the gradient of take calls too (index the flattened tensor)": "put_?",
    "histc of floats (use bucketize, then index_add_)": "histc",
    "bincount with weights (use index_add_)": "bincount",
    "median along a dimension (sort, and take the middle)": "(nan)?median",
    "scatter_reduce with a product (sum logarithms with scatter_add)": "scatter(_reduce)?_?",
    "index_reduce (use scatter_reduce with 'mean', 'amax' or 'amin')": "index_reduce_?",
}
# Some are refused only with certain arguments. The key is a part of the operator's name.
_ONLY_IF: dict[str, Callable[[dict[str, Any]], bool]] = {
    "embedding_bag": lambda given: given["mode"] == 2,
    "nll_loss": lambda given: given["reduction"] != 0,
    "histc": lambda given: given["self"].is_floating_point(),
    "bincount": lambda given: given.get("weights") is not None,
    "median": lambda given: "dim" in given,
    "scatter": lambda given: "src" in given and given.get("reduce") in ("prod", "multiply"),
}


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


@cache
def _refusal_of(operator: str) -> str | None:
    return next((what for what, operators in _REFUSALS.items() if re.fullmatch(operators, operator)), None)


class Findings(TorchDispatchMode):
    """The refused operations met so far, each with the place where it was first met."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._place = ""
        self._found: dict[str, str] = {}

    @contextmanager
    def within(self, place: str) -> Iterator[None]:
        self._place = place
        with self:
            yield

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if refusal := _refusal_of(operator := func.overloadpacket.__name__):
            given = dict(zip((argument.name for argument in func._schema.arguments), args, strict=False)) | kwargs
            if all(applies(given) for part, applies in _ONLY_IF.items() if part in operator):
                self._found.setdefault(refusal, self._place)
        return func(*args, **kwargs)

    def verdict(self) -> CheckResult:
        found = [f"in {place}, {refusal}" for refusal, place in self._found.items()]
        # It only warns, since the method still trains on a CPU, and on a GPU with the mode off.
        return CheckResult("warning", f"a GPU refuses, {'; '.join(found)}") if found else ok()


def method_is_deterministic(probe: Probe) -> CheckResult:
    findings = Findings()

    def step(rows: Rows) -> None:
        with findings.within("`step`") if learner.steps_taken in _WATCHED_STEPS else nullcontext():
            learner.step(rows)

    def end_task() -> None:
        with findings.within("`end_task`"):
            learner.end_task()

    with probe.learner() as learner:
        learner.train(step, end_task)
        with findings.within("`predictor`"):
            probe.scores(learner, every=40)
    return findings.verdict()


def network_is_deterministic(probe: Probe, name: str) -> CheckResult:
    """Checks a plug-in's network, in a training pass and in evaluation."""
    findings, spec = Findings(), probe.spec(network=name)
    with seeded(spec.seed, "network", CPU):
        network = build_network(probe.registry.networks[name], spec.setup.settings, IMAGE_SIZE, spec.setup.data.classes)
        images = torch.rand(4, 3, IMAGE_SIZE, IMAGE_SIZE)
        with findings.within("training"):
            network(images).sum().backward()
        with findings.within("evaluation"), network.evaluating(), torch.no_grad():
            network(images)
    return findings.verdict()
