"""What the prompt methods share: tokens that a frozen ViT chooses for each image, and the step that trains them."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from oclbench import Batch, Method, Network, Settings, SetupError

FIRST_BLOCKS = 5  # those that take prompts or adapters
_A_VIT = "as in network=timm:vit_base_patch16_224.orig_in21k"


def backbone_objection(settings: Settings) -> str | None:
    """The reason to refuse any network but a frozen, pretrained one."""
    if not settings.network.startswith("timm:"):
        return f"it needs a pretrained ViT, {_A_VIT}."
    return None if settings.frozen else "it leaves the pretrained weights as they are. Set frozen=true."


def vit_of(network: Network) -> Any:
    """The network's model, which must be timm's plain ViT, with features from its class token."""
    vit: Any = network.pretrained_model()
    # A subclass, such as the distilled DeiT, reads other tokens too.
    if type(vit).__name__ != "VisionTransformer" or vit.global_pool != "token" or len(vit.blocks) < FIRST_BLOCKS:
        raise SetupError(
            f"it needs a plain ViT of at least {FIRST_BLOCKS} blocks whose features are its class token's, {_A_VIT}."
        )
    return vit


def uniform_tokens(vit: Any, *shape: int) -> nn.Parameter:
    """Tokens from U(−1, 1), plus the class token's position embedding if it has one."""
    has_position = vit.pos_embed is not None and not vit.no_embed_class
    tokens = torch.empty(*shape, vit.embed_dim).uniform_(-1, 1).to(vit.cls_token.device)
    return nn.Parameter(tokens + vit.pos_embed[0, 0] if has_position else tokens)


def cosine_distances(rows: Tensor, columns: Tensor) -> Tensor:
    return 1 - F.cosine_similarity(rows[:, None], columns, dim=2)


class Prompts(nn.Module, ABC):
    """Base class of a pool of prompts with `keys`, which takes the place of a ViT's `blocks` and `norm`.

    Each pass of the network then has two parts. A pass without prompts gives each image's `query`, and `choose` picks
    its prompts by their keys' `distances`. The `prompted` pass gives its features.
    """

    def __init__(self, keys: Tensor) -> None:
        super().__init__()
        self.keys = nn.Parameter(keys)
        # Of the latest pass. The underscores keep them out of checkpoints.
        self._queries, self._chosen, self._is_querying = torch.empty(0), torch.empty(0), False

    @staticmethod
    def of(network: Network) -> Any:
        """The prompts of a network, which may be a teacher's copy."""
        return next(each for each in network.modules() if isinstance(each, Prompts))

    def install(self, network: Network) -> None:
        vit = vit_of(network)
        self.blocks, self.norm = vit.blocks, vit.norm
        vit.blocks, vit.norm = self, nn.Identity()
        network.body.register_forward_pre_hook(self._ask)

    def query(self, tokens: Tensor) -> Tensor:
        queries: Tensor = self.norm(self.blocks(tokens)[:, 0])
        return queries

    def choose(self, distances: Tensor) -> Tensor:
        """The numbers of each image's prompts, in a row."""
        return distances.argmin(1, keepdim=True)

    @abstractmethod
    def prompted(self, tokens: Tensor, chosen: Tensor) -> Tensor:
        """Each image's features."""

    @property
    def chosen(self) -> Tensor:
        """What `choose` gave in the latest pass."""
        return self._chosen

    def distances(self) -> Tensor:
        """From each query of the latest pass to each key."""
        return cosine_distances(self._queries, self.keys)

    def key_loss(self) -> Tensor:
        """The mean distance of the keys that the latest pass chose."""
        return self.distances().gather(1, self.chosen).mean()

    def forward(self, tokens: Tensor) -> Tensor:
        """One token for each image, which timm's model takes for the class token."""
        return (self.query(tokens) if self._is_querying else self.prompted(tokens, self._chosen))[:, None]

    @torch.no_grad()
    def _ask(self, body: nn.Module, inputs: tuple[Tensor]) -> None:
        """Makes the query a pass of the whole body, so that it counts among the run's images."""
        if self._is_querying:
            return
        self._is_querying = True
        try:
            self._queries = body(*inputs).to(self.keys.dtype)
        finally:
            self._is_querying = False
        self._chosen = self.choose(self.distances())


class Prompting(Method):
    """Base class of a method that trains `Prompts` and the head on a frozen ViT, with or without a buffer.

    Define `new_prompts(vit)`, and the `loss` of the stream batch and a replay batch together.
    """

    needs_backbone = True
    needs_buffer = False

    @classmethod
    def objection(cls, settings: Settings, buffer: int) -> str | None:
        return backbone_objection(settings)

    @abstractmethod
    def new_prompts(self, vit: Any) -> Prompts: ...

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor: ...

    def setup(self) -> None:
        self.prompts = self.trained(self.new_prompts(vit_of(self.network)))
        self.prompts.install(self.network)

    def step(self, batch: Batch) -> Tensor:
        loss = self.loss(self.buffer.draw(self.settings.replay_batch) + batch)
        self.descend(loss)
        self.buffer.add(batch)
        return loss
