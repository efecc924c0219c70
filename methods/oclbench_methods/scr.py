"""SCR."""

import torch
from torch import Tensor, nn

from oclbench import Batch, Method, Predictor, SetupError
from oclbench_methods.parts.class_means import nearest_class_mean
from oclbench_methods.parts.contrastive import ContrastiveOptions, supcon


class SCR(Method):
    """Supervised contrastive replay (Mai et al., CVPR workshops 2021).

    The loss is the supervised contrastive loss on the stream batch, a replay batch and an augmented view of both. It
    predicts the class whose stored samples have the nearest mean feature.
    """

    name = "scr"
    title = "SCR"
    paper = "Mai et al., CVPR workshops 2021"
    options: ContrastiveOptions

    def setup(self) -> None:
        if not any(parameter.requires_grad for parameter in self.network.body.parameters()):
            raise SetupError("SCR learns only features, and this network's are frozen. Use the method ncm.")
        features = self.network.head.in_features
        layers = nn.Linear(features, features), nn.ReLU(), nn.Linear(features, self.options.projection_size)
        self.projection = self.trained(nn.Sequential(*layers))

    def step(self, batch: Batch) -> Tensor:
        joined = self.buffer.draw(self.settings.replay_batch) + batch
        features = torch.cat([self.network.features(view) for view in (joined.images, self.augment(joined.images))])
        loss = supcon(self.projection(features), joined.labels.repeat(2), self.options.contrast_temperature)
        self.descend(loss)
        self.buffer.add(batch)
        return loss

    def predictor(self) -> Predictor:
        return nearest_class_mean(self.network.features, self.buffer, self.classes)
