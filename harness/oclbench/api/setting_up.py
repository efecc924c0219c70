"""The functions for before a run: what there is, datasets, and tests of a method or a device."""

import os
from collections.abc import Mapping
from typing import Any, Literal, Unpack

import pandas as pd

from oclbench.api.arguments import Methods, Placement, Plugins, StrPath, request_of
from oclbench.api.notebook import Notebook
from oclbench.api.wording import in_python, naming_arguments
from oclbench.data.readers.pairs import Pairs
from oclbench.specs.backbones import Backbone, is_pretrained
from oclbench.specs.runs import DatasetInfo
from oclbench.workflows import requests
from oclbench.workflows.listing import listing
from oclbench.workflows.prepare import prepare_dataset


@naming_arguments
def available(
    what: Literal["methods", "add-ons", "datasets", "tables"], *, plugins: Plugins = (), data: StrPath | None = None
) -> pd.DataFrame:
    """What `bench list` shows."""
    return pd.DataFrame(listing(request_of(requests.ListRequest, locals()), Notebook()))


@naming_arguments
def prepare(
    name: str,
    source: StrPath | object = None,
    *,
    classes: StrPath | None = None,
    size: int | None = None,
    replace: bool = False,
    data: StrPath | None = None,
    offline: bool | None = None,
) -> DatasetInfo | Backbone:
    """Does what `bench data prepare` does.

    `source` is `--from`, or a PyTorch dataset of (image, label) pairs, or `{"train": dataset, "test": dataset}`.
    """
    if is_pretrained(name):
        from oclbench.workflows.backbones import prepare_weights

        return prepare_weights(request_of(requests.PrepareRequest, locals()), Notebook())
    pairs = None if source is None or isinstance(source, str | os.PathLike) else Pairs(source)
    source = None if pairs else source
    prepared = prepare_dataset(request_of(requests.PrepareRequest, locals()), notebook := Notebook(), pairs)
    for line in prepared.summary:
        notebook.say(line)
    return prepared.info


@naming_arguments
def check(
    method: Methods = (),
    *,
    add_ons: Methods = (),
    settings: Mapping[str, Any] | None = None,
    plugins: Plugins = (),
    data: StrPath | None = None,
    offline: bool | None = None,
) -> pd.DataFrame:
    """A row for each test of `bench check`, whose `status` is `ok`, `declared`, `skipped`, `warning` or `failed`."""
    from oclbench.workflows.check import check

    return pd.DataFrame(each.check_row() for each in check(request_of(requests.CheckRequest, locals()), Notebook()))


@naming_arguments
def doctor(
    device: str = "auto",
    *,
    plugins: Plugins = (),
    results: StrPath = "results",
    data: StrPath | None = None,
    **more: Unpack[Placement],
) -> pd.DataFrame:
    """A row for each check of `bench doctor`. The frame's `attrs` hold the rest of its `--json`."""
    from oclbench.workflows.doctor import doctor

    diagnosis = doctor(request_of(requests.DoctorRequest, locals()), Notebook())
    frame = pd.DataFrame(each.doctor_row() | {"remedy": in_python(each.remedy)} for each in diagnosis.checks)
    frame.attrs = {name: value for name, value in vars(diagnosis).items() if name != "checks"}
    frame.attrs["passed"] = diagnosis.passed
    return frame
