"""The class-incremental stream: which classes form each task, and the order of their samples."""

import numpy as np
from numpy.typing import NDArray

from oclbench.base.specs import RunSpec
from oclbench.data.canonical import Labels
from oclbench.training.randomness import generator

Rows = NDArray[np.int64]


class Stream:
    """Depends on the seed and the data, never on the method, so comparisons between methods are paired."""

    def __init__(self, spec: RunSpec, labels: Labels) -> None:
        setup, settings = spec.setup, spec.setup.settings
        order = np.array(setup.numbering or range(setup.data.classes))
        if settings.class_order == "shuffled":
            np.random.RandomState(spec.seed).shuffle(order)  # the legacy generator gives the authors' orders
        self.class_order = order.reshape(settings.tasks, -1)
        self.task_of_class = np.argsort(order) // self.class_order.shape[1]

        shuffle = generator(spec.seed, "stream")
        sample_tasks = self.task_of_class[labels]
        self.phases = [
            _batches(
                shuffle.permutation(np.flatnonzero(sample_tasks == task)),
                settings.batch_size,
                settings.drop_last,
            )
            for task in range(settings.tasks)
        ]

    @property
    def steps(self) -> int:
        return sum(map(len, self.phases))


def _batches(rows: Rows, size: int, drop_last: bool) -> list[Rows]:
    end = len(rows) - len(rows) % size if drop_last else len(rows)
    return [rows[start : start + size] for start in range(0, end, size)]
