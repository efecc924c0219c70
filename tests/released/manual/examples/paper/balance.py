"""An add-on: a second cross-entropy, in which the classes that have been frequent lately must win by a margin."""

import torch
from torch.nn import functional as F

from oclbench import AddOn, Options, option


class BalanceOptions(Options):
    weight: float = option(1.0, "the weight of the adjusted loss", ge=0, tune=(0.25, 4))
    margin: float = option(1.0, "scales the log-frequencies that are added to the logits", ge=0)


class Balance(AddOn):
    name = "balance"
    title = "Balance"
    options: BalanceOptions

    def setup(self):
        self.frequency = torch.zeros(self.classes, device=self.device)

    def loss(self, update):
        self.frequency.lerp_(F.one_hot(update.labels, self.classes).float().mean(0), 0.1)
        adjusted = update.logits + self.options.margin * (self.frequency + 1e-3).log()
        return self.options.weight * F.cross_entropy(adjusted, update.labels)
