"""The CCL-DC add-on."""

from typing import Any, Literal, cast

import torch
from torch import Tensor
from torch.nn import functional as F

from oclbench import AddOn, Batch, Method, Options, Predictor, Settings, SetupError, Update, option
from oclbench_methods import masked_logits
from oclbench_methods.er_ace import ERACE
from oclbench_methods.mer import MER
from oclbench_methods.parts.rand_augment import STRONGEST, RandAugment

_TEMPERATURES = {"base": 4.0, "der++": 3.0}
_PASS_ORDER = (3, 0, 1, 2)  # the authors', which BatchNorm's running statistics remember
_TEACHING_VIEWS = [1, 2, 3, 3]  # for each view of the chain
_UNEVEN = "updates several times in a step, so its peers cannot keep level. Name only the other methods."


class CCLDCOptions(Options):
    """CCL-DC's options."""

    ce_weight: float = option(0.5, "the weight of cross-entropy on each view of the chain", ge=0, tune=(0.1, 1))
    kd_weight: float = option(1.0, "λ, the weight of distillation from the peer", ge=0, tune=(0.25, 8))
    host_weight: float = option(1.0, "the weight of the host's own loss; the authors halve ER's", ge=0)
    operations: int = option(3, "RandAugment's operations in each of the chain's last two links", ge=0, le=14)
    magnitude: int = option(15, "their strength, out of 30", ge=0, le=STRONGEST, tune=(5, 25))
    shared_operations: bool = option(False, "one draw of operations for the whole batch, as in the authors' code")
    own_draw: bool = option(False, "make the chain of a new replay batch, not of the host's last", neutral=True)
    variant: Literal["base", "der++"] = option(
        "base",
        "`der++` distils at a temperature of 3, not 4, and DER stores the peers' mean logits",
        neutral=True,
    )


class CCLDC(AddOn):
    """Collaborative continual learning with a distillation chain (Wang et al., CVPR 2024).

    Two copies of the host learn side by side, and their predictions are averaged. On a chain of four ever harder
    views of a batch, each copy adds cross-entropy, and λτ²·KL from the other's prediction on the next harder view.
    The hardest view is distilled from the other's hardest.
    """

    name = "ccl-dc"
    title = "CCL-DC"
    paper = "Wang et al., CVPR 2024"
    moves_statistics = True
    options: CCLDCOptions

    @classmethod
    def defaults_for(cls, protocol: str, dataset: str, buffer: int) -> dict[str, Any]:
        by_dataset = {"tinyimagenet": {"operations": 1, "magnitude": 11}, "imagenet100": {"magnitude": 11}}
        return by_dataset.get(dataset, {})  # CCL-DC: config/CVPR24

    @classmethod
    def objection(cls, host: type[Method], settings: Settings, buffer: int) -> str | None:
        return f"{host.title} {_UNEVEN}" if host.step is MER.step else None

    @classmethod
    def revision_on(cls, host: type[Method]) -> int:
        return cls.revision + (issubclass(host, ERACE) != (host.step is ERACE.step))

    def setup(self) -> None:
        options = self.options
        self.peer = self.new_peer()
        self.crop = self.new_augmentation("mild")
        self.rand_augment = RandAugment(self, options.operations, options.magnitude, shared=options.shared_operations)
        self.owed_to_host: Tensor | None = None
        if options.variant == "der++" and hasattr(self.host, "logits_to_store"):
            self.peers_logits: list[Tensor] = []  # within a step
            self.peer.logits_to_store, self.host.logits_to_store = self._noted, self._mean_with_peer  # type: ignore[attr-defined]

    def _noted(self, logits: Tensor) -> Tensor:
        self.peers_logits.append(logits.detach())
        return logits

    def _mean_with_peer(self, logits: Tensor) -> Tensor:
        return (logits + self.peers_logits.pop()) / 2

    def loss(self, update: Update) -> Tensor | None:
        """The peer's loss, or the host's. Both are computed at the peer's update, before either has stepped."""
        if update.network is self.network:
            loss, self.owed_to_host = self.owed_to_host, None
        elif self.owed_to_host is None:
            self.owed_to_host, loss = self._losses(update)
        else:
            raise SetupError(f"{self.host.title} {_UNEVEN}")
        if loss is None or self.options.host_weight == 1:
            return loss
        if update.loss is None:
            raise SetupError(f"{self.host.title} makes its gradient by hand, so it needs ccl-dc.host_weight=1.")
        return loss + (self.options.host_weight - 1) * update.loss

    def predictor(self, host_predictor: Predictor) -> Predictor:
        peer_predictor = self.peer.predictor()
        return lambda images: (host_predictor(images) + peer_predictor(images)) / 2

    def _losses(self, update: Update) -> tuple[Tensor, Tensor]:
        drawn = self.buffer.draw(self.settings.replay_batch) if self.options.own_draw else update.replay
        if type(self.host).step is not ERACE.step:
            return self._chain(drawn + update.batch)
        stream = self._chain(update.batch, cast(ERACE, self.host).unseen.index_fill(0, update.batch.labels, True))
        if not drawn:
            return stream
        replay = self._chain(drawn)
        return stream[0] + replay[0], stream[1] + replay[1]

    def _chain(self, batch: Batch, allowed: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The host's loss and the peer's. Cross-entropy spans the `allowed` classes."""
        views, temperature = [batch.images, self.crop(batch.images)], _TEMPERATURES[self.options.variant]
        for _ in range(2):
            views.append(self.rand_augment(views[-1]))

        def passes(learner: Method) -> list[Tensor]:
            logits = {at: learner.read_out(learner.network, learner.network.features(views[at])) for at in _PASS_ORDER}
            return [logits[at] for at in range(len(views))]

        def loss(own: list[Tensor], others: list[Tensor]) -> Tensor:
            logits, teaching = torch.cat(own), torch.cat([others[at] for at in _TEACHING_VIEWS]).detach()
            judged = logits if allowed is None else masked_logits(logits, allowed)
            plain = F.cross_entropy(judged, batch.labels.repeat(len(views)), reduction="sum")
            student, teacher = (F.log_softmax(each / temperature, dim=1) for each in (logits, teaching))
            distillation = temperature**2 * F.kl_div(student, teacher, reduction="sum", log_target=True)
            return (self.options.ce_weight * plain + self.options.kd_weight * distillation) / len(batch)

        of_host, of_peer = passes(self.host), passes(self.peer)
        return loss(of_host, of_peer), loss(of_peer, of_host)
