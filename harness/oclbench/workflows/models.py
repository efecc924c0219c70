"""Finds a kept model, and puts its run together again from the record."""

import pickle
from pathlib import Path

import torch

from oclbench.data.store import Store
from oclbench.planning.settings import resolve
from oclbench.records.plugin_archive import load_archive
from oclbench.records.record import Record, load_records
from oclbench.specs.plugins import Plugin
from oclbench.specs.runs import RunSpec
from oclbench.specs.settings import declared
from oclbench.support.errors import ArgumentError, InputError, first_line
from oclbench.support.spelling import spelling_key
from oclbench.training.learner import Learner
from oclbench.training.randomness import seeded
from oclbench.training.registry import Registry
from oclbench.training.state.snapshots import SnapshotError
from oclbench.training.trained import MODEL_FORMAT, TrainedModel, require_same_features
from oclbench.workflows.requests import ModelRequest

_MOST_LISTED = 8


def load_model(request: ModelRequest) -> TrainedModel:
    record, path = _found(request)
    registry, store = _registry(record, request.results), Store(request.data)
    method, data = registry.find_method(record.method), store.info(record.dataset)
    if data.fingerprint != record.data.fingerprint:
        raise ArgumentError("data", f"{request.data} does not hold the images of {record.dataset} that the run had.")
    # An option that the record lacks was added since, and its run had the neutral value.
    fields = method.options_class().model_fields
    neutral = {key: field.default for key, field in fields.items() if declared(field, "neutral")}
    values = neutral | record.settings | record.options
    spec = RunSpec(resolve("demo", method, data, record.buffer, values, registry, store.root), record.seed)
    if spec.id != record.id:
        raise InputError(f"The code or input files of {method.title} are not those of run {record.id}. Run it again.")
    learner = Learner(spec, method, dataset := store.load_for(spec.setup), torch.device(request.device))
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        if saved["format"] > MODEL_FORMAT:
            raise InputError(f"{path} is from a newer oclbench. Upgrade to read it.")
        with seeded(spec.seed, "loading", learner.context.device):  # the caller's generators stay as they are
            learner.restore(saved["learner"])
            model = TrainedModel(learner, dataset)
            if saved["format"] == 1:
                require_same_features(model, request.results, record.id)
    except (RuntimeError, ValueError, OSError, EOFError, KeyError, pickle.UnpicklingError, SnapshotError) as error:
        raise InputError(f"{path} cannot be read ({first_line(error)[:100]}). Delete it, and keep it again.") from None
    return model


def _found(request: ModelRequest) -> tuple[Record, Path]:
    paths = {path.stem: path for path in request.results.rglob("models/*.pt")}
    matching = [
        record
        for record in load_records(request.results)[0].values()
        if spelling_key(request.run) in (record.id, spelling_key(record.method))
        and spelling_key(request.dataset or record.dataset) == spelling_key(record.dataset)
        and request.buffer in (None, record.buffer)
        and request.seed in (None, record.seed)
    ]
    kept = [record for record in matching if record.id in paths]
    if not matching:
        raise ArgumentError("run", f"{request.results} has no such run. Give a run's id, or its method.")
    if not kept:
        raise ArgumentError("run", "it kept no model. Repeat the run with {other}.", "keep_model")
    if len(kept) > 1:
        listed = "; ".join(
            f"{each.id} ({each.dataset} M={each.buffer} seed {each.seed})" for each in kept[:_MOST_LISTED]
        )
        raise ArgumentError("run", f"{len(kept)} kept models match. Narrow it, or give an id: {listed}.")
    return kept[0], paths[kept[0].id]


def _registry(record: Record, results: Path) -> Registry:
    """With the plug-ins as they were, from the results folder."""
    archive = load_archive(results)
    if lost := [name for name, digest in record.plugins.items() if digest not in archive]:
        raise InputError(f"The run's copy of {lost[0]} is missing from {results / 'plugins'}. Run it again.")
    kept = [archive[digest] for digest in record.plugins.values()]
    return Registry(tuple(Plugin(each.name, tuple(each.sources.items()), each.is_installed) for each in kept))
