"""Brings in another program's accuracy matrix, and sends out a bundle for reviewers."""

import errno
import os
from dataclasses import dataclass
from pathlib import Path

from oclbench.data.catalogue import dataset_name
from oclbench.data.store import Store
from oclbench.exchange.bundle import identifying_texts, write_bundle, zip_bundle
from oclbench.exchange.matrix import USUAL_TASKS, Choices, Matrix, imported_record, save_alone
from oclbench.exchange.reading import read_matrix
from oclbench.exchange.staging import holds_something, publish, staged
from oclbench.execution.signals import stoppable
from oclbench.records.manifests import Manifest, load_manifests, save_manifests, with_imported
from oclbench.records.record import Record, load_records
from oclbench.support.errors import ArgumentError, InputError
from oclbench.support.files import require_writable
from oclbench.support.reporter import Reporter
from oclbench.workflows.requests import ExportRequest, ImportRequest


@dataclass(frozen=True)
class Imported:
    record: Record
    matrix: Matrix
    tables: list[str]  # those that show it


@dataclass(frozen=True)
class Exported:
    path: Path
    records: int
    identifying: list[str]  # lines that may say who the authors are


def import_matrix(request: ImportRequest, reporter: Reporter) -> Imported:
    matrix = _read(request)
    earlier = [each for each in load_records(request.results)[0].values() if each.imported]
    run = (request.method, request.dataset, request.buffer, request.seed)
    record = imported_record(matrix.rows, *run, earlier, task_aware=matrix.task_aware, task_sizes=matrix.task_sizes)
    if not request.replace and any(each.id == record.id and each.accuracy != record.accuracy for each in earlier):
        reason = f"{record.seed} of '{record.label}' was imported before, with other numbers"
        raise ArgumentError("seed", f"{reason}. Change it, or add {{other}}.", "replace")
    chosen = [_joined(name, record, request, reporter) for name in request.table]

    require_writable(request.results, "results")
    save_alone(record, request.results)
    save_manifests(chosen, request.results)
    if record.label != request.method:
        reporter.warn(f"'{request.method}' spells the name '{record.label}', which was imported before and is kept.")
    for twin in earlier:
        if twin.setup == record.setup and twin.seed != record.seed and twin.accuracy == record.accuracy:
            reporter.warn(f"seed {twin.seed} has the very same numbers. Is {request.file} the file of another seed?")
    manifests = load_manifests(request.results)[0].values()
    placed = [each.name for each in manifests if any(cell.setup == record.setup for cell in each.cells)]
    return Imported(record, matrix, placed or [each.name for each in manifests if with_imported(each, record)])


def _read(request: ImportRequest) -> Matrix:
    choices = Choices(
        request.unit, request.rows, request.order, request.tasks, request.key, request.seed, request.buffer
    )
    try:
        matrix = read_matrix(request.file, choices)
    except InputError as error:
        raise InputError(f"{request.file}: {error}") from None
    tasks = len(matrix.rows)
    if (
        matrix.may_be_cut_short
        and not request.tasks
        and tasks not in USUAL_TASKS.get(dataset_name(request.dataset), ())
    ):
        reason = f"{request.file} ends after {tasks} tasks, and does not say whether the run did"
        raise ArgumentError("tasks", f"{reason}. Give the number of tasks in a whole run.")
    return matrix


def _joined(table: str, record: Record, request: ImportRequest, reporter: Reporter) -> Manifest:
    from oclbench.planning.plan import empty_manifest  # these import torch
    from oclbench.workflows.plugins import load_plugins

    registry, _ = load_plugins(request, reporter)
    stored = list(load_manifests(request.results)[0].values())
    if manifest := with_imported(empty_manifest(table, Store(request.data), registry, stored), record):
        return manifest
    column = f"{record.dataset} with M={record.buffer} and {record.tasks} tasks"
    raise ArgumentError("table", f"{table} has no column for {column}. Check those, or name no table.")


def export(request: ExportRequest, reporter: Reporter) -> Exported:
    out, is_zip = request.out, request.out.suffix.lower() == ".zip"
    if out.resolve().is_relative_to(request.results.resolve()):
        raise ArgumentError("out", f"{out} is inside the results folder. Choose another place.")
    if out.is_file() or (out.is_dir() and (is_zip or holds_something(out))):
        raise ArgumentError("out", f"{out} exists already. Remove it, or choose another name.")
    require_writable(out.parent, "out")
    try:
        with stoppable(), staged(target := out.resolve()) as bundle:
            count, problems = write_bundle(request.results, bundle)
            if (identifying := identifying_texts(bundle)) and not request.allow_identifying:
                listed = "".join(f"\n  {line}" for line in identifying)
                raise InputError(
                    f"Nothing was exported, since these may identify you or be secret:{listed}\n"
                    "Change the originals and repeat `bench run`, or export them as they are with --allow-identifying."
                )
            publish(zip_bundle(bundle) if is_zip else bundle, target)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(error.errno, f"{os.strerror(error.errno)}, so nothing was exported", str(out)) from None
    reporter.left_out(problems)
    return Exported(out, count, identifying)
