"""Each prompt method's step, against its bare passes through timm's ViT, measured in the same run.

    python benchmarks/prompts.py [--network timm:NAME] [--batch-size N] [--rounds N] [--device cuda]

The bare passes take images that are already resized. One has no gradient, for the query. The other goes forward and
back to the first block, with as many tokens in each block as the method has. Nothing is downloaded, since speed
does not depend on the weights.
"""

import argparse
import time
from pathlib import Path
from statistics import median

import torch

from oclbench.data.store import Store
from oclbench.networks.pretrained.models import load_model
from oclbench.planning.settings import resolve
from oclbench.training.device import clock, configure
from oclbench.training.dry_run import DryRun
from oclbench.training.registry import BUILT_IN

# The query's blocks, and the further tokens in each block.
EXPERTS = [5, 5, 20, 20, 20]
PASSES = {"l2p": (slice(None), [25] * 100), "dualprompt": (slice(None), EXPERTS), "mvp": (slice(-1), EXPERTS)}


def method_step(setup, device):
    dry_run = DryRun(setup, BUILT_IN.methods[setup.method], device, life_size=True)
    rows = dry_run.learner.stream.phases[0][0]
    return lambda: dry_run.learner.step(rows)


def bare_passes(setup, device):
    size, count, (queried, lengths) = setup.settings.input_size, setup.settings.batch_size, PASSES[setup.method]
    vit = load_model(setup.backbone, size).to(device).eval().requires_grad_(False)
    images = torch.rand(count, 3, size, size, device=device)
    plain = vit.num_prefix_tokens + vit.patch_embed.num_patches
    further = torch.rand(count, max(lengths), vit.embed_dim, device=device, requires_grad=True)

    def passes():
        with torch.no_grad():
            vit.blocks[queried](tokens := vit._pos_embed(vit.patch_embed(images)))
        for block, length in zip(vit.blocks, [*lengths, *[0] * len(vit.blocks)], strict=False):
            if tokens.shape[1] != plain + length:
                tokens = torch.cat([tokens[:, :plain], further[:, :length]], 1)
            tokens = block(tokens)
        tokens[:, 0].sum().backward()

    return passes


def seconds(step, device):
    """On a CPU it is CPU time, which a busy machine changes less than the clock."""
    now = time.process_time if device.type == "cpu" else lambda: clock(device)
    started = now()
    step()
    return now() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--network", default="timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--device", type=torch.device, default="cpu")
    asked = parser.parse_args()
    configure(asked.device, 1)
    settings = {"network": asked.network, "batch_size": asked.batch_size, "updates": 1}
    for name in PASSES:
        setup = resolve("si-blurry", BUILT_IN.methods[name], Store(Path("data")).info("cifar100"), 0, settings)
        sides = method_step(setup, asked.device), bare_passes(setup, asked.device)
        _, *rounds = ([seconds(side, asked.device) for side in sides] for _ in range(1 + asked.rounds))
        ratios = [own / bare for own, bare in rounds]
        print(f"{name}: {median(ratios):.2f}× its bare passes ({min(ratios):.2f} to {max(ratios):.2f})", flush=True)


if __name__ == "__main__":
    main()
