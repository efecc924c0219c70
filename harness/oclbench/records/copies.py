"""Which files count as records: one for each seed of a setup, the newest, wherever it lies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

from oclbench.support.grouping import grouped
from oclbench.support.hashes import digest

if TYPE_CHECKING:
    from oclbench.records.record import Record


class _Copy(NamedTuple):
    path: Path
    record: Record


def counted_records(found: Mapping[Path, Record]) -> tuple[dict[str, Record], list[str]]:
    """By id; and why each other file is left out, unless it only repeats one that counts."""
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
    """Parts of what a setup's id hashes. An imported method may have been typed in several ways."""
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
    """The runs of one setup cannot differ in these, so those that differ from most seeds are damaged."""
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
    """A failure is no result, so it yields to any. Only records that hold no time fall back on their file's."""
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
