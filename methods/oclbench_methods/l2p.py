"""L2P."""

from typing import Any, Self

import torch
from pydantic import model_validator
from torch import Tensor

from oclbench import Batch, Options, option
from oclbench_methods.parts.prompts import Prompting, Prompts, uniform_tokens


class L2POptions(Options):
    """L2P's options."""

    pool_size: int = option(10, "prompts in the pool", ge=1, le=1000)
    selected: int = option(5, "prompts that each image takes", ge=1, le=1000)
    prompt_length: int = option(5, "tokens in a prompt", ge=1, le=1000)
    key_weight: float = option(0.5, "λ, the weight of the chosen keys' distance", ge=0)

    @model_validator(mode="after")
    def _require_enough_prompts(self) -> Self:
        if self.selected > self.pool_size:
            raise ValueError(f"selected={self.selected} is more than the pool holds; lower it, or raise pool_size")
        return self


class _Pool(Prompts):
    def __init__(self, vit: Any, options: L2POptions) -> None:
        super().__init__(torch.empty(options.pool_size, vit.embed_dim).uniform_(-1, 1))
        self.tokens = uniform_tokens(vit, options.pool_size, options.prompt_length)
        self._selected = options.selected

    def choose(self, distances: Tensor) -> Tensor:
        return distances.topk(self._selected, largest=False).indices

    def prompted(self, tokens: Tensor, chosen: Tensor) -> Tensor:
        prompts = self.tokens[chosen].flatten(1, 2)
        outputs = self.blocks(torch.cat([tokens[:, :1], prompts, tokens[:, 1:]], 1))
        features: Tensor = self.norm(outputs[:, 1 : 1 + prompts.shape[1]]).mean(1)
        return features


class L2P(Prompting):
    """Learning to prompt (Wang et al., CVPR 2022), in the form that Si-Blurry's code has.

    An image's query is the frozen ViT's class token. The prompts with the nearest keys join its tokens, and the head
    reads their mean output. The loss is cross-entropy plus λ times those keys' mean cosine distance.
    """

    name = "l2p"
    title = "L2P"
    paper = "Wang et al., CVPR 2022"
    options: L2POptions

    def new_prompts(self, vit: Any) -> Prompts:
        return _Pool(vit, self.options)

    def loss(self, batch: Batch) -> Tensor:
        return self.cross_entropy(batch) + self.options.key_weight * self.prompts.key_loss()
