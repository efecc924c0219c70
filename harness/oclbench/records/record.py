"""The record: one JSON file that says all there is to know about one run; and where its input files were."""

from __future__ import annotations

import re
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, field_validator, model_validator

from oclbench.specs.input_files import ABSENT, InputFiles, present_digest
from oclbench.specs.runs import DatasetInfo, RunSpec
from oclbench.support.files import write_json
from oclbench.support.formats import Id, Many, read_all, read_each
from oclbench.support.values import digest, grouped, uncollected

INPUT_FORMAT = 1
InputStates = Mapping[tuple[str, str], Literal["same", "changed"]]  # by a setup's id and a file's recorded digest
RECORD_FORMAT = 1
# A confusion matrix after every task would make a record grow with the cube of the tasks.
_MOST_TASKS_KEPT_WHOLE, _MATRICES_KEPT = 20, 5
MOST_CLASSES_CONFUSED = 200  # a record of more has no `class_confusion`
_MOST_CLASSES = 100_000


Status = Literal["done", "failed", "diverged"]
Percent = Annotated[float, Field(ge=0, le=100)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
Seconds = Annotated[float, Field(ge=0, le=1e12)]


class InputPlaces(BaseModel):
    """Where the files that a setup read were. A record has no paths, since they may identify someone."""

    format: int = INPUT_FORMAT
    setup: str
    files: dict[str, str] = {}  # digests by path, which counts from the working folder
    changed: list[str] = []  # in an export, which holds no paths: the digests that were out of date

    def save(self, results: Path) -> None:
        if self.files or self.changed:
            write_json(results / "plugins" / f"{digest(values := self.model_dump())}.input", values)


def input_states(results: Path) -> InputStates:
    """Whether each file still holds what its runs read. Those that are gone are absent."""
    states: dict[tuple[str, str], Literal["same", "changed"]] = {}
    for places in read_all(InputPlaces, results.rglob("*.input"), INPUT_FORMAT)[0]:
        states |= {(places.setup, content): "changed" for content in places.changed}
        for path, content in places.files.items():
            if (now := present_digest(path)) != ABSENT or content == ABSENT:
                is_same = now == content and states.get((places.setup, content)) != "changed"
                states[places.setup, content] = "same" if is_same else "changed"
    return states


class Cost(BaseModel):
    """The time, images and memory that a run used."""

    steps: Count = 0
    train_seconds: Seconds = 0.0
    evaluation_seconds: Seconds = 0.0
    images_forward: Count = 0
    images_backward: Count = 0
    flops: NonNegativeInt | None = None  # of training, if they were counted
    peak_memory_bytes: Count = 0
    kept_bytes: Count = 0


class Execution(BaseModel):
    """How a run was executed. None of it enters the id."""

    device: str
    threads: int
    neighbours: int
    environment: dict[str, str]
    resumes: int = 0
    graphed_steps: int | None = None  # None without --graphs
    tf32: bool | None = None  # whether any convolution could use it; None where that was not recorded


class Trace(BaseModel):
    """Means over windows of steps; `steps` holds each window's end. None marks no value."""

    steps: Many[Count]
    values: Many[Many[FiniteFloat | None]]


class Anytime(BaseModel):
    """An evaluation between steps, on each task begun so far."""

    step: int
    accuracy: Many[Percent]


class Measured(BaseModel):
    """A metric that was taken from the model: after the last task, or after each. None marks no finite value."""

    title: str
    higher_is_better: bool
    values: Many[FiniteFloat | None] = Field(min_length=1)


class Record(BaseModel):
    """One run: what was asked for, how it ended, and what it measured. docs/formats.md lists the keys."""

    most_values: ClassVar[int] = 11_000_000

    format: int = RECORD_FORMAT
    id: Id
    status: Status
    method: str
    dataset: str = Field(max_length=160)  # a report's files are named by it
    buffer: Count
    seed: int
    accuracy: Many[Many[Percent]] = []
    anytime: Many[Anytime] = []
    error: str | None = None
    setup: str
    revisions: dict[str, int]
    plugins: dict[str, str] = {}  # the digest of each one's code, by name
    input_files: dict[str, str] = {}  # likewise, of the files that they declare or import
    other_inputs: dict[str, str] = {}  # and of those that they were seen to read, which are not in the id
    imported: bool = False
    label: str = ""  # of an imported method, as it was typed
    task_aware: bool = False  # an imported run's accuracies were measured with task identities
    # Plain dictionaries, so that a record opens whatever becomes of the settings' classes.
    settings: dict[str, Any]
    options: dict[str, Any]
    data: DatasetInfo
    class_order: Many[Many[Count]] = []
    task_confusion: Many[Many[Many[Count]]] = []  # a matrix with j rows is after task j
    class_correct: Many[Many[Count]] = []
    class_total: Many[Count] = []
    class_confusion: Many[Many[Count]] = []  # at the end: true class × predicted class
    within_task: Many[Many[Percent]] = []  # as `accuracy`, with each image's answer chosen among its task's classes
    other_accuracy: dict[str, Many[Many[Percent]]] = {}  # of the method's other predictors, by name
    measured: dict[str, Measured] = {}
    traces: dict[str, Trace] = {}
    cost: Cost = Cost()
    execution: Execution | None = None
    # When it was first saved: None until it is read back, and 0 if its file does not say.
    created: FiniteFloat | None = Field(None, exclude=True)
    is_shipped: bool = Field(False, exclude=True)  # it came with the package, and is in no results folder

    @property
    def tasks(self) -> int:
        """The number of tasks. An imported run has no class order, so its matrix gives it."""
        return len(self.accuracy[-1]) if self.imported and self.accuracy else len(self.class_order)

    @field_validator("data", mode="before")
    @classmethod
    def _check_size(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(order := data.get("listed_order"), list) and order[_MOST_CLASSES:]:
            raise ValueError(f"it lists over {_MOST_CLASSES:,} classes")
        return data

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.dataset != self.data.name:
            raise ValueError("its dataset is not the one that its data describes")
        if any(len(trace.steps) != len(trace.values) for trace in self.traces.values()):
            raise ValueError("one of its traces lacks the values for some steps")
        if self.status == "done":
            self._check_results()
        return self

    def _check_results(self) -> None:
        lengths, tasks = [len(row) for row in self.accuracy], self.tasks
        if not tasks or lengths not in (list(range(1, tasks + 1)), [tasks]):
            raise ValueError("its accuracy matrix does not cover its tasks")
        if not all(0 < len(each.accuracy) <= tasks for each in self.anytime):
            raise ValueError("its anytime evaluations do not fit its tasks")
        if matrices := self.task_confusion:
            widths = {len(row) for matrix in matrices for row in matrix}
            if widths != {tasks} or len(matrices[-1]) != tasks or not all(map(any, matrices[-1])):
                raise ValueError("its task_confusion does not cover its tasks")
        if self.class_total and any(len(row) != len(self.class_total) for row in self.class_correct):
            raise ValueError("its class_correct does not cover its classes")
        if any(len(row) != len(self.class_confusion) for row in self.class_confusion):
            raise ValueError("its class_confusion is not square")
        if any(
            list(map(len, matrix)) != lengths
            for matrix in filter(None, [self.within_task, *self.other_accuracy.values()])
        ):
            raise ValueError("its further accuracy matrices do not cover its tasks")

    @classmethod
    def of(cls, spec: RunSpec, status: Status, **outcome: Any) -> Self:
        setup = spec.setup
        matrices, tasks = outcome.get("task_confusion", []), setup.settings.tasks
        outcome["task_confusion"] = [each for each in matrices if each and keeps_confusion(len(each), tasks)]
        return cls(
            id=spec.id,
            status=status,
            method=setup.method,
            dataset=setup.data.name,
            buffer=setup.buffer,
            seed=spec.seed,
            setup=setup.id,
            revisions=setup.revisions,
            plugins={plugin.name: plugin.digest for plugin in setup.plugins},
            input_files=_by_name(setup.input_files),
            other_inputs=_by_name(setup.undeclared_files()),
            settings=setup.settings.model_dump(mode="json"),
            options=setup.options.model_dump(mode="json"),
            data=setup.data,
            **outcome,
        )

    @property
    def outcome(self) -> str:
        """A digest of what the run came to. It ties a kept model to its record."""
        return digest([self.accuracy, self.model_dump(mode="json", include={"traces"})])

    def has_same_inputs(self, states: InputStates) -> bool:
        """Whether the files that it read, and that its id does not cover, are known to be unchanged."""
        return all(states.get((self.setup, content)) == "same" for content in self.other_inputs.values())

    def save(self, results: Path) -> Path | None:
        """Replaces the run's earlier record, unless this is a failure and that is a result. Returns the new file.

        Each file is named by its time too, so that two folders with the same run merge, by copying or by git.
        Only a new record is dated. One that was read and is saved elsewhere, as in an export, tells no time.
        """
        folder = _folder(results, self.dataset, self.method)
        earlier = list(folder.glob(f"*-{self.id}.json"))
        if self.status == "failed" and any(each.status != "failed" for each in _read(earlier)[0].values()):
            return None
        dated = {"created": time.time()} if self.created is None else {}
        path = folder / f"m{self.buffer}-seed{self.seed}{f'-{digest(dated)[:6]}' * bool(dated)}-{self.id}.json"
        write_json(path, self.model_dump(mode="json") | dated)
        for replaced in set(earlier) - {path}:
            replaced.unlink(missing_ok=True)
        return path


def _by_name(files: InputFiles) -> dict[str, str]:
    named: dict[str, str] = {}
    for number, (path, content) in enumerate(files, 1):
        name = Path(path).name
        named[f"{name} ({number})" if name in named else name] = content
    return named


def keeps_confusion(task: int, tasks: int) -> bool:
    """Whether a record keeps the task confusion after `task` (from 1). Of many tasks, it keeps only a few."""
    kept = (tasks * part // _MATRICES_KEPT for part in range(1, _MATRICES_KEPT + 1))
    return tasks <= _MOST_TASKS_KEPT_WHOLE or task in kept


def _folder(results: Path, dataset: str, method: str) -> Path:
    return results.joinpath(*(re.sub(r"[^\w+-]", "-", name) for name in (dataset, method)))


def saved_record(spec: RunSpec, results: Path) -> Record | None:
    """The record that counts among those where `save` puts them, unless a file that its run read has changed."""
    setup = spec.setup
    found = _read(list(_folder(results, setup.data.name, setup.method).glob(f"*-{spec.id}.json")))[0]
    record = counted_records(found)[0].get(spec.id)
    return record if record and (not record.other_inputs or record.has_same_inputs(input_states(results))) else None


def _read(paths: list[Path]) -> tuple[dict[Path, Record], list[str]]:
    found, problems = read_each(Record, paths, RECORD_FORMAT)
    for record in found.values():
        record.created = record.created or 0
    return found, problems


def _is_wandbs(path: Path) -> bool:
    return path.parent.name == "files" and path.parent.parent.parent.name == "wandb"


def load_records(results: Path) -> tuple[dict[str, Record], list[str]]:
    """Every run under `results` by id, in its newest copy; and why each file that was left out was."""
    with uncollected():
        found, problems = _read([path for path in results.rglob("*.json") if not _is_wandbs(path)])
    records, conflicts = counted_records(found)
    return records, problems + conflicts


class _Copy(NamedTuple):
    path: Path
    record: Record


def counted_records(found: Mapping[Path, Record]) -> tuple[dict[str, Record], list[str]]:
    """The one record that counts for each run, by id; and why each file that is no mere copy is left out."""
    copies, problems = [_Copy(*item) for item in found.items()], list[str]()
    for describe in (_what_ran, _shape):
        copies = [each for group in _grouped(copies, _setup) for each in _agreeing(group, describe, problems)]
    for identity in (lambda record: (record.setup, record.seed), lambda record: record.id):
        copies = [_newest(group, problems) for group in _grouped(copies, identity)]
    return {record.id: record for _, record in sorted(copies, key=lambda copy: copy.path)}, sorted(problems)


def _grouped(copies: Iterable[_Copy], key: Callable[[Record], Hashable]) -> Iterable[list[_Copy]]:
    return grouped(copies, lambda copy: key(copy.record)).values()


def _setup(record: Record) -> str:
    return record.setup


def _what_ran(record: Record) -> dict[str, Any]:
    """The facts in which a setup's records must agree. An imported method may have been typed in several ways."""
    return {
        "method": "" if record.imported else record.method,
        "dataset": record.dataset,
        "buffer": record.buffer,
        "data fingerprint": record.data.fingerprint,
        "revisions": sorted(record.revisions.items()),
    }


def _shape(record: Record) -> dict[str, Any]:
    return {"number of tasks": record.tasks, "accuracy rows": len(record.accuracy)} if record.status == "done" else {}


def _agreeing(copies: list[_Copy], describe: Callable[[Record], dict[str, Any]], problems: list[str]) -> list[_Copy]:
    """The copies that agree with most seeds of their setup. The others are damaged, and are added to `problems`."""
    described = [(copy, facts) for copy in copies if (facts := describe(copy.record))]
    votes = Counter(text for text, _ in {(repr(facts), copy.record.seed) for copy, facts in described})
    if len(votes) < 2:
        return copies
    # In a tie, the file that was changed last is the suspect.
    witness, usual = max(described, key=lambda each: (votes[repr(each[1])], -_modified(each[0].path), repr(each[1])))
    odd = {copy.path: [key for key in usual if facts[key] != usual[key]] for copy, facts in described if facts != usual}
    problems += [
        f"{path}: it has the setup of {witness.path}, but differs in its {' and '.join(keys)}."
        for path, keys in odd.items()
    ]
    return [copy for copy in copies if copy.path not in odd]


def _newest(copies: list[_Copy], problems: list[str]) -> _Copy:
    *others, chosen = sorted(copies, key=_rank) if copies[1:] else copies
    kept = chosen.record
    for path, record in others:
        if (record.id, record.setup, record.seed) != (kept.id, kept.setup, kept.seed):
            problems.append(f"{path}: a copy of the run in {chosen.path}, under another id or seed.")
        elif record.status != "failed" and _result(record) != _result(kept):
            problems.append(
                f"{path}: an older copy of a run, with other results ({_brief(record)}). "
                f"The newest counts: {chosen.path} ({_brief(kept)})."
            )
    return chosen


def _rank(copy: _Copy) -> tuple[bool, bool, float, float, str]:
    """Sorts copies so that the last counts: any result over a failure, then the newest."""
    path, record = copy
    has_own_id = record.id == digest({"setup": record.setup, "seed": record.seed})
    return record.status != "failed", has_own_id, record.created or 0, _modified(path), repr(_result(record))


def _modified(path: Path) -> float:
    with suppress(OSError):  # it may have been moved since it was read
        return path.stat().st_mtime
    return 0


def _result(record: Record) -> tuple[object, ...]:
    return record.status, record.accuracy, record.anytime


def _brief(record: Record) -> str:
    return f"Acc {fmean(record.accuracy[-1]):.2f}" if record.status == "done" else record.status
