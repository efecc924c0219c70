"""DualPrompt."""

from typing import Any

import torch
from torch import Tensor, nn

from oclbench import Batch, Options, option
from oclbench_methods.parts.prompts import FIRST_BLOCKS, Prompting, Prompts, uniform_tokens

_SHARED_BLOCKS = 2


class DualPromptOptions(Options):
    """DualPrompt's options."""

    experts: int = option(10, "expert prompts, each with a key", ge=1, le=1000)
    shared_length: int = option(5, "tokens that all images share, in each of blocks 1 and 2", ge=1, le=1000)
    expert_length: int = option(20, "an expert's tokens in each of blocks 3 to 5", ge=1, le=1000)
    key_weight: float = option(1.0, "λ, the weight of the keys' loss", ge=0)

    def shapes(self) -> list[tuple[int, ...]]:
        """Of the shared tokens and of the experts', without their width."""
        return [(_SHARED_BLOCKS, self.shared_length), (self.experts, FIRST_BLOCKS - _SHARED_BLOCKS, self.expert_length)]


class Experts(Prompts):
    """Shared tokens for the first blocks, and one expert's for the next. Each block's are dropped after it."""

    def __init__(self, keys: Tensor, shared: Tensor, experts: Tensor) -> None:
        super().__init__(keys)
        self.shared, self.experts = nn.Parameter(shared), nn.Parameter(experts)

    def prompted(self, tokens: Tensor, chosen: Tensor) -> Tensor:
        prompts = [*self.shared.expand(len(tokens), -1, -1, -1).unbind(1), *self.experts[chosen[:, 0]].unbind(1)]
        for block, own in zip(self.blocks, prompts, strict=False):
            tokens = block(torch.cat([tokens, own], 1))[:, : tokens.shape[1]]
        features: Tensor = self.norm(self.blocks[FIRST_BLOCKS:](tokens)[:, 0])
        return features


class DualPrompt(Prompting):
    """DualPrompt (Wang et al., ECCV 2022), in the form without task boundaries that Si-Blurry's code has.

    Blocks 1 and 2 get shared prompts. Blocks 3 to 5 get those of the expert whose key is nearest to the frozen ViT's
    class token. The loss is cross-entropy plus λ times that key's cosine distance.
    """

    name = "dualprompt"
    title = "DualPrompt"
    paper = "Wang et al., ECCV 2022"
    options: DualPromptOptions

    def new_prompts(self, vit: Any) -> Prompts:
        keys = torch.empty(self.options.experts, vit.embed_dim).uniform_(-1, 1)
        return Experts(keys, *(uniform_tokens(vit, *shape) for shape in self.options.shapes()))

    def loss(self, batch: Batch) -> Tensor:
        return self.cross_entropy(batch) + self.options.key_weight * self.prompts.key_loss()
