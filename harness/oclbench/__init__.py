"""The public API: all that a method needs. Submodules are internal and may change."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from oclbench.base.settings import Options, Settings, option
    from oclbench.networks import Network
    from oclbench.training.batch import Batch
    from oclbench.training.buffer import Buffer
    from oclbench.training.method import Method
    from oclbench.training.needs import Need

__all__ = ["Batch", "Buffer", "Method", "Need", "Network", "Options", "Settings", "option"]

# Loaded on first use: `bench --help` and `bench report` must not pay for importing torch.
_HOMES = {
    "Batch": "training.batch",
    "Buffer": "training.buffer",
    "Method": "training.method",
    "Need": "training.needs",
    "Network": "networks",
    "Options": "base.settings",
    "Settings": "base.settings",
    "option": "base.settings",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'oclbench' has no attribute {name!r}")
        return getattr(import_module(f"oclbench.{_HOMES[name]}"), name)
