"""ER-MKD."""

from torch import Tensor

from oclbench import Batch, Method, Network
from oclbench_methods.parts.distillation import DistillationOptions, Teacher


class ERMKD(Method):
    """Experience replay with momentum knowledge distillation (Michel et al., ICML 2024).

    The teacher is a moving average of the network. On the stream and replay batches together, the loss is
    cross-entropy plus λτ²·KL from the teacher's prediction on the augmented view, averaged over the student's
    augmented and raw views. It predicts with the mean of the student's and the teacher's weights.
    """

    name = "er-mkd"
    title = "ER-MKD"
    paper = "Michel et al., ICML 2024"
    options: DistillationOptions

    def setup(self) -> None:
        self.teacher = Teacher(self.network, self.options)

    def step(self, batch: Batch) -> Tensor:
        joined = self.buffer.draw(self.settings.replay_batch) + batch
        loss = self.teacher.losses(joined, self.augment(joined.images)).mean()
        self.descend(loss)
        self.teacher.update()
        self.buffer.add(batch)
        return loss

    def predictor(self) -> Network:
        return self.teacher.averaged()
