"""The methods, datasets and tables that there are, as plain values."""

from typing import Any

from oclbench.data.store import Store
from oclbench.specs.settings import Options
from oclbench.specs.tables import ILLUSTRATIONS, load_table, natural_key, table_ids
from oclbench.support.reporter import Reporter
from oclbench.workflows.requests import ListRequest

Items = list[dict[str, Any]]


def listing(request: ListRequest, reporter: Reporter) -> Items:
    if request.what in ("methods", "add-ons"):
        return _methods(request, reporter)
    return _tables() if request.what == "tables" else _datasets(Store(request.data))


def _tables() -> Items:
    tables = {name: load_table(name) for name in table_ids()}
    items: Items = [{"id": name, "protocol": table.protocol, "title": table.title} for name, table in tables.items()]
    items += [{"id": name, "protocol": None, "title": title} for name, title in ILLUSTRATIONS.items()]
    return sorted(items, key=lambda item: natural_key(item["id"]))


def _datasets(store: Store) -> Items:
    return [
        {"name": name, "ready": store.is_ready(name), **store.info(name).model_dump(exclude={"listed_order"})}
        for name in store.names()
    ]


def _methods(request: ListRequest, reporter: Reporter) -> Items:
    from oclbench.workflows.plugins import load_plugins  # it imports torch

    registry, _ = load_plugins(request, reporter)
    parts = registry.methods if request.what == "methods" else registry.add_ons
    return [
        {
            "name": name,
            "title": method.title,
            "paper": method.paper,
            "revision": method.revision,
            "needs": sorted(need.value for need in method.needs),
            "options": describe_options(method.options_class()),
        }
        for name, method in parts.items()
    ]


def describe_options(model: type[Options]) -> dict[str, dict[str, Any]]:
    return {
        name: {
            "default": field.get("default"),
            "description": field.get("description", ""),
            "choices": field.get("enum"),
            "tune": field.get("tune"),
        }
        for name, field in model.model_json_schema()["properties"].items()
    }
