"""`prepare` and `available`: datasets, backbones, and what there is to run."""

import os
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from oclbench.api.arguments import Plugins, StrPath, command, path_of, plugins_of
from oclbench.api.notebook import NOTEBOOK
from oclbench.data.catalogue import PUBLIC_DATASETS, dataset_name, is_embedded
from oclbench.data.prepare import locate
from oclbench.data.prepare import prepare as prepare_dataset
from oclbench.data.readers.arrays import Pairs
from oclbench.data.store import CONTACT_SHEET, Store
from oclbench.execution.resources import Resources
from oclbench.specs.backbones import Backbone, is_pretrained
from oclbench.specs.runs import DatasetInfo
from oclbench.specs.settings import Options
from oclbench.specs.tables import ILLUSTRATIONS, load_table, natural_key, table_ids
from oclbench.support.advice import flag
from oclbench.support.errors import InputError, argument_error
from oclbench.support.reporter import Reporter

if TYPE_CHECKING:
    import pandas as pd

Items = list[dict[str, Any]]
Kind = Literal["methods", "add-ons", "datasets", "tables"]


@command
def prepare(
    name: str,
    source: StrPath | object = None,
    *,
    classes: StrPath | None = None,
    size: Annotated[int | None, Field(ge=1, le=1024)] = None,
    replace: bool = False,
    data: StrPath | None = None,
    offline: bool | None = None,
    listener: Reporter = NOTEBOOK,
) -> DatasetInfo | Backbone:
    """Does what `bench data prepare` does.

    `source` is `--from`, or a PyTorch dataset of (image, label) pairs, or `{"train": dataset, "test": dataset}`.
    """
    resources = Resources.of(data=data, offline=offline)
    origin = path_of(source) if isinstance(source, str | os.PathLike) else None if source is None else Pairs(source)
    if is_pretrained(name):
        from oclbench.api.backbones import prepare_weights  # it imports torch

        if size or classes or isinstance(origin, Pairs):
            reason = "it is for datasets. A backbone comes from a file, and the setting input_size is its size."
            raise argument_error("size" if size else "classes" if classes else "source", reason)
        return prepare_weights(name, origin, resources, listener, replace=replace)

    name, store = dataset_name(name), Store(resources.data)
    _require_fitting(name, origin, classes, size)
    if is_embedded(name):
        listener.say(f"{name} is embedded and needs no preparing.")
        return store.info(name)
    if store.is_ready(name) and not (origin or replace):
        how, info = "Already prepared", store.load(name).info
    else:
        how, is_forced = f"Prepared in {store.folder(name)}", origin or replace
        found, chosen = origin or locate(name, store, offline=resources.offline), str(classes) if classes else None
        info = prepare_dataset(
            name, found, store, listener, classes=chosen, size=size, replace=replace, if_missing=not is_forced
        )
    listener.say(
        f"{how}: {name}, {info.classes} classes, {info.train_images:,} training and {info.test_images:,} test images "
        f"of {info.size}×{info.size}, fingerprint {info.fingerprint}{f' ({info.caveats})' if info.caveats else ''}."
    )
    sheet = store.folder(name) / CONTACT_SHEET
    for line in (*store.description(name).summary, *[f"Contact sheet: {sheet}"] * sheet.is_file()):
        listener.say(line)
    return info


def _require_fitting(name: str, source: object, classes: object, size: int | None) -> None:
    public = PUBLIC_DATASETS.get(name)
    if classes and not (public and public.subset and source):
        raise argument_error("classes", f"it chooses the classes of imagenet100, and goes with {flag('source')}.")
    if size and public:
        raise InputError(f"{public.title} has a fixed size. To resize it, prepare it under another name.")
    if source and is_embedded(name):
        raise InputError(f"'{name}' is an embedded dataset. Choose another name for your own.")


@command
def available(what: Kind, *, plugins: Plugins = (), data: StrPath | None = None) -> "pd.DataFrame":
    """What `bench list` shows."""
    import pandas as pd

    return pd.DataFrame(listing(what, plugins, data, NOTEBOOK))


def listing(what: Kind, plugins: Plugins, data: StrPath | None, reporter: Reporter) -> Items:
    """The methods, add-ons, datasets or tables that there are, as plain values."""
    if what in ("methods", "add-ons"):
        return _methods(what, plugins, reporter)
    return _tables() if what == "tables" else _datasets(Store(Resources.of(data=data).data))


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


def _methods(what: str, plugins: Plugins, reporter: Reporter) -> Items:
    from oclbench.training.registry import load_registry  # it imports torch

    registry = load_registry(plugins_of(plugins), reporter)
    parts = registry.methods if what == "methods" else registry.add_ons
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
