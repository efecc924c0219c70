"""Checks that a method uses no more data, memory or knowledge than it declares."""

import numpy as np
import torch
from torch import Tensor

from oclbench.checking.probe import STEPS, TASKS, CheckResult, Probe, declared, failed, ok, undeclared
from oclbench.training.evaluation import predicting
from oclbench.training.interface.needs import Need
from oclbench.training.pair import has_uncalled_task_end
from oclbench.training.state.walk import held, kept_bytes
from oclbench.training.stream import Rows


def sees_samples_once(probe: Probe) -> CheckResult:
    """Watches every sample that leaves the dataset: it must be the stream's next, or in the buffer."""
    with probe.learner() as learner:
        buffer, extra = learner.method.buffer, 0
        streamed = [rows for batches in learner.stream.phases for rows in batches]
        upcoming = list(streamed)

        def count(rows: Rows) -> None:
            nonlocal extra
            if upcoming and rows is upcoming[0]:
                upcoming.pop(0)
            else:
                extra += int(np.isin(rows, buffer.rows, invert=True).sum())

        learner.feed.on_read = count
        learner.train()
    total = sum(map(len, streamed))
    if (offered := buffer.offered) > total:
        return failed(f"it offered {offered} samples to the buffer from a stream of {total}. Add each batch once")
    if Need.SECOND_PASS in probe.method.needs:
        return declared(Need.SECOND_PASS, f"{extra} of {total} samples seen again")
    return undeclared(Need.SECOND_PASS, f"it read {extra} samples outside the stream and the buffer") if extra else ok()


def keeps_to_its_buffer(probe: Probe) -> CheckResult:
    """Fails a method that holds images, or state that grows with the stream. Copies of the network are allowed."""
    with probe.learner() as learner:
        learner.train(until=2 * STEPS)
        halfway = kept_bytes(learner.method, 0)
        learner.train(until=TASKS * STEPS)
        growth = kept_bytes(learner.method, 0) - halfway
        shape = probe.dataset.train.images.shape[1:]
        kernels = {weight.shape for weight in learner.method.network.parameters()}  # a ViT's may be 3×16×16
        stores = [path for path, value in held(learner.method) if _holds_images(value, shape, kernels)]
        if Need.OWN_STORE in probe.method.needs:
            return declared(Need.OWN_STORE)
        if stores:
            return undeclared(Need.OWN_STORE, f"it holds images outside the buffer, in {stores[0]}")
        if growth > 0:
            return undeclared(Need.OWN_STORE, f"its state grew by {growth:,} bytes in the second half of the stream")
    return ok()


def _holds_images(value: object, shape: tuple[int, ...], kernels: set[torch.Size]) -> bool:
    return (
        isinstance(value, Tensor | np.ndarray)
        and value.shape not in kernels
        and sorted(value.shape[-3:]) == sorted(shape)
    )


def replay_is_bounded(probe: Probe) -> CheckResult:
    if Need.BUFFER_PASS in probe.method.needs:
        return declared(Need.BUFFER_PASS)
    small, large = (_images_with_full_buffer(probe, size) for size in (300, 1200))
    if large > 1.5 * small:
        return undeclared(Need.BUFFER_PASS, f"four times the buffer takes {large / small:.1f} times the images")
    return ok()


def _images_with_full_buffer(probe: Probe, size: int) -> int:
    """The images that pass forward during the second task, with a full buffer of `size`."""
    with probe.learner(buffer=size) as learner:
        learner.train(until=STEPS)
        seen = np.resize(np.concatenate(learner.stream.phases[0][:STEPS]), size)
        for start in range(0, size if len(learner.method.buffer) else 0, 100):
            learner.method.buffer.add(learner.feed.batch(seen[start : start + 100]))
        before = learner.meter.forward
        learner.train(until=2 * STEPS)
        return learner.meter.forward - before


def is_blind_to_tasks(probe: Probe) -> CheckResult:
    """Trains again with the task boundaries hidden even from the core, and expects the same bits."""
    if has_uncalled_task_end(probe.method):
        return undeclared(Need.TASKS, "it defines `end_task`, which is never called without task identities")
    for need in (Need.TASKS, Need.ALL_TASKS_AT_ONCE):
        if need in probe.method.needs:
            return declared(need)
    with probe.learner() as learner:
        learner.context.task_classes = torch.ones_like(learner.context.task_classes)
        learner.stream.phases = [[rows for batches in learner.stream.phases for rows in batches]]
        learner.train(until=learner.stream.steps)
        if probe.differs(probe.bits(learner)):
            return undeclared(Need.TASKS, "it ends differently when the same batches come as one long task")
    return ok()


def predicts_images_alone(probe: Probe) -> CheckResult:
    """Checks that an image's scores do not depend on other test images, which would hint at its class."""
    with probe.learner() as learner:
        learner.train(until=2 * STEPS + 5)
        test = probe.test_images(learner, every=3)
        with predicting(learner.method) as predict:
            together = predict(test.images)
        with predicting(learner.method) as predict:
            by_class = torch.cat([predict(test.images[test.labels == label]) for label in test.labels.unique()])
        rounding = 1e-3 * together[together.isfinite()].abs().max().item()
        if torch.allclose(together, by_class, rtol=0, atol=rounding, equal_nan=True):
            return ok()
        with predicting(learner.method) as predict:
            if not torch.allclose(together, predict(test.images), rtol=0, atol=rounding, equal_nan=True):
                return failed("a batch gets other scores a second time. `predictor` must change and draw nothing")
    return failed(
        "an image's scores depend on the other test images. Use no statistic of a test batch, "
        "and keep BatchNorm in evaluation mode"
    )
