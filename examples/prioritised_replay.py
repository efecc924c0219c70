"""Loss-prioritised replay for any host: bench run --table demo --plugin prioritised_replay.py --with prioritised"""

from torch.nn import functional as F

from oclbench import AddOn, Need


class Prioritised(AddOn):
    name = "prioritised"
    title = "prioritised replay"
    needs = frozenset({Need.READ_BACK})  # the losses come back from the device
    reads_buffer = True

    def setup(self):
        self.losses = self.buffer.new_values(initial=5.0)  # high, so that a new sample is soon replayed

    def choose(self, candidates, count):
        priorities = self.losses[candidates] + 0.1
        return self.random.choice(candidates, count, replace=False, p=priorities / priorities.sum())

    def loss(self, update):
        losses = F.cross_entropy(update.logits.detach(), update.labels, reduction="none")
        replayed = update.is_replayed
        self.losses[update.slots[replayed].cpu().numpy()] = losses[replayed].cpu().numpy()
