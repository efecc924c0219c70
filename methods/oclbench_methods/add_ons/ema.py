"""EMA: tests an exponential moving average of the weights. Training is the host's own."""

from copy import deepcopy
from typing import Any

import torch

from oclbench import AddOn, Batch, Network, Options, option
from oclbench_methods import move_towards

_WARM_UP = 9  # early on, the average spans about a ninth of the steps so far


class EMAOptions(Options):
    rate: float = option(0.01, "the network's share in each update of the average", gt=0, le=1, tune=(0.003, 0.3))
    warm_up: bool = option(
        False, "on in every run unless set to false: the share at step t is at least 9/(9 + t)", neutral=True
    )


class EMA(AddOn):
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
