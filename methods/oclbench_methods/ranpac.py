"""RanPAC."""

from typing import Any

import torch
from torch import Tensor, nn

from oclbench import Batch, Options, Predictor, Settings, option
from oclbench_methods.parts.class_statistics import ClassMeans, OnFixedFeatures
from oclbench_methods.parts.prompts import FIRST_BLOCKS, backbone_objection, vit_of

_ADAPTER_WIDTH, _DROPOUT = 64, 0.1


class RanPACOptions(Options):
    """RanPAC's options."""

    dimension: int = option(10_000, "M, the random features; their Gram matrix takes 4·M² bytes", ge=1, le=100_000)
    ridge: float = option(1e5, "λ, added to the Gram matrix's diagonal", gt=0, tune=(100, 1e7))
    adapter_steps: int = option(0, "the first steps, which train adapters in a ViT; 0 for no adapters", ge=0)


class _Adapter(nn.Module):
    """A bottleneck beside a block's MLP. It adds nothing at first."""

    def __init__(self, block: Any, width: int) -> None:
        super().__init__()
        down, up = nn.Linear(width, _ADAPTER_WIDTH), nn.Linear(_ADAPTER_WIDTH, width)
        for weights in (down.bias, up.weight, up.bias):
            nn.init.zeros_(weights)
        self.layers = nn.Sequential(down, nn.ReLU(), nn.Dropout(_DROPOUT), up)
        self.scale = nn.Parameter(torch.ones(()))
        self._waiting: list[Tensor] = []
        block.norm2.register_forward_pre_hook(self._take)
        block.register_forward_hook(self._add)

    def _take(self, _norm: nn.Module, inputs: tuple[Tensor]) -> None:
        self._waiting.append(inputs[0])

    def _add(self, _block: nn.Module, _inputs: object, tokens: Tensor) -> Tensor:
        added: Tensor = self.layers(self._waiting.pop())
        return tokens + self.scale * added


class RanPAC(OnFixedFeatures):
    """Ridge regression on a random projection of pretrained features (McDonnell et al., NeurIPS 2023).

    It sums the Gram matrix of ReLU(Wᵀh) and each class's total, and solves for the scores when it is evaluated. For
    its first `adapter_steps` it also trains adapters by cross-entropy, and predicts with the head.
    """

    name = "ranpac"
    title = "RanPAC"
    paper = "McDonnell et al., NeurIPS 2023"
    needs_backbone = True
    cheaper = {"dimension": 2000}
    options: RanPACOptions

    @classmethod
    def objection(cls, settings: Settings, buffer: int) -> str | None:
        return backbone_objection(settings)

    def setup(self) -> None:
        width, dimension = self.network.head.in_features, self.options.dimension
        self.projection = torch.randn(width, dimension).to(self.device)
        self.gram = torch.zeros(dimension, dimension, device=self.device)
        self.statistics = ClassMeans(self.classes, dimension, self.device)
        self.steps_to_adapt = self.options.adapter_steps
        if self.steps_to_adapt:  # a model that is never asked for keeps its stored features
            blocks = vit_of(self.network).blocks[:FIRST_BLOCKS]
            self.adapters = self.trained(nn.ModuleList(_Adapter(block, width) for block in blocks))

    def step(self, batch: Batch) -> Tensor:
        loss = None
        if self.steps_to_adapt:
            self.descend(loss := self.cross_entropy(batch))
            self.steps_to_adapt -= 1
        projected = self._projected(self.augment(batch.images))
        self.gram.addmm_(projected.T, projected)
        deviations, _ = self.statistics.add(projected, batch.labels)
        return deviations.square().mean().float() if loss is None else loss

    def _projected(self, images: Tensor) -> Tensor:
        return (self.features(images) @ self.projection).relu()

    def predictor(self) -> Predictor:
        if self.steps_to_adapt:
            return self.network
        system = self.gram.clone()
        system.diagonal().add_(self.options.ridge)
        weights = torch.linalg.solve_ex(system, self.statistics.sums.T.to(system)).result
        return lambda images: self.statistics.among_seen(self._projected(images) @ weights)
