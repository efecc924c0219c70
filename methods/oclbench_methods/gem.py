"""GEM."""

from torch import Tensor

from oclbench import Batch, Method, Need, Options, Settings, option
from oclbench_methods.parts.gradients import FlatGradients
from oclbench_methods.parts.losses import cross_entropy_among
from oclbench_methods.parts.weights import gem_weights


class GEMOptions(Options):
    """GEM's options."""

    margin: float = option(0.5, "the least weight of each past task when there is a conflict", ge=0, tune=(0, 1))
    per_task: int = option(32, "samples kept for each task; never more than the buffer size over the tasks", ge=1)


class GEM(Method):
    """Gradient episodic memory (Lopez-Paz and Ranzato, NeurIPS 2017).

    It takes the gradient of the stream batch's cross-entropy over the classes seen, and changes it as little as
    possible so that it conflicts with no past task's gradient. Those come from a few stored samples of each task.
    """

    name = "gem"
    title = "GEM"
    paper = "Lopez-Paz and Ranzato, NeurIPS 2017"
    needs = frozenset({Need.TASKS, Need.OWN_STORE, Need.READ_BACK})
    options: GEMOptions

    @classmethod
    def objection(cls, settings: Settings, buffer: int) -> str | None:
        if buffer < settings.tasks:
            return f"it keeps samples of every task, so it needs a buffer of at least {settings.tasks}."
        return None

    def setup(self) -> None:
        self.gradients = FlatGradients(self)
        self.memories: dict[int, Batch] = {}

    def step(self, batch: Batch) -> Tensor:
        past = [memory for task, memory in self.memories.items() if task < self.task]
        rows = self.gradients.zeros(len(past) + 1)
        for row, memory in enumerate(past):
            self.gradients.of(self.cross_entropy(memory), out=rows[row])
        loss = cross_entropy_among(self.logits(batch), batch.labels, self.task_classes[: self.task + 1].any(0))
        self.gradients.of(loss, out=rows[-1])
        self.gradients.descend(gem_weights(rows @ rows.T, self.options.margin) @ rows if past else rows[0])
        self._remember(batch)
        return loss

    def _remember(self, batch: Batch) -> None:
        """Stores the task's first samples. A task is shuffled, so they are as good as any."""
        share = min(self.options.per_task, self.buffer.capacity // self.settings.tasks)
        memory = self.memories.get(self.task, batch[:0])
        if len(memory) < share:
            self.memories[self.task] = memory + batch[: share - len(memory)]
