"""The public API: all that a plug-in or a notebook needs. Submodules are internal and may change."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from oclbench.api import load_records, run
    from oclbench.base.errors import InputError, SetupError
    from oclbench.base.settings import Options, Settings, option
    from oclbench.networks import Architecture, Network
    from oclbench.training.batch import Batch
    from oclbench.training.buffer import Buffer
    from oclbench.training.method import Method
    from oclbench.training.needs import Need
    from oclbench.training.policies import BufferPolicy, Offer

__all__ = [
    "Architecture",
    "Batch",
    "Buffer",
    "BufferPolicy",
    "InputError",
    "Method",
    "Need",
    "Network",
    "Offer",
    "Options",
    "Settings",
    "SetupError",
    "load_records",
    "option",
    "run",
]

# Loaded on first use: `bench --help` and `bench report` must not pay for importing torch.
_HOMES = {
    "api": ("load_records", "run"),
    "base.errors": ("InputError", "SetupError"),
    "base.settings": ("Options", "Settings", "option"),
    "networks": ("Architecture", "Network"),
    "training.batch": ("Batch",),
    "training.buffer": ("Buffer",),
    "training.method": ("Method",),
    "training.needs": ("Need",),
    "training.policies": ("BufferPolicy", "Offer"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"oclbench.{home}"), name)
        raise AttributeError(f"module 'oclbench' has no attribute {name!r}")
