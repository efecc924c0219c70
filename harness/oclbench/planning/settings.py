"""Resolves a protocol and its overrides into a setup, and refuses one that cannot run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from oclbench.networks import Architecture
from oclbench.planning.inherited import flattened, inherited
from oclbench.planning.networks import network_name, with_network
from oclbench.specs.input_files import content_digest, declared_files
from oclbench.specs.runs import DatasetInfo, Setup
from oclbench.specs.settings import Settings, declared
from oclbench.support.errors import InputError
from oclbench.support.spelling import choose
from oclbench.support.validation import validate
from oclbench.training.interface.method import Method
from oclbench.training.interface.needs import Need
from oclbench.training.pairs.options import own_options
from oclbench.training.pairs.pairing import split_pair
from oclbench.training.registry import BUILT_IN, Registry
from oclbench.training.si_blurry import disjoint_classes
from oclbench.training.stream import expected_steps, smallest_task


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
    plugins = registry.plugins_defining(method, settings.network, settings.buffer_policy)
    host, add_ons = split_pair(method)
    try:
        readers = filter(None, (host, architecture, policy))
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
    if method.replays and buffer < 1:
        return "it replays, so it needs a buffer. Give --buffer N, with N at least 1."
    if problem := _split_problem(settings, data.classes):
        return problem
    if not isinstance(order := settings.class_order, str) and sorted(order) != list(range(data.classes)):
        absent = sorted(set(range(data.classes)) - set(order))
        lacks = f"; it lacks {', '.join(map(str, absent[:10]))}" if absent else ""
        return f"class_order must list each of the classes 0 to {data.classes - 1} once{lacks}."
    if (settings.blur or settings.stream == "si-blurry") and Need.TASKS in method.needs:
        cause = "blur" if settings.blur else "Si-Blurry"
        return f"it needs task boundaries, which {cause} removes. Leave it out by naming the others with --method."
    if settings.evaluate_every > (steps := int(expected_steps(settings, data))):
        return f"the stream has about {steps} steps, so evaluate_every={settings.evaluate_every} is never reached."
    if (
        settings.drop_last
        and settings.stream == "tasks"
        and settings.batch_size > (per_task := smallest_task(settings, data))
    ):
        return (
            f"a task has about {per_task} images, fewer than one batch of {settings.batch_size}, so nothing "
            "would be trained. Lower batch_size, or use --set drop_last=false."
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
            f"{classes} classes do not split into {settings.tasks} tasks. Use --set tasks=N with: {splits}. "
            "Or list each task's classes, as in tasks=4,2,2,2."
        )
    return None
