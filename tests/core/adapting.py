"""The ways in which a method can train something inside a frozen backbone."""

from functools import partial
from types import MethodType

import torch
from torch import nn

from oclbench import AddOn, Need
from oclbench_methods.er import ER
from oclbench_methods.er_mkd import ERMKD


def norms_of(method):
    return nn.ModuleList(each for each in method.network.pretrained_model().modules() if isinstance(each, nn.LayerNorm))


def layer_of(method):
    return method.network.pretrained_model().blocks[1].attn.qkv


def adapter_for(layer):
    return nn.Sequential(nn.Linear(layer.in_features, 2), nn.Linear(2, layer.out_features))


class Norms(ER):
    name = "norms"

    def setup(self):
        self.trained(norms_of(self).requires_grad_())


class Biases(ER):
    name = "biases"

    def setup(self):
        self.vit = self.network.pretrained_model()
        biases = [weight.requires_grad_() for name, weight in self.vit.named_parameters() if name.endswith("bias")]
        self.optimiser.add_param_group({"params": biases})


class Late(ER):
    """Trains the norms in the second task alone."""

    name = "late"
    needs = frozenset({Need.TASKS})

    def setup(self):
        self.norms = self.trained(norms_of(self))

    def end_task(self):
        self.norms.requires_grad_(self.task == 0)


class Scaled(ER):
    """Changes a frozen weight with no gradient, where torch does not count the write."""

    name = "scaled"
    needs = frozenset({Need.TASKS})

    def end_task(self):
        layer_of(self).weight.data *= 1.5


class Wrapper(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base, self.adapter = base, adapter_for(base)

    def forward(self, inputs):
        return self.base(inputs) + self.adapter(inputs)


class Replaced(ER):
    name = "replaced"

    def setup(self):
        self.wrapper = self.network.pretrained_model().blocks[1].attn.qkv = self.trained(Wrapper(layer_of(self)))


class Closure(ER):
    """No attribute holds its adapter."""

    name = "closure"

    def setup(self):
        adapter = self.trained(adapter_for(layer_of(self)))
        layer_of(self).register_forward_hook(lambda _, inputs, output: output + adapter(inputs[0]))


class Patched(ER):
    name = "patched"

    def setup(self):
        layer, self.adapters = layer_of(self), {"qkv": [self.trained(adapter_for(layer_of(self)))]}
        plain = layer.forward

        def forward(_, inputs, *, method=self):
            return plain(inputs) + method.adapters["qkv"][0](inputs)

        layer.forward = MethodType(forward, layer)


class LocalClass(ER):
    name = "local-class"

    def setup(self):
        adapter = self.trained(adapter_for(layer_of(self)))

        class Hook:
            def __call__(self, _, inputs, output):
                return output + adapter(inputs[0])

        class Doubled(nn.Sequential):
            def forward(self, inputs):
                return super().forward(inputs) + adapter(inputs)

        layer_of(self).register_forward_hook(Hook())
        self.network.pretrained_model().blocks[1].attn.qkv = Doubled(layer_of(self))


def shift(by, _, inputs):
    return inputs[0] + by


class Lone(ER):
    name = "lone"

    def setup(self):
        vit = self.network.pretrained_model()
        self.optimiser.add_param_group({"params": [by := nn.Parameter(torch.zeros(vit.embed_dim, device=self.device))]})
        vit.blocks.register_forward_pre_hook(partial(shift, by))


class Prompted(ER):
    """Its hook is a bound method, which reads the stream's task."""

    name = "prompted"
    needs = frozenset({Need.TASKS})

    def setup(self):
        vit = self.network.pretrained_model()
        self.prompts = self.trained(nn.ParameterList(torch.randn(3, vit.embed_dim) for _ in range(2)))
        self.handle = vit.blocks.register_forward_pre_hook(self.add_prompts)

    @property
    def prompt(self):
        return self.prompts[min(self.task, 1)].tanh()

    def add_prompts(self, _, inputs):
        return torch.cat([inputs[0], self.prompt.expand(len(inputs[0]), -1, -1)], 1)


class Statistics(ER):
    """For a ResNet: it only lets BatchNorm's statistics move."""

    name = "statistics"

    def setup(self):
        self.network.pretrained_model().train()


class LateHook(ER):
    name = "late-hook"
    needs = frozenset({Need.TASKS})

    def end_task(self):
        layer_of(self).register_forward_hook(lambda _, __, output: 2 * output)


class EarlyTeacher(ERMKD):
    name = "early-teacher"

    def setup(self):
        super().setup()
        Closure.setup(self)


class Adapting(AddOn):
    name = "adapting"

    def setup(self):
        self.adapter = self.trained(adapter_for(layer_of(self)))
        layer_of(self).register_forward_hook(lambda _, inputs, output: output + self.adapter(inputs[0]))
