"""The EMA add-on."""

from copy import deepcopy
from typing import Any

import torch

from oclbench import AddOn, Batch, Network, Options, option
from oclbench_methods import move_towards

_WARM_UP = 9  # early on, the average spans about a ninth of the steps so far


class EMAOptions(Options):
    """EMA's options."""

    rate: float = option(0.01, "the network's share in each update of the average", gt=0, le=1, tune=(0.003, 0.3))
    warm_up: bool = option(
        False, "on in every run unless set to false: the share at step t is at least 9/(9 + t)", neutral=True
    )


class EMA(AddOn):
    """Tests a moving average of the weights and BatchNorm's statistics (Soutif-Cormerais et al., CoLLAs 2023).

    It adds no loss. At step t the network's share in the average is the larger of `rate` and 9/(9 + t), so even a
    short stream forgets the random start. At the default rate, that warm-up lasts about 900 steps.
    """

    name = "ema"
    title = "EMA"
    paper = "Soutif-Cormerais et al., CoLLAs 2023"
    options: EMAOptions

    @classmethod
    def defaults_for(cls, protocol: str, dataset: str, buffer: int) -> dict[str, Any]:
        return {"warm_up": True}  # without it, the average of a short stream is mostly the random start

    def setup(self) -> None:
        self.average = deepcopy(self.network).requires_grad_(False)
        if self.options.warm_up:
            self.steps = torch.zeros((), device=self.device)  # where a CUDA graph can count them

    def after_step(self, batch: Batch) -> None:
        rate = self.options.rate
        share = (_WARM_UP / (_WARM_UP + self.steps.add_(1))).clamp(min=rate) if self.options.warm_up else rate
        move_towards(self.average, self.network, share, statistics=True)

    def tested_network(self) -> Network:
        return self.average
