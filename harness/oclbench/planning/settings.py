"""Resolves a protocol and its overrides into a setup, and refuses one that cannot run."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from oclbench.data.catalogue import PUBLIC_DATASETS
from oclbench.networks import Architecture
from oclbench.networks.pretrained.models import find_backbone, require_own_normalisation
from oclbench.planning.keys import owners_of
from oclbench.specs.backbones import Backbone, backbone_name, how_to_name, is_pretrained
from oclbench.specs.input_files import content_digest, declared_files
from oclbench.specs.protocols import Block, load_protocol, method_blocks
from oclbench.specs.runs import DatasetInfo, Setup
from oclbench.specs.settings import Settings, declared
from oclbench.specs.tables import FLOPS
from oclbench.support.advice import call, flag
from oclbench.support.errors import InputError
from oclbench.support.validation import validate
from oclbench.support.wording import choose, spelt, unknown
from oclbench.training.interface.method import Method
from oclbench.training.interface.needs import Need
from oclbench.training.pair import own_options, split_pair
from oclbench.training.registry import BUILT_IN, Registry, built_in_methods
from oclbench.training.stream import disjoint_classes, expected_steps, smallest_task


def resolve(
    protocol: str,
    method: type[Method],
    data: DatasetInfo,
    buffer: int,
    overrides: Mapping[str, Any],
    registry: Registry = BUILT_IN,
    data_folder: Path = Path("data"),
) -> Setup:
    where, chosen = f"{method.title} on {data.name}", dict(overrides)
    try:
        if "network" in chosen:
            chosen["network"] = network_name(str(chosen["network"]), registry)
        if "buffer_policy" in chosen:
            chosen["buffer_policy"] = choose("buffer_policy", str(chosen["buffer_policy"]), registry.buffer_policies)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    values = flattened(inherited(protocol, method, data.name, buffer, chosen)) | chosen
    if data.fingerprint and not data.listed_order and values.get("class_numbering") == "listed":
        values["class_numbering"] = "sorted"  # this copy has no list, and its description says so
    # A method keeps an option whose name a later release gives to a setting; all such settings are neutral.
    own = method.options_class().model_fields
    keys = [key for key, field in Settings.model_fields.items() if key not in own or not declared(field, "neutral")]
    settings = validate(Settings, {key: values[key] for key in keys if key in values}, where)
    if len(set(settings.task_sizes)) == 1 and sum(settings.task_sizes) == data.classes:
        settings = settings.model_copy(update={"task_sizes": ()})  # even after all, so it has the even run's id
    if settings.first_tasks >= settings.tasks:
        settings = settings.model_copy(update={"first_tasks": 0})
    if settings.stream == "si-blurry" and "class_order" not in chosen:
        settings = settings.model_copy(update={"class_order": "shuffled"})  # each seed has its own disjoint classes
    try:
        settings, architecture, backbone = with_network(settings, chosen.keys(), registry, data_folder)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    policy = registry.buffer_policies[choose("buffer_policy", settings.buffer_policy, registry.buffer_policies)]
    options = validate(
        method.options_class(), {key: values[key] for key in values if key in own or key not in keys}, where
    )
    if problem := _problem(method, architecture, data, buffer, settings):
        raise InputError(f"{where}: {problem}")
    if strange := sorted(set(settings.measure) - {FLOPS, *registry.metrics}):
        problem = str(unknown("metric to measure", strange[0], [FLOPS, *registry.metrics]))
        raise InputError(f"{where}: {problem} Your own needs {flag('plugins', 'FILE')}.")
    plugins = registry.plugins_defining(method, settings)
    host, add_ons = split_pair(method)
    try:
        readers = filter(None, (host, architecture, policy, *map(registry.metrics.get, settings.measure)))
        files = declared_files(readers, {"dataset": data.name, **dict(settings), **dict(options)})
        for add_on in add_ons:
            own_values = dict(own_options(options, add_on))
            files += declared_files([add_on], {"dataset": data.name, **dict(settings), **own_values})
        files += tuple((str(path), content_digest(str(path))) for each in plugins for path in each.modules_elsewhere)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    return Setup(
        method.name,
        method.revision,
        data,
        buffer,
        settings,
        options,
        plugins=plugins,
        input_files=files,
        backbone=backbone,
    )


def _problem(
    method: type[Method], architecture: type[Architecture] | None, data: DatasetInfo, buffer: int, settings: Settings
) -> str | None:
    if method.replays and method.needs_buffer and buffer < 1:
        return f"it replays, so it needs a buffer. Give {flag('buffer', 'N')}, with N at least 1."
    if problem := _split_problem(settings, data.classes):
        return problem
    if not isinstance(order := settings.class_order, str) and sorted(order) != list(range(data.classes)):
        absent = sorted(set(range(data.classes)) - set(order))
        lacks = f"; it lacks {', '.join(map(str, absent[:10]))}" if absent else ""
        return f"class_order must list each of the classes 0 to {data.classes - 1} once{lacks}."
    if (settings.blur or settings.stream == "si-blurry") and Need.TASKS in method.needs:
        cause = "blur" if settings.blur else "Si-Blurry"
        return (
            f"it needs task boundaries, which {cause} removes. Leave it out by naming the others with {flag('method')}."
        )
    if settings.evaluate_every > (steps := int(expected_steps(settings, data))):
        return f"the stream has about {steps} steps, so evaluate_every={settings.evaluate_every} is never reached."
    if (
        settings.drop_last
        and settings.stream == "tasks"
        and settings.batch_size > (per_task := smallest_task(settings, data))
    ):
        return (
            f"a task has about {per_task} images, fewer than one batch of {settings.batch_size}, so nothing "
            f"would be trained. Lower batch_size, or use {flag('settings', 'false', 'drop_last')}."
        )
    unfit = architecture.objection(settings, settings.input_size or data.size) if architecture else None
    return unfit or method.objection(settings, buffer)


def _split_problem(settings: Settings, classes: int) -> str | None:
    if settings.stream == "si-blurry":
        if disjoint_classes(settings, classes):
            return None
        return (
            f"each of {settings.tasks} tasks needs a disjoint class, and disjoint_ratio={settings.disjoint_ratio} of "
            f"{classes} classes is too few. Raise it, or use fewer tasks."
        )
    if settings.task_sizes and (total := sum(settings.task_sizes)) != classes:
        return f"the tasks' sizes add up to {total}, and there are {classes} classes. Change tasks so that they agree."
    if not settings.task_sizes and classes % settings.tasks:
        splits = ", ".join(str(count) for count in range(1, classes + 1) if not classes % count)
        return (
            f"{classes} classes do not split into {settings.tasks} tasks. Use "
            f"{flag('settings', 'N', 'tasks')} with: {splits}. "
            "Or list each task's classes, as in tasks=4,2,2,2."
        )
    return None


class Layer(NamedTuple):
    source: str
    values: dict[str, Any]


def flattened(layers: list[Layer]) -> dict[str, Any]:
    """Later layers win."""
    return {key: value for layer in layers for key, value in layer.values.items()}


def inherited(protocol: str, method: type[Method], dataset: str, buffer: int, chosen: Mapping[str, Any]) -> list[Layer]:
    """A pair has its host's values, and a subclass those of the built-in method that it comes from.

    `chosen` is what the table and the flags will lay over them.
    """
    (host, add_ons), label = split_pair(method), Path(protocol).stem
    layers = [Layer("the dataset", {"tasks": PUBLIC_DATASETS[dataset].tasks})] if dataset in PUBLIC_DATASETS else []
    names, by_name = [*(each.name for each in _lineage(host)), *owners_of(method)], set[str]()
    for number, block in load_protocol(protocol).blocks_for(names, dataset, buffer, chosen.get("network")).items():
        values = _values_of(block, method)
        layers.append(Layer(f"{label} protocol, block {number} ({block.source.removesuffix('.')})", values))
        by_name.update(values if block.methods else (key for name in names for key in block.values_of(name)))
    protocols = flattened(layers)
    for block in (each for each in method_blocks() if each.suits(dataset, protocols, chosen)):
        values = _values_of(block, method)
        # An optimiser and its rate belong together: neither is ever left with the other's replacement.
        own = values.get("optimiser")
        if values and not (own and (by_name & {"optimiser", "lr"} or chosen.get("optimiser", own) != own)):
            kept = {key: value for key, value in values.items() if key not in by_name}
            layers.append(Layer(f"the method's own ({block.source.removesuffix('.')})", kept))
    layers.append(Layer(f"{host.title}'s defaults_for", host.defaults_for(label, dataset, buffer)))
    for add_on in add_ons:
        own = {f"{add_on.name}.{key}": value for key, value in add_on.defaults_for(label, dataset, buffer).items()}
        layers.append(Layer(f"{add_on.title}'s defaults_for", own))
    return layers


def _values_of(block: Block, method: type[Method]) -> dict[str, Any]:
    """Those that reach the method: through its ancestors, under its own name, or through its add-ons."""
    (host, add_ons), fields = split_pair(method), method.options_class().model_fields
    values: dict[str, Any] = {}
    for ancestor in (each for each in _lineage(host)[:-1] if block.reaches(each.name)):
        values |= {key: value for key, value in block.values_for(ancestor.name).items() if _keeps(host, ancestor, key)}
    for name in filter(block.reaches, owners_of(method)):
        values |= {spelt(key, fields) or key: value for key, value in block.values_for(name).items()}
    for add_on in add_ons:
        own = {f"{add_on.name}.{key}": value for key, value in block.values_of(add_on.name).items()}
        values |= {key: value for key, value in own.items() if key in fields or add_on.name not in built_in_methods()}
    return values


def _lineage(method: type[Method]) -> list[type[Method]]:
    """From the nearest built-in ancestor to the method itself."""
    lineage = []
    for each in method.__mro__:
        if each is method or (issubclass(each, Method) and "name" in vars(each)):
            lineage.append(each)
        if each in built_in_methods().values():
            break
    return lineage[::-1]


def _keeps(method: type[Method], ancestor: type[Method], key: str) -> bool:
    """An option that a subclass has dropped, or has given another default, is its own business."""
    own, theirs = method.options_class().model_fields.get(key), ancestor.options_class().model_fields.get(key)
    return own.default == theirs.default if own and theirs else key in Settings.model_fields and not own


def network_name(typed: str, registry: Registry) -> str:
    if is_pretrained(typed):
        return backbone_name(typed)
    try:
        return choose("network", typed, registry.networks)
    except InputError as error:
        looks_pretrained = "." in typed or "timm" in typed.lower()
        raise InputError(f"{error} Or a pretrained one. {how_to_name()}" if looks_pretrained else str(error)) from None


def with_network(
    settings: Settings, chosen: Collection[str], registry: Registry, data_folder: Path
) -> tuple[Settings, type[Architecture] | None, Backbone | None]:
    """The settings with what the network decides. `chosen` are the keys that a table or the user has set."""
    name = network_name(settings.network, registry)
    if not is_pretrained(name):
        architecture = registry.networks[name]
        own = {"network": name, "width": settings.width or architecture.default_width, "weights_fingerprint": ""}
        return settings.model_copy(update=own), architecture, None

    backbone = find_backbone(name, data_folder)
    if backbone.fingerprint and settings.weights_fingerprint not in ("", backbone.fingerprint):
        raise InputError(
            f"the prepared weights of {name} have the fingerprint {backbone.fingerprint}, not "
            f"{settings.weights_fingerprint}. Prepare the others: "
            f"{call('data prepare', name, replace=True, source='FILE')}"
        )
    if "standardise_first" in chosen and settings.standardise_first:
        raise InputError(
            f"a pretrained network standardises its images last. Use {flag('settings', 'false', 'standardise_first')}."
        )
    if "width" in chosen and settings.width:
        raise InputError(f"a pretrained network has its own width. Use {flag('settings', '0', 'width')}.")
    own = {
        "network": name,
        "width": 0,
        "weights_fingerprint": backbone.fingerprint,
        "input_size": settings.input_size or backbone.input_size,
        "standardise_first": False,
    }
    if "mean" not in chosen:
        require_own_normalisation(backbone)
    statistics = {key: getattr(backbone, key) for key in ("mean", "std") if key not in chosen}
    return settings.model_copy(update=own | statistics), None, backbone
