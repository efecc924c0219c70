"""Prediction by the nearest class mean of the buffer's features."""

import torch
from torch import Tensor
from torch.nn import functional as F

from oclbench import Buffer, Predictor


def nearest_class_mean(features: Predictor, buffer: Buffer, classes: int) -> Predictor:
    """A predictor that scores each class by the cosine with the mean of its stored samples' unit features.

    A class with nothing stored is never chosen.
    """
    batches = [(F.normalize(features(batch.images)), batch.labels) for batch in buffer.batches()]
    units, labels = (torch.cat(each) for each in zip(*batches, strict=True))
    members = labels == torch.arange(classes, device=labels.device)[:, None]
    means, is_absent = F.normalize(members.to(units.dtype) @ units), ~members.any(1)

    def predict(images: Tensor) -> Tensor:
        return (F.normalize(features(images)) @ means.T).masked_fill(is_absent, -torch.inf)

    return predict
