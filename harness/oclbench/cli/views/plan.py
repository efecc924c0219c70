"""Shows a schedule: what will run, with which settings, and for how long."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Console

from oclbench.cli.views.output import NARROW, heading, print_lines, table, text_width, wrapped
from oclbench.specs.settings import as_assignments, as_typed
from oclbench.support.values import grouped
from oclbench.support.wording import counted, duration

if TYPE_CHECKING:
    from oclbench.execution.schedule import Schedule
    from oclbench.planning.plan import PlannedCell

_DAY = 86400
Values = dict[str, str]
_MOST_CELLS_WITH_SOURCES = 50  # beyond this they would push the plan off the screen


def as_json(schedule: Schedule, notes: Sequence[str]) -> dict[str, Any]:
    return {
        "to_run": len(schedule.missing),
        "estimated_seconds": schedule.wall_seconds if schedule.seconds or not schedule.missing else None,
        "savings": {way: usual - cheaper for way, (usual, cheaper) in schedule.savings.items()},
        "data_notes": notes,
        "runs": schedule.rows(),
    }


def print_plan(console: Console, schedule: Schedule) -> None:
    """As a command that trains begins."""
    print_lines(console, [_count(schedule), *_datasets(schedule), *_data_notes(schedule)])


def print_time(console: Console, schedule: Schedule) -> None:
    print_lines(console, _time(schedule, text_width(NARROW)))


def print_preview(console: Console, schedule: Schedule, notes: Sequence[str]) -> None:
    """A dry run: how much and how long, what stands in the way, and then the details."""
    width = text_width(NARROW)
    lines = heading(_count(schedule), width)
    if schedule.slots and schedule.missing:  # or they will run elsewhere
        lines += _time(schedule, width)
    lines += [line for note in _data_notes(schedule) for line in wrapped(note.strip(), width, lead="  ", hang=4)]
    for note in notes:
        text, *commands = note.splitlines()  # a command is never wrapped, so that it can be copied
        lines += ["", *wrapped(text, width), *commands]
    if schedule.plan.entries:
        lines += ["", *_grid(schedule, width), "", *settings_lines(schedule.plan.entries, width)]
    print_lines(console, lines)


def _count(schedule: Schedule) -> str:
    total, count = len(schedule.plan.runs), len(schedule.missing)
    return f"Plan: {counted(total, 'run')}; {total - count:,} done, {count:,} to run."


def _data_notes(schedule: Schedule) -> list[str]:
    notes = {setup.data.name: setup.data.caveats for setup in schedule.setups}
    return [f"  {name}: {note}." for name, note in notes.items() if note]


def _time(schedule: Schedule, width: int) -> list[str]:
    seconds, slots = schedule.wall_seconds, schedule.slots[: len(schedule.missing)]
    gpus = {slot.gpu for slot in slots} - {None}
    jobs = f"{counted(len(slots), 'job')} of {counted(slots[0].threads, 'thread')}"
    slower = dict.fromkeys(each.label for each in schedule.plan.entries if each.setup.id in schedule.underestimated)
    time = f"{'over' if slower else 'roughly'} {duration(seconds)}" if schedule.seconds else "unknown"
    lines = [f"Time: {time}, as {jobs} on {counted(len(gpus), 'GPU') if gpus else 'the CPU'}."]
    if slower:
        lines += wrapped(f"{', '.join(slower)}: passes over the whole buffer are left out, and can take hours.", width)
    for way, (usual, cheaper) in schedule.savings.items():
        lines += wrapped(f"With {way}, those runs would take {duration(cheaper)} in all, not {duration(usual)}.", width)
    if seconds > _DAY and len(schedule.missing) > 1:  # a single run cannot be narrowed or spread
        lines += _advice(schedule, width)
    return lines


def _datasets(schedule: Schedule) -> list[str]:
    lines = []
    for dataset in dict.fromkeys(setup.data.name for setup in schedule.setups):
        runs = [run for run in schedule.missing if run.setup.data.name == dataset]
        methods, buffers, seeds = (
            ", ".join(map(str, dict.fromkeys(values)))
            for values in zip(*((run.setup.method, run.setup.buffer, run.seed) for run in runs), strict=True)
        )
        lines.append(f"  {dataset}: {methods}; buffer {buffers}; seeds {seeds}")
    return lines


def _grid(schedule: Schedule, width: int) -> list[str]:
    """The runs to do, as methods by datasets."""
    to_run, entries = Counter(run.setup.id for run in schedule.missing), schedule.plan.entries
    setups, buffers = defaultdict[tuple[str, str], set[str]](set), defaultdict[str, dict[int, None]](dict)
    for entry in entries:
        setups[entry.label, entry.setup.data.name].add(entry.setup.id)
        buffers[entry.setup.data.name][entry.setup.buffer] = None

    def cell(ids: set[str]) -> str:
        if not (count := sum(to_run[each] for each in ids)):
            return "done" if ids else "–"
        seconds = sum(to_run[each] * schedule.seconds.get(each, 0) for each in ids)
        over = "over " if ids & schedule.underestimated else ""
        return f"{count} × {over}{duration(seconds / count)}" if seconds else str(count)

    labels = dict.fromkeys(entry.label for entry in entries)
    lines = heading("Runs to do" + ", and the mean time of one" * bool(schedule.seconds), width)
    lines += table(["Method", *buffers], ([each, *(cell(setups[each, name]) for name in buffers)] for each in labels))
    sizes = "; ".join(f"{name} M={','.join(map(str, own))}" for name, own in buffers.items())
    return lines + wrapped(f"Buffer sizes: {sizes}.", width, hang=4)


def _advice(schedule: Schedule, width: int) -> list[str]:
    setup = min(schedule.setups, key=lambda each: (each.id in schedule.underestimated, schedule.seconds[each.id]))
    narrow = f"--method {setup.method} --dataset {setup.data.name} --buffer {setup.buffer} --seeds 1"
    return [
        *heading("This plan would take days on this machine. To narrow it, add for example:", width),
        *wrapped(f"{narrow}    one run, roughly {duration(schedule.seconds[setup.id])}", width, lead="  ", hang=6),
        "  --smoke    the same rows on the embedded digits, in minutes",
        "  --executor slurm, or --shard I/N, to spread it over a cluster",
        "You can stop at any time, and go on later.",
    ]


def settings_lines(entries: Sequence[PlannedCell], width: int) -> list[str]:
    """The usual values; then where a dataset, a method, or a method in some of its columns departs from them."""
    usual = _usual(map(_settings, entries))
    by_dataset = {
        name: _usual(map(_settings, own)) for name, own in grouped(entries, lambda each: each.setup.data.name).items()
    }
    lines = [*heading("Settings. A later line overrides an earlier one.", width), *_line("Usual", usual, width)]
    for name, values in by_dataset.items():
        lines += _line(name, _without(values, usual), width)
    for label, own in grouped(entries, lambda each: each.label).items():
        lines += _method(label, own, {name: usual | values for name, values in by_dataset.items()}, width)
    return [*lines, "", *_sources(entries, width)]


def _method(label: str, entries: Sequence[PlannedCell], said: dict[str, Values], width: int) -> list[str]:
    """`said` holds what the lines above give each dataset."""

    def own(entry: PlannedCell) -> Values:
        return _without(_settings(entry) | _typed(entry.setup.options.identity()), said[entry.setup.data.name])

    first, *others = map(own, entries)
    shared = {key: text for key, text in first.items() if all(each.get(key) == text for each in others)}
    rest = grouped(entries, lambda entry: _assignments(_without(own(entry), shared)))
    lines = wrapped(_assignments(shared), width, lead=f"{label}: ", hang=4) if shared or any(rest) else []
    for text, some in rest.items():
        where = _columns(some, entries) or "some columns"
        lines += wrapped(f"on {where}: {text}", width, lead="  ", hang=4) if text else []
    return lines


def _sources(entries: Sequence[PlannedCell], width: int) -> list[str]:
    if len(entries) > _MOST_CELLS_WITH_SOURCES:
        return wrapped("For the source of each value, add --dataset or --method, or --json.", width)
    values, users = defaultdict[str, dict[str, None]](dict), defaultdict[str, dict[int, "PlannedCell"]](dict)
    for number, entry in enumerate(entries):
        resolved = entry.setup.settings.model_dump(mode="json") | entry.setup.options.model_dump(mode="json")
        for key, source in entry.sources.items():
            values[source] |= dict.fromkeys(as_assignments({key: resolved[key]}))
            users[source][number] = entry
    lines = heading("Where these come from. All others are the defaults.", width)
    everyone = dict.fromkeys(entry.label for entry in entries)
    for source, assignments in values.items():
        own = list(users[source].values())
        labels = dict.fromkeys(entry.label for entry in own)
        others = [label for label in everyone if label not in labels]
        who = f"all but {', '.join(others)}" if len(others) < len(labels) else ", ".join(labels)
        where = _columns(own, [entry for entry in entries if entry.label in labels])
        scope = f", for {who}" * bool(others) + f", on {where}" * bool(where)
        lines += wrapped(f"{source}{scope}: {' '.join(assignments)}", width, hang=4)
    return lines


def _columns(some: Sequence[PlannedCell], among: Sequence[PlannedCell]) -> str:
    """Names the datasets of `some`, with their buffer sizes unless it has them all. Empty if it has every column."""
    own, every = (
        {
            name: list(dict.fromkeys(str(each.setup.buffer) for each in group))
            for name, group in grouped(entries, lambda each: each.setup.data.name).items()
        }
        for entries in (some, among)
    )
    if own == every:
        return ""
    return ", ".join(name + f" M={','.join(sizes)}" * (sizes != every[name]) for name, sizes in own.items())


def _settings(entry: PlannedCell) -> Values:
    return _typed(entry.setup.settings.identity())


def _typed(values: dict[str, object]) -> Values:
    return {key: as_typed(value) for key, value in values.items()}


def _usual(settings: Iterable[Values]) -> Values:
    first, *rest = settings
    keys = [key for key in first if all(key in each for each in rest)]
    return {key: Counter(each[key] for each in (first, *rest)).most_common(1)[0][0] for key in keys}


def _without(values: Values, said: Values) -> Values:
    return {key: text for key, text in values.items() if said.get(key) != text}


def _assignments(values: Values) -> str:
    return " ".join(as_assignments(values))


def _line(name: str, values: Values, width: int) -> list[str]:
    return wrapped(_assignments(values), width, lead=f"{name}: ", hang=4) if values else []
