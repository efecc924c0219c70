"""The add-on that repeats a step."""

from torch import Tensor

from oclbench import AddOn, Batch, HostStep, Options, option


class RepeatOptions(Options):
    """How often the step is taken."""

    times: float = option(2.0, "the host's steps for each stream batch, on average", ge=1, le=1000)


class Repeat(AddOn):
    """More of the host's own steps: the control that `--equal-compute` uses.

    It adds no loss. It takes the host's step `times` times for each stream batch, with new replay batches and views.
    """

    name = "repeat"
    title = "more steps"
    options: RepeatOptions

    def setup(self) -> None:
        self.owed = 0.0

    def step(self, batch: Batch, host_step: HostStep) -> Tensor:
        steps, self.owed = divmod(self.owed + self.options.times, 1)
        for _ in range(int(steps) - 1):
            host_step(batch, store=False)
        return host_step(batch)
