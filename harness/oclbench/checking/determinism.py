"""Finds, on a CPU, the operations that raise in CUDA's deterministic mode.

The list is that of `torch.use_deterministic_algorithms` in torch 2.14, corrected where its code differs: bilinear and
trilinear `F.interpolate` and 2-D reflection padding have deterministic forms, and `index_reduce` has none.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode  # documented, but exported nowhere else

from oclbench.checking.probe import STEPS, Probe
from oclbench.checking.results import CheckResult, ok
from oclbench.networks import build_network
from oclbench.training.device import CPU
from oclbench.training.randomness import seeded
from oclbench.training.stream import Rows

# Watching is slow, so it takes the very first steps, then all of the third task to meet periodic work.
_WATCHED_STEPS = {0, 1, *range(2 * STEPS, 3 * STEPS)}
_IMAGE_SIZE = 32  # CIFAR's: many networks cannot take the digits' 16 pixels


@dataclass(frozen=True)
class _Refusal:
    what: str
    remedy: str
    operators: str
    applies: Callable[[dict[str, Any]], bool] = lambda _: True  # given the operator's arguments by name


_REFUSALS = (
    _Refusal(
        "the gradient of adaptive average pooling",
        "use avg_pool2d, or an output size of 1",
        "_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward",
    ),
    _Refusal("the gradient of adaptive max pooling", "use max_pool2d, or amax", "adaptive_max_pool2d_backward"),
    _Refusal(
        "the gradient of avg_pool3d, which local_response_norm calls too",
        "use avg_pool2d, or reshape and take the mean",
        "avg_pool3d_backward",
    ),
    _Refusal(
        "the gradient of fractional max pooling",
        "use max_pool2d",
        "fractional_max_pool2d_backward fractional_max_pool3d_backward",
    ),
    _Refusal(
        "the gradient of linear, bicubic or antialiased interpolation",
        "use mode='nearest', or 'bilinear' without antialias",
        "upsample_linear1d_backward upsample_bicubic2d_backward "
        "_upsample_bilinear2d_aa_backward _upsample_bicubic2d_aa_backward",
    ),
    _Refusal(
        "the gradient of 1-D or 3-D reflection padding",
        "pad with zeros, or with mode='replicate'",
        "reflection_pad1d_backward reflection_pad3d_backward",
    ),
    _Refusal(
        "the gradient of grid_sample, which `augment` calls too",
        "detach its input and its grid",
        "grid_sampler_2d_backward grid_sampler_3d_backward",
    ),
    _Refusal("the gradient of ctc_loss", "compute that loss on the CPU", "_ctc_loss_backward"),
    _Refusal(
        "the gradient of embedding_bag with mode='max'",
        "use embedding, then amax",
        "_embedding_bag_backward _embedding_bag_dense_backward",
        lambda given: given["mode"] == 2,
    ),
    _Refusal("max_unpool", "use scatter, or nearest interpolation", "max_unpool2d max_unpool3d"),
    _Refusal(
        "cross_entropy or nll_loss over spatial dimensions",
        "pass reduction='none', then take the mean",
        "nll_loss2d_forward",
        lambda given: given["reduction"] != 0,
    ),
    _Refusal("put_, which the gradient of take calls too", "index the flattened tensor", "put put_"),
    _Refusal(
        "histc of floats",
        "use bucketize, then index_add_",
        "histc",
        lambda given: given["self"].is_floating_point(),
    ),
    _Refusal("bincount with weights", "use index_add_", "bincount", lambda given: given.get("weights") is not None),
    _Refusal(
        "median along a dimension",
        "sort, and take the middle",
        "median nanmedian",
        lambda given: "dim" in given,
    ),
    _Refusal(
        "scatter_reduce with a product",
        "sum logarithms with scatter_add",
        "scatter_reduce scatter_reduce_ scatter scatter_",
        lambda given: "src" in given and given.get("reduce") in ("prod", "multiply"),
    ),
    _Refusal("index_reduce", "use scatter_reduce with 'mean', 'amax' or 'amin'", "index_reduce index_reduce_"),
)
_BY_OPERATOR = {operator: refusal for refusal in _REFUSALS for operator in refusal.operators.split()}


class Findings(TorchDispatchMode):
    """The refused operations met so far, each with the place where it was first met."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._place = ""
        self._found: dict[_Refusal, str] = {}

    @contextmanager
    def within(self, place: str) -> Iterator[None]:
        self._place = place
        with self:
            yield

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if refusal := _BY_OPERATOR.get(func.overloadpacket.__name__):
            names = (argument.name for argument in func._schema.arguments)
            if refusal.applies(dict(zip(names, args, strict=False)) | kwargs):
                self._found.setdefault(refusal, self._place)
        return func(*args, **kwargs)

    def verdict(self) -> CheckResult:
        found = [f"in {place}, {refusal.what} ({refusal.remedy})" for refusal, place in self._found.items()]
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
        network = build_network(
            probe.registry.networks[name], spec.setup.settings, _IMAGE_SIZE, spec.setup.data.classes
        )
        images = torch.rand(4, 3, _IMAGE_SIZE, _IMAGE_SIZE)
        with findings.within("training"):
            network(images).sum().backward()
        with findings.within("evaluation"), network.evaluating(), torch.no_grad():
            network(images)
    return findings.verdict()
