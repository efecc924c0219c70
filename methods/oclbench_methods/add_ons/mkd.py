"""The MKD add-on."""

from typing import Literal

from torch import Tensor
from torch.nn import functional as F

from oclbench import AddOn, Batch, Method, Network, Settings, Update, option
from oclbench_methods import DistillationOptions, Teacher
from oclbench_methods.er import ER


class MKDOptions(DistillationOptions):
    """MKD's options."""

    weight: float = option(1.0, "scales its loss, and the teacher's share in the test; 0 leaves the host", ge=0, le=1)
    views: Literal["host", "full"] = option(
        "host", "the kind of its augmented view; ER's own serves if it is of that kind"
    )
    own_draw: bool = option(False, "distil on a new replay batch, not on the host's last", neutral=True)


def _learns_as_er(host: type[Method]) -> bool:
    """Whether its loss is ER's plain cross-entropy. A subclass of ER may have another."""
    return all(getattr(host, name) is getattr(ER, name) for name in ("step", "cross_entropy", "logits", "logits_of"))


class MKD(AddOn):
    """Momentum knowledge distillation (Michel et al., ICML 2024).

    It adds ER-MKD's λτ²·KL on the host's stream and replay batches, and tests the mean of student and teacher. Unless
    the host's loss is ER's own and its view serves, it also adds a plain cross-entropy on its view, so the fair
    control is `mkd.kd_weight=0`. `mkd.weight=0` turns all of it off.
    """

    name = "mkd"
    title = "MKD"
    paper = "Michel et al., ICML 2024"
    moves_statistics = True
    options: MKDOptions

    @classmethod
    def objection(cls, host: type[Method], settings: Settings, buffer: int) -> str | None:
        if issubclass(host.options_class(), DistillationOptions):
            return f"{host.title} distils from a momentum teacher already. Name only the other methods."
        return None

    @classmethod
    def revision_on(cls, host: type[Method]) -> int:
        return cls.revision + (issubclass(host, ER) != _learns_as_er(host))

    def setup(self) -> None:
        self.teacher = Teacher(self.network, self.options)
        if self.options.views == "full":
            self.augment = self.new_augmentation("full")

    def loss(self, update: Update) -> Tensor | None:
        if not self.options.weight:
            return None
        has_hosts_views = self.options.views in ("host", self.settings.augmentation) and not self.options.own_draw
        if _learns_as_er(type(self.host)) and has_hosts_views:  # its pass is the plain step that others are given
            images, view, logits, plain = update.images, update.views, update.logits, None
        else:
            drawn = self.buffer.draw(self.settings.replay_batch) if self.options.own_draw else update.replay
            joined = drawn + update.batch
            images, view = joined.images, self.augment(joined.images)
            plain = F.cross_entropy(logits := self.logits(view), joined.labels)
        loss = self.teacher.distillation(self.logits(view, self.teacher.network), logits, self.logits(images)).mean()
        return self.options.weight * (loss if plain is None else plain + loss)

    def after_step(self, batch: Batch) -> None:
        self.teacher.update()

    def tested_network(self) -> Network:
        return self.teacher.averaged(self.options.weight / 2)
