"""Avalanche's ER and DER++ on its own online stream, with our network, batch sizes and augmentation, and no metrics."""

import warnings

import torch
from PIL import Image
from torchvision import transforms

from plain import TRANSFORMS, plain_network


class Images(torch.utils.data.Dataset):
    """As torchvision's CIFAR gives them."""

    def __init__(self, split):
        self.images, self.targets = split.images, split.labels.tolist()

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, row):
        return Image.fromarray(self.images[row]), self.targets[row]


def avalanche(case, device):
    from avalanche.benchmarks import nc_benchmark
    from avalanche.benchmarks.scenarios.online import split_online_stream
    from avalanche.training import DER, Naive, ReservoirSamplingBuffer
    from avalanche.training.plugins import EvaluationPlugin, ReplayPlugin

    warnings.showwarning = lambda *_: None  # it warns at every step, and resets any filter to do so
    setup, data = case.setup, Images(case.split())
    settings, network = setup.settings, plain_network(setup, device)
    views = {
        "train_transform": transforms.Compose([*TRANSFORMS[settings.augmentation], transforms.ToTensor()]),
        "eval_transform": transforms.ToTensor(),
    }
    tasks = nc_benchmark(data, data, settings.tasks, task_labels=False, shuffle=False, **views).train_stream
    shared = {
        "model": network,
        "optimizer": torch.optim.Adam(network.parameters(), settings.lr),
        "criterion": torch.nn.CrossEntropyLoss(),
        "train_mb_size": settings.batch_size,
        "device": device,
        "evaluator": EvaluationPlugin(loggers=[]),
    }
    if case.method == "er":
        policy = ReservoirSamplingBuffer(case.buffer)
        replay = ReplayPlugin(case.buffer, settings.batch_size, settings.replay_batch, storage_policy=policy)
        strategy = Naive(plugins=[replay], **shared)
    else:  # it draws once for both replay terms, so twice the batch gives it our number of images
        strategy = DER(mem_size=case.buffer, batch_size_mem=2 * settings.replay_batch, alpha=0.2, beta=1, **shared)
    stream = iter(split_online_stream(tasks, settings.batch_size))

    def step():
        strategy.train(next(stream), num_workers=0, drop_last=False)

    # Its buffer must hold a whole replay batch, and each step must then be one pass over as many images as ours.
    wanted, passes = settings.batch_size + settings.replay_batch * (1 if case.method == "er" else 2), []
    network.register_forward_pre_hook(lambda module, given: passes.append(len(given[0])) if module.training else None)
    for _ in range(case.buffer // settings.batch_size):
        passes.clear()
        step()
    assert passes == [wanted], passes
    return step
