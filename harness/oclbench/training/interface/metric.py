"""The base class of metrics that are taken from the model during a run, and what they are given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from oclbench.networks import Network
from oclbench.training.interface.augmentation import Augmentation
from oclbench.training.interface.batch import Batch
from oclbench.training.interface.method import Predictor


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
    _train: Callable[[], Iterator[Batch]]
    _test: Callable[[], Iterator[Batch]]

    def train_batches(self) -> Iterator[Batch]:
        """The images that the stream has brought so far."""
        return self._train()

    def test_batches(self) -> Iterator[Batch]:
        """The test images of the tasks so far, or the validation images if the run has those."""
        return self._test()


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
