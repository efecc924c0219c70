"""Gives a settings file's entries the exact names that tables and flags resolve to."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from oclbench.data.store import Store
from oclbench.planning.keys import canonical, for_method
from oclbench.planning.spellings import usual_values
from oclbench.specs.protocols import protocol_ids
from oclbench.specs.tuned import TunedSettings
from oclbench.support.errors import InputError
from oclbench.support.spelling import spelt
from oclbench.training.interface.method import Method
from oclbench.training.registry import Registry


def with_exact_entries(settings: TunedSettings, store: Store, registry: Registry) -> TunedSettings:
    """An entry for an unknown method stays as it is: its plug-in may belong to another command."""
    entries, datasets, protocols = [], store.names(), protocol_ids()
    for entry in settings.tuned:
        exact: dict[str, Any] = {
            "protocol": spelt(entry.protocol, protocols) or Path(entry.protocol).name,
            "dataset": spelt(entry.dataset, datasets) or entry.dataset,
        }
        if method := registry.known_method(entry.method):
            exact["method"] = method.name
            # A key that the method lacks is refused when a run takes the entry. Other runs may go ahead.
            with suppress(InputError):
                exact["row"] = row_identity(canonical(entry.row, [method], registry), method, registry)
            with suppress(InputError):
                exact["set"] = for_method(canonical(entry.set, [method], registry), method)
        entries.append(entry.model_copy(update=exact))
    return settings.model_copy(update={"tuned": entries})


def row_identity(values: Mapping[str, Any], method: type[Method], registry: Registry) -> dict[str, Any]:
    """What a row sets, however it was spelt."""
    return usual_values(for_method(values, method), [method], registry)
