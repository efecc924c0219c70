"""GPM."""

import torch
from torch import Tensor, nn

from oclbench import Batch, Method, Need, Options, option
from oclbench_methods.parts.layer_inputs import Layer, input_moments, is_trained


class GPMOptions(Options):
    """GPM's options."""

    energy: float = option(
        0.97, "ε, the share of the first task's input energy that is protected", gt=0, le=1, tune=(0.8, 0.99)
    )
    energy_step: float = option(0.003, "what each later task adds to ε", ge=0, le=1)
    samples: int = option(125, "samples of each task from which its inputs are taken", ge=1)


class GPM(Method):
    """Gradient projection memory (Saha et al., ICLR 2021).

    The loss is cross-entropy on the stream batch. From the gradient of each layer of the body, it projects out the
    span of that layer's main inputs in past tasks.
    """

    name = "gpm"
    title = "GPM"
    paper = "Saha et al., ICLR 2021"
    needs = frozenset({Need.TASKS, Need.SECOND_PASS, Need.OWN_STORE})
    replays = False
    options: GPMOptions

    def setup(self) -> None:
        modules = self.network.body.named_modules()
        self.layers: dict[str, Layer] = {
            name: each for name, each in modules if isinstance(each, nn.Conv2d | nn.Linear) and is_trained(each)
        }
        # UUᵀ in place of the basis U: its shape never changes.
        sizes = {name: layer.weight[0].numel() for name, layer in self.layers.items()}
        self.projectors = {name: torch.zeros(size, size, device=self.device) for name, size in sizes.items()}

    def step(self, batch: Batch) -> Tensor:
        loss = self.cross_entropy(batch)
        self.optimiser.zero_grad()
        self.with_add_ons(loss).backward()
        if self.task > 0:
            self._project()
        self.optimiser.step()
        return loss

    def _project(self) -> None:
        for name, layer in self.layers.items():
            if (gradient := layer.weight.grad) is not None:
                gradient -= (gradient.flatten(1) @ self.projectors[name]).view(gradient.shape)
        for parameter in self.network.body.parameters():
            if parameter.dim() == 1:  # BatchNorm's parameters and biases have no inputs to avoid, so they freeze
                parameter.grad = None

    def end_task(self) -> None:
        if self.task + 1 == self.settings.tasks:
            return
        energy = min(self.options.energy + self.options.energy_step * self.task, 1 - 1e-6)
        batches = self.revisit(batch_size=32, most=self.options.samples)
        for name, moments in input_moments(self.network, batches, self.layers, ones=False).items():
            self.projectors[name] += _new_projector(moments.total.double(), self.projectors[name].double(), energy)


def _new_projector(moments: Tensor, projector: Tensor, energy: float) -> Tensor:
    """The projector onto the fewest leading directions outside `projector` that bring the total to `energy`."""
    outside = torch.eye(len(projector), device=projector.device) - projector
    # A diverged network has no directions; its run is ended by the evaluation that follows.
    values, vectors = torch.linalg.eigh((outside @ moments @ outside).nan_to_num(0, 0, 0))
    left_before_taking = values.cumsum(0)  # ascending, so the leading directions are last
    taken: Tensor = vectors * (left_before_taking > (1 - energy) * moments.diagonal().sum())
    return taken @ taken.T
