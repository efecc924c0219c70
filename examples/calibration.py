"""A metric of one's own: bench run --table demo --plugin calibration.py --set measure=overconfidence"""

import torch

from oclbench import Metric


class Overconfidence(Metric):
    """The mean probability of the predicted class minus the accuracy, in points."""

    name = "overconfidence"
    title = "Overconfidence"
    higher_is_better = False

    def measure(self, model):
        gaps = []
        for batch in model.test_batches():
            confidence, predicted = model.predict(batch.images).softmax(1).max(1)
            gaps.append(confidence - (predicted == batch.labels).float())
        return 100 * torch.cat(gaps).mean()
