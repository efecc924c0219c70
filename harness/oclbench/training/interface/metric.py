"""The base class of metrics that are taken from the model during a run, and what they are given."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from oclbench.networks import Network
from oclbench.training.feed import Feed
from oclbench.training.interface.augmentation import Augmentation
from oclbench.training.interface.batch import Batch
from oclbench.training.interface.method import Predictor
from oclbench.training.stream import Rows


@dataclass(frozen=True)
class TestedModel:
    """The model as it is tested after a task: in evaluation mode, with no gradients. Do not change it.

    Attributes:
        network: The method's network, or the average that an add-on tests in its place.
        predict: The method's function from images to class scores.
        augment: The protocol's `Augmentation`, with draws of its own.
    """

    __test__ = False  # pytest would collect it by its name

    network: Network
    predict: Predictor
    augment: Augmentation
    _train: tuple[Feed, Rows]
    _test: tuple[Feed, Rows]
    _batch_size: int

    def train_batches(self) -> Iterator[Batch]:
        """The images that the stream has brought so far."""
        return self._batches(*self._train)

    def test_batches(self) -> Iterator[Batch]:
        """The test images of the tasks so far, or the validation images if the run has those."""
        return self._batches(*self._test)

    def _batches(self, feed: Feed, rows: Rows) -> Iterator[Batch]:
        return (feed.batch(rows[at : at + self._batch_size]) for at in range(0, len(rows), self._batch_size))


class Metric(ABC):
    """Base class of a number that is computed from the model, stored in the record, and shown in tables.

    Attributes:
        name: Its id in a table's `metrics`, and in the setting `measure`.
        title: Its heading. By default, its name.
        higher_is_better: Which end is bold.
        after_every_task: Set it to keep a value for each task, and not only for the last. Tables show the last.
    """

    name: ClassVar[str]
    title: ClassVar[str] = ""
    higher_is_better: ClassVar[bool] = True
    after_every_task: ClassVar[bool] = False
    input_files: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def measure(self, model: TestedModel) -> float:
        """The metric's value. It is computed off the clock, and its random draws do not affect training."""
