"""`load_model`: finds a kept model, and puts its run together again from the record."""

import pickle
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import torch
from pydantic import Field

from oclbench.api.arguments import Plugins, StrPath, command, path_of, plugins_of
from oclbench.api.notebook import NOTEBOOK
from oclbench.data.store import Store
from oclbench.execution.resources import Resources
from oclbench.planning.settings import resolve
from oclbench.records.kept import kept_models, load_archive
from oclbench.records.record import Record, input_states, load_records
from oclbench.specs.plugins import LOADED, PickledClass, Plugin
from oclbench.specs.runs import RunSpec
from oclbench.specs.settings import declared
from oclbench.support.advice import flag
from oclbench.support.errors import InputError, argument_error, first_line
from oclbench.support.wording import spelling_key
from oclbench.training.learner import Learner
from oclbench.training.randomness import seeded
from oclbench.training.registry import Registry, load_registry
from oclbench.training.state.snapshots import SnapshotError
from oclbench.training.trained import MODEL_FORMAT, TrainedModel, require_same_features

_MOST_LISTED = 8


@command
def load_model(
    run: str,
    dataset: str | None = None,
    buffer: int | None = None,
    seed: int | None = None,
    *,
    plugins: Plugins = (),
    trust: bool = False,
    device: Annotated[str, Field(pattern=r"^(cpu|cuda(:\d+)?)$")] = "cpu",
    results: StrPath = "results",
    data: StrPath | None = None,
) -> TrainedModel:
    """The model that a run kept, with its data. `run` is the run's id, or its method, which the next three narrow.

    A run with plug-ins needs their code: give the files or classes in `plugins`, or `trust` the results folder's copy.
    """
    results, store = path_of(results), Store(Resources.of(data=data).data)
    record, path = _found(results, run, dataset, buffer, seed)
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        if saved["format"] > MODEL_FORMAT:
            raise InputError(f"{path} is from a newer oclbench. Upgrade to read it.")
    except (RuntimeError, OSError, EOFError, KeyError, pickle.UnpicklingError) as error:
        raise _unreadable(path, error) from None
    load_registry(plugins_of(plugins), NOTEBOOK)
    registry = _registry(record, results, saved.get("classes", []), trust=trust)
    method, info = registry.find_method(record.method), store.info(record.dataset)
    if info.fingerprint != record.data.fingerprint:
        raise argument_error("data", f"{store.root} does not hold the images of {record.dataset} that the run had.")
    # An option that the record lacks was added since, and its run had the neutral value.
    fields = method.options_class().model_fields
    neutral = {key: field.default for key, field in fields.items() if declared(field, "neutral")}
    values = neutral | record.settings | record.options
    spec = RunSpec(resolve("demo", method, info, record.buffer, values, registry, store.root), record.seed)
    if spec.id != record.id or not record.has_same_inputs(input_states(results)):
        raise InputError(f"The code or input files of {method.title} are not those of run {record.id}. Run it again.")
    learner = Learner(spec, method, images := store.load_for(spec.setup), torch.device(device))
    try:
        with seeded(spec.seed, "loading", learner.context.device):  # the caller's generators stay as they are
            learner.restore(saved["learner"])
            model = TrainedModel(learner, images)
            if saved["format"] == 1:
                require_same_features(model, results, record)
    except (RuntimeError, ValueError, KeyError, SnapshotError) as error:
        raise _unreadable(path, error) from None
    return model


def _unreadable(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} cannot be read ({first_line(error)[:100]}). Delete it, and keep it again.")


def _found(results: Path, run: str, dataset: str | None, buffer: int | None, seed: int | None) -> tuple[Record, Path]:
    matching = [
        record
        for record in load_records(results)[0].values()
        if spelling_key(run) in (record.id, spelling_key(record.method))
        and spelling_key(dataset or record.dataset) == spelling_key(record.dataset)
        and buffer in (None, record.buffer)
        and seed in (None, record.seed)
    ]
    paths = kept_models(results, matching)
    kept = [record for record in matching if record.id in paths]
    if not matching:
        raise argument_error("run", f"{results} has no such run. Give a run's id, or its method.")
    if not kept:
        raise argument_error("run", f"it kept no model. Repeat the run with {flag('keep_model', True)}.")
    if len(kept) > 1:
        listed = "; ".join(
            f"{each.id} ({each.dataset} M={each.buffer} seed {each.seed})" for each in kept[:_MOST_LISTED]
        )
        raise argument_error("run", f"{len(kept)} kept models match. Narrow it, or give an id: {listed}.")
    return kept[0], paths[kept[0].id]


def _registry(record: Record, results: Path, classes: list[tuple[str, str, bytes]], *, trust: bool) -> Registry:
    """With the plug-ins as they were. Code from the results folder runs only if the caller trusts it."""
    missing = {name: key for name, key in record.plugins.items() if key not in LOADED}
    if missing and not trust:
        reason = f"the run used {', '.join(missing)}. Give that as it was, or pass trust=True to run the copy in"
        raise argument_error("plugins", f"{reason} {results}, which may hold any code.")
    archived = [Plugin(each.name, tuple(each.sources.items())) for each in load_archive(results).values()]
    known = {each[0]: Plugin("", (), pickled=PickledClass(*each)) for each in classes}
    for plugin in archived if missing else []:
        with suppress(InputError):  # one that no longer parses
            known.setdefault(plugin.digest, plugin)
    if lost := [name for name, key in missing.items() if key not in known]:
        raise InputError(f"The run's copy of {lost[0]} is missing or was altered. Give the plug-in, or run it again.")
    return Registry(tuple(LOADED.get(key) or replace(known[key], name=name) for name, key in record.plugins.items()))
