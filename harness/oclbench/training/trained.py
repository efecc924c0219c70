"""A finished run's model: keeping it, and using it again."""

from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from oclbench.data.store import Dataset
from oclbench.records.kept import Features, load_features, model_path, save_features
from oclbench.records.record import Record
from oclbench.support.files import replacing
from oclbench.training.evaluation import batch_size_for, mixed, predicting
from oclbench.training.feed import Feed
from oclbench.training.interface.batch import Batch
from oclbench.training.learner import Learner
from oclbench.training.state.snapshots import SnapshotError

MODEL_FORMAT = 2
_KEPT_FEATURES = 2000  # test images; t-SNE of more is slow, and shows no more
_COMPARED_IMAGES = 8
_ROUNDING = {"fp32": 0.01, "bf16": 0.05}  # of features, from one device to another


def keep_model(learner: Learner, test: Feed, results: Path, record: Record) -> None:
    spec, rows = learner.context.spec, mixed(np.arange(len(test.labels)))[:_KEPT_FEATURES]
    with predicting(learner.method):
        batches = test.batches(rows, batch_size_for(spec.setup.data.size))
        features = torch.cat([learner.method.network.features(batch.images) for batch in batches])
    save_features(Features(features.cpu().half().nan_to_num().numpy(), test.labels[rows]), results, record)
    classes = [tuple(plugin.pickled) for plugin in spec.setup.plugins if plugin.pickled]
    with replacing(model_path(results, spec.id)) as file:
        torch.save({"format": MODEL_FORMAT, "classes": classes, "learner": learner.snapshot()}, file)


def require_same_features(model: "TrainedModel", results: Path, record: Record) -> None:
    """Refuses a model of format 1 whose frozen backbone, which that format left out, gives other features."""
    if model.method.settings.frozen and (kept := load_features(results, record)):
        test = model._feeds["test"]
        found = model.features(test.batch(mixed(np.arange(len(test.labels)))[:_COMPARED_IMAGES]).images).cpu()
        expected = torch.from_numpy(kept.values[:_COMPARED_IMAGES]).float()
        if torch.dist(found, expected) > _ROUNDING[model.method.settings.precision] * expected.norm():
            raise SnapshotError("it lacks what the method changed in its frozen backbone")


class TrainedModel:
    """A kept model. `method` is the method as its run ended; `network` is a copy of the one it was evaluated with."""

    def __init__(self, learner: Learner, data: Dataset) -> None:
        self.method, self.data = learner.method, data
        self.class_order: list[list[int]] = [list(map(int, classes)) for classes in learner.stream.class_order]
        self._feeds = {"train": learner.feed, "test": Feed(data.test, self.method.settings, self.method.device, None)}
        with predicting(self.method):
            self.network = deepcopy(self.method.network)

    def batches(self, split: str = "test", size: int = 256) -> Iterator[Batch]:
        """The `test` or `train` images as the network takes them, in the order of `data`."""
        return (feed := self._feeds[split]).batches(np.arange(len(feed.labels)), size)

    def predict(self, images: Tensor) -> Tensor:
        """The class scores of the method's own predictor."""
        with predicting(self.method) as predict:
            return predict(images)

    @torch.no_grad()
    def features(self, images: Tensor) -> Tensor:
        return self.network.features(images)
