"""The settings of a plan's cells, each said once, and where they come from."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from oclbench.cli.views.layout import heading, wrapped
from oclbench.specs.typed import as_assignments, as_typed
from oclbench.support.grouping import grouped

if TYPE_CHECKING:
    from oclbench.planning.plan import PlannedCell

Values = dict[str, str]
_MOST_CELLS_WITH_SOURCES = 50  # beyond this they would push the plan off the screen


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
