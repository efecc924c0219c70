"""The RAR add-on."""

from torch import Tensor

from oclbench import AddOn, Batch, HostStep, Method, Need, Options, Settings, option
from oclbench_methods.parts.rand_augment import STRONGEST, RandAugment


class RAROptions(Options):
    """RAR's options."""

    repeats: int = option(10, "K, the host's steps for each stream batch", ge=1, le=1000, tune=(2, 20))
    operations: int = option(1, "RandAugment's operations on each image; the authors' code applies 3", ge=0, le=14)
    magnitude: int = option(14, "their strength, out of 30", ge=0, le=STRONGEST, tune=(5, 25))


class RAR(AddOn):
    """Repeated augmented rehearsal (Zhang et al., NeurIPS 2022).

    It adds no loss. It repeats the host's step on each stream batch, with a new replay batch and RandAugment.
    """

    name = "rar"
    title = "RAR"
    paper = "Zhang et al., NeurIPS 2022"
    reads_buffer = True
    options: RAROptions

    @classmethod
    def objection(cls, host: type[Method], settings: Settings, buffer: int) -> str | None:
        if Need.OWN_STORE in host.needs:
            return f"{host.title}'s own store would fill with augmented images. Name only the other methods."
        return None

    def setup(self) -> None:
        self.rand_augment = RandAugment(self, self.options.operations, self.options.magnitude)

    def step(self, batch: Batch, host_step: HostStep) -> Tensor:
        for _ in range(self.options.repeats - 1):
            host_step(batch, store=False)
        return host_step(batch)

    def alter(self, images: Tensor) -> Tensor:
        return self.rand_augment(images)
