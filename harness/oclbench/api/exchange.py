"""`import_matrix` and `export`: brings in another program's accuracy matrix, and sends out a bundle for reviewers."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import pandas as pd
from pydantic import Field

from oclbench.api.arguments import Plugins, StrPath, Tables, command, path_of, plugins_of
from oclbench.api.frames import frame_of
from oclbench.api.notebook import NOTEBOOK
from oclbench.data.catalogue import dataset_name
from oclbench.data.store import Store
from oclbench.exchange.bundle import holds_something, identifying_texts, publish, staged, write_bundle, zip_bundle
from oclbench.exchange.matrix import USUAL_TASKS, Choices, Matrix, imported_record, save_alone
from oclbench.exchange.reading import read_matrix
from oclbench.execution.resources import Resources
from oclbench.execution.signals import stoppable
from oclbench.records.manifests import Manifest, load_manifests, save_manifests, with_imported
from oclbench.records.metrics import acc, forgetting
from oclbench.records.record import Record, load_records
from oclbench.specs.selection import BufferSize
from oclbench.support.advice import call, flag
from oclbench.support.errors import InputError, argument_error
from oclbench.support.files import require_writable, writing
from oclbench.support.reporter import Reporter
from oclbench.support.validation import listed
from oclbench.support.wording import counted

_MOST_SHOWN = 10  # of a larger matrix's tasks


@command
def import_matrix(
    file: StrPath,
    *,
    method: str,
    dataset: str,
    buffer: BufferSize,
    seed: Annotated[int, Field(ge=0, le=2**32)],
    table: Tables = (),
    replace: bool = False,
    unit: Literal["fraction", "percent", None] = None,
    rows: Literal["after", "tested", None] = None,
    order: Literal["file", "number", None] = None,
    tasks: Annotated[int | None, Field(ge=1, le=10_000)] = None,
    key: str | None = None,
    plugins: Plugins = (),
    results: StrPath = "results",
    data: StrPath | None = None,
    listener: Reporter = NOTEBOOK,
) -> pd.DataFrame:
    """Does what `bench import` does, and returns the run as `load_records` would."""
    folders = Resources.of(results=results, data=data)
    choices = Choices(unit, rows, order, tasks, None if key is None else str(key), seed, buffer)
    matrix = _read(path_of(file), choices, dataset)
    earlier = [each for each in load_records(folders.results)[0].values() if each.imported]
    run = (method, dataset, buffer, seed)
    record = imported_record(matrix.rows, *run, earlier, task_aware=matrix.task_aware, task_sizes=matrix.task_sizes)
    if not replace and any(each.id == record.id and each.accuracy != record.accuracy for each in earlier):
        reason = f"{record.seed} of '{record.label}' was imported before, with other numbers"
        raise argument_error("seed", f"{reason}. Change it, or add {flag('replace', True)}.")
    chosen = [_joined(str(name), record, plugins, folders, listener) for name in listed(table)]

    require_writable(folders.results, "results")
    save_alone(record, folders.results)
    save_manifests(chosen, folders.results)
    if record.label != method:
        listener.warn(f"'{method}' spells the name '{record.label}', which was imported before and is kept.")
    for twin in earlier:
        if twin.setup == record.setup and twin.seed != record.seed and twin.accuracy == record.accuracy:
            listener.warn(f"seed {twin.seed} has the very same numbers. Is {file} the file of another seed?")
    manifests = load_manifests(folders.results)[0].values()
    placed = [each.name for each in manifests if any(cell.setup == record.setup for cell in each.cells)]
    for line in _described(record, matrix, placed or [each.name for each in manifests if with_imported(each, record)]):
        listener.say(line)
    return frame_of([record], folders.results)


def _read(file: Path, choices: Choices, dataset: str) -> Matrix:
    try:
        matrix = read_matrix(file, choices)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    tasks = len(matrix.rows)
    if matrix.may_be_cut_short and not choices.tasks and tasks not in USUAL_TASKS.get(dataset_name(dataset), ()):
        reason = f"{file} ends after {tasks} tasks, and does not say whether the run did"
        raise argument_error("tasks", f"{reason}. Give the number of tasks in a whole run.")
    return matrix


def _joined(table: str, record: Record, plugins: Plugins, folders: Resources, reporter: Reporter) -> Manifest:
    from oclbench.planning.plan import empty_manifest  # these import torch
    from oclbench.training.registry import load_registry

    registry = load_registry(plugins_of(plugins), reporter)
    if manifest := with_imported(empty_manifest(table, Store(folders.data), registry), record):
        return manifest
    column = f"{record.dataset} with M={record.buffer} and {record.tasks} tasks"
    raise argument_error("table", f"{table} has no column for {column}. Check those, or name no table.")


def _described(record: Record, matrix: Matrix, tables: list[str]) -> Iterator[str]:
    """The matrix as it was understood, so that the user can check it."""
    yield f"Read {counted(record.tasks, 'task')} from {matrix.source}. Accuracy on each task:"
    rows = [dict(enumerate(row, 1)) for row in record.accuracy]
    frame = pd.DataFrame(rows, range(1, len(rows) + 1)).rename_axis(columns="after task")
    text = frame.to_string(na_rep="", float_format="{:.2f}".format, max_rows=_MOST_SHOWN, max_cols=_MOST_SHOWN)
    yield from map(str.rstrip, text.splitlines())
    yield f"Acc {acc(record.accuracy):.2f}, forgetting {forgetting(record.accuracy):.2f}."
    where = f"in these tables: {', '.join(tables)}" if tables else "on its own, until a table with that column is run"
    kind = "imported and as measured with task identities" if record.task_aware else "imported"
    yield f"`{call('report')}` shows it as {kind}, {where}."


@command
def export(
    out: StrPath = "bench-export",
    *,
    allow_identifying: bool = False,
    results: StrPath = "results",
    listener: Reporter = NOTEBOOK,
) -> Path:
    """Writes the bundle of `bench export`, to a new folder or a .zip file. It refuses if any text may identify you."""
    out, results = path_of(out), path_of(results)
    is_zip = out.suffix.lower() == ".zip"
    if out.resolve().is_relative_to(results.resolve()):
        raise argument_error("out", f"{out} is inside the results folder. Choose another place.")
    if out.is_file() or (out.is_dir() and (is_zip or holds_something(out))):
        raise argument_error("out", f"{out} exists already. Remove it, or choose another name.")
    require_writable(out.parent, "out")
    with stoppable(), writing(out), staged(target := out.resolve()) as bundle:
        count, problems = write_bundle(results, bundle)
        if (identifying := identifying_texts(bundle)) and not allow_identifying:
            texts = "".join(f"\n  {line}" for line in identifying)
            raise InputError(
                f"Nothing was exported, since these may identify you or be secret:{texts}\nChange the originals and "
                f"repeat `{call('run')}`, or export them as they are with {flag('allow_identifying')}."
            )
        publish(zip_bundle(bundle) if is_zip else bundle, target)
    listener.left_out(problems)
    for text in identifying:
        listener.warn(f"this may identify you: {text}")
    listener.say(f"Wrote {out}: {counted(count, 'record')}, with their tables, plug-ins, versions and commands.")
    return out
