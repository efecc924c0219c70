"""OGD."""

from torch import Tensor

from oclbench import Batch, Method, Need, Options, option
from oclbench_methods.parts.gradients import FlatGradients


class OGDOptions(Options):
    """OGD's options."""

    directions: int = option(200, "directions kept in all, each as large as the network, shared by past tasks", ge=1)


class OGD(Method):
    """Orthogonal gradient descent (Farajtabar et al., AISTATS 2020).

    It stores the gradients of past samples' true-class logits, and projects their span out of the gradient of the
    stream batch's cross-entropy.
    """

    name = "ogd"
    title = "OGD"
    paper = "Farajtabar et al., AISTATS 2020"
    needs = frozenset({Need.TASKS, Need.SECOND_PASS, Need.OWN_STORE})
    replays = False
    options: OGDOptions

    def setup(self) -> None:
        self.gradients = FlatGradients(self)
        self.basis = self.gradients.zeros(self.options.directions)
        self.filled = 0

    def step(self, batch: Batch) -> Tensor:
        loss = self.cross_entropy(batch)
        self.gradients.descend(self._projected(self.gradients.of(loss)))
        return loss

    def end_task(self) -> None:
        if self.task + 1 == self.settings.tasks:
            return
        share = self.options.directions * (self.task + 1) // (self.settings.tasks - 1) - self.filled
        with self.network.evaluating():
            for sample in self.revisit(batch_size=1, most=share):
                gradient = self.gradients.of(self.network(sample.images).gather(1, sample.labels[:, None]).sum())
                new = self._projected(self._projected(gradient))  # once is not orthogonal enough in fp32
                is_new = new.norm() > 1e-4 * gradient.norm()
                self.basis[self.filled] = new * is_new / new.norm().clamp_min(1e-30)
                self.filled += 1

    def _projected(self, gradient: Tensor) -> Tensor:
        basis = self.basis[: self.filled]
        return gradient - (basis @ gradient) @ basis
