"""One search for each cell, by Optuna's TPE.

Nothing is stored but the trials' records. The sampler is seeded, so a repeated command asks for the same trials,
finds them done, and goes on.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from statistics import fmean
from typing import Any, NamedTuple

import optuna
import torch
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from oclbench.planning.keys import canonical, for_method
from oclbench.planning.plan import PlannedCell
from oclbench.planning.resolved_table import ResolvedTable
from oclbench.planning.tuned_rows import require_conditions, starts_from, with_exact_entries, with_tuned_rows
from oclbench.planning.unmatched import Chosen
from oclbench.records.metrics import acc
from oclbench.records.record import Record
from oclbench.specs.runs import RunSpec, Setup
from oclbench.specs.settings import Settings, as_typed, declared, owner_and_name
from oclbench.specs.tables import CellAddress
from oclbench.specs.tuned import Tuned, TunedSettings, code_of
from oclbench.support.advice import flag
from oclbench.support.errors import InputError, argument_error
from oclbench.support.values import grouped
from oclbench.training.device import CPU
from oclbench.training.dry_run import DryRun
from oclbench.training.evaluation import predicting
from oclbench.training.randomness import seeded
from oclbench.training.registry import method_of
from oclbench.training.stream import expected_steps

_RATES = {"sgd": (0.003, 0.3), "adam": (3e-5, 3e-3), "adamw": (3e-5, 3e-3)}
_EDGE = 0.1  # of a range, at each end
# A method's own options are not tried: one may act only on real images, or late in a real stream.
OPTIMISER_SETTINGS = ("optimiser", "lr", "momentum", "weight_decay")
_MOST_STEPS, _LARGEST_BUFFER = 200, 20
_ARE_ALIKE: dict[tuple[str, str], bool] = {}
FIRST_SEED = 1_000_000  # far from any that a table reports
_RANDOM_TRIALS = 8
_MOST_DRAWS = 2000  # if none of these is new, the space is used up


class Scoring(NamedTuple):
    """The settings that every trial has, and that the runs with the tuned values do not."""

    validation: float
    first_tasks: int = 0


class Edge(NamedTuple):
    """The end of a range that a value is close to."""

    side: str
    beyond: float  # the next value outside the range


@dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high`, searched on a log scale if they span a factor of 10."""

    low: float
    high: float
    is_whole: bool

    @property
    def is_log(self) -> bool:
        return self.low > 0 and self.high >= 10 * self.low

    @property
    def distribution(self) -> BaseDistribution:
        if self.is_whole:
            return IntDistribution(int(self.low), int(self.high), log=self.is_log)
        return FloatDistribution(self.low, self.high, log=self.is_log)

    @property
    def extremes(self) -> list[Any]:
        return [self.low, self.high]

    @property
    def size(self) -> float:
        return self.high - self.low + 1 if self.is_whole else math.inf

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high

    def rounded(self, value: float) -> float:
        """To three digits, so that a settings file is readable and run ids do not hang on the last bit."""
        return value if self.is_whole else min(max(float(f"{value:.3g}"), self.low), self.high)

    def edge(self, value: float) -> Edge | None:
        low, at, high = (math.log(each) if self.is_log else each for each in (self.low, value, self.high))
        share = (at - low) / (high - low)
        if share <= _EDGE:
            return Edge("lower", self.low - 1 if self.is_whole else math.nextafter(self.low, -math.inf))
        if share >= 1 - _EDGE:
            return Edge("upper", self.high + 1 if self.is_whole else math.nextafter(self.high, math.inf))
        return None

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"


@dataclass(frozen=True)
class Choices:
    """A list of values to search. It has the same members as a `Range`."""

    extremes: list[Any]

    @property
    def distribution(self) -> BaseDistribution:
        return CategoricalDistribution(self.extremes)

    @property
    def size(self) -> float:
        return len(self.extremes)

    def __contains__(self, value: object) -> bool:
        return value in self.extremes

    def rounded(self, value: Any) -> Any:
        return value

    def edge(self, _value: object) -> None:
        return None

    def __str__(self) -> str:
        return " or ".join(map(as_typed, self.extremes))


Space = dict[str, Range | Choices]


def space_of(setup: Setup, fixed: Collection[str], given: Mapping[str, Any], inherited: Mapping[str, Any]) -> Space:
    """The range of each setting to search. `given` replaces or adds ranges, and what is `fixed` is left out.

    A range that is not given stretches to hold the value that is `inherited` from a host.
    """
    fields = Settings.model_fields | type(setup.options).model_fields
    wanted = {"lr": _RATES[setup.settings.optimiser]} | {
        key: declared(field, "tune") for key, field in fields.items() if declared(field, "tune")
    }
    wanted |= {key: tuple(value) if _are_two_numbers(value) else value for key, value in given.items()}
    space: Space = {}
    for key, values in wanted.items():
        if key in fixed:
            continue
        if isinstance(values, tuple) and _are_two_numbers(values) and values[0] < values[1]:
            held = values if key in given else (*values, inherited.get(key, values[0]))
            space[key] = Range(min(held), max(held), is_whole=fields[key].annotation is int)
        elif isinstance(values, list) and len(values) > 1:
            space[key] = Choices(values)
        else:
            raise InputError(
                f"{setup.method}.{key}: a range is two rising numbers, as in [0.01,1], or a list of choices."
            )
    return space


def _are_two_numbers(values: Any) -> bool:
    return isinstance(values, list | tuple) and len(values) == 2 and all(type(each) in (int, float) for each in values)


def train_alike(one: Setup, other: Setup) -> bool:
    """Whether two setups give bit-identical losses and predictions on noise. False if either fails there."""
    if (key := (one.id, other.id)) not in _ARE_ALIKE:
        _ARE_ALIKE[key] = False
        with suppress(Exception):  # a real error is the trial's to meet and to log
            _ARE_ALIKE[key] = all(map(torch.equal, _outputs(one), _outputs(other)))
    return _ARE_ALIKE[key]


def _outputs(setup: Setup) -> Iterator[torch.Tensor]:
    """Each step's loss, and the predictions after each task. Two of these take turns, so each turn is seeded."""
    method = method_of(setup)
    steps = int(min(expected_steps(setup.settings, setup.data), _MOST_STEPS)) // setup.settings.tasks + 1
    small = replace(
        setup, buffer=min(setup.buffer, _LARGEST_BUFFER), options=setup.options.model_copy(update=method.cheaper)
    )
    learner = DryRun(small, method, CPU).learner
    for task, batches in enumerate(learner.stream.phases):
        for step, rows in enumerate(islice(cycle(batches), steps)):
            with seeded(step, f"step of task {task}", CPU), learner.tracer.diverted() as traced:
                learner.step(rows)
            yield from (values for name, values, _ in traced if name == "loss")
        learner.context.step_in_task = len(batches)  # or the method may leave out its training at the task's end
        with seeded(task, "end of a task", CPU):
            learner.end_task()
            with predicting(learner.method) as predict:
                scores = predict(learner.feed.batch(batches[0]).images)
        yield scores


class Search:
    """The trials of one cell. If `hosts` has values for its host that suit its settings, it starts from those."""

    def __init__(
        self,
        grid: ResolvedTable,
        place: CellAddress,
        scoring: Scoring,
        seeds: int,
        ranges: Mapping[str, Any],
        hosts: TunedSettings | None = None,
    ) -> None:
        self._grid, self._place, self._scoring, self._name = grid, place, scoring, grid.label(place)
        if hosts and (twin := (tuned := with_tuned_rows(grid, hosts)).twins.get(place)):
            with suppress(InputError):
                require_conditions(tuned, twin)
                self._grid, self._place = tuned, twin
        self.row, self._hosts = grid.row_settings(place), self._grid.tunings.get(self._place, ())
        self.seeds = list(range(FIRST_SEED, FIRST_SEED + seeds))
        self.start = self._setup({})
        self.label = f"{self._name} {self.start.data.name} M={self.start.buffer}"

        method = grid.method(place)
        fixed = grid.fixed(place) | for_method(grid.overrides, method)
        self._inherited = {key: value for host in self._hosts for key, value in host.set.items() if key not in fixed}
        self._usual = self.start.settings.model_dump() | self.start.options.model_dump()
        self.space = space_of(self.start, fixed, for_method(ranges, method), self._inherited)
        for key, span in self.space.items():
            for value in span.extremes:
                self._setup({key: value})  # refuses a range that the option does not allow
        # A range that names the method is searched whatever the rehearsal shows, since that is short.
        doubted = [key for key in OPTIMISER_SETTINGS if key in self.space and f"{method.name}.{key}" not in ranges]
        self.ignored = list(filter(self._ignores, doubted))
        self.space = {key: span for key, span in self.space.items() if key not in self.ignored}
        self.size = math.prod(span.size for span in self.space.values())

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        # A round's trials are asked before any is scored. The liar keeps them apart; Optuna 4 leaves it off.
        sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=_RANDOM_TRIALS, constant_liar=True)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        self._study.enqueue_trial({key: value for key in self.space if (value := self._usual[key]) in self.space[key]})
        self._spares = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=1))
        self._asked: list[tuple[optuna.Trial, str]] = []  # in this round, each with its setup's id
        self._trials: dict[str, tuple[dict[str, Any], PlannedCell]] = {}  # by setup id
        self._scores: dict[str, float] = {}

    def _setup(self, values: Mapping[str, Any]) -> Setup:
        return self._grid.setup(self._place, **{**values, **self._scoring._asdict(), "measure": ()})

    def _ignores(self, key: str) -> bool:
        """Whether `key` changes nothing, even under each choice and with each zero weight switched on."""
        switches = [
            {other: value}
            for other, span in self.space.items()
            if other != key and (isinstance(span, Choices) or not self._usual[other])
            for value in span.extremes
        ]
        first, *rest = self.space[key].extremes
        return all(
            train_alike(self._setup(switch | {key: first}), self._setup(switch | {key: value}))
            for switch in ({}, *switches)
            for value in rest
        )

    @property
    def scores(self) -> list[tuple[float, dict[str, Any]]]:
        """The score and the values of each trial that has ended."""
        return [(score, self._trials[setup][0]) for setup, score in self._scores.items()]

    def ask(self, count: int) -> list[PlannedCell]:
        """The next trials, or as many as are left. The very first has the values that the cell starts from.

        Where the sampler repeats a trial, it is told the same score again, and a random new trial runs instead.
        """
        self._asked = []
        for _ in range(int(min(count, self.size - len(self._trials)))):
            trial, values, setup = self._draw(self._study)
            self._asked.append((trial, setup.id))
            for _ in range(_MOST_DRAWS):
                if setup.id not in self._trials:
                    label = f"{self._name}, trial {len(self._trials) + 1},"
                    runs = [RunSpec(setup, seed) for seed in self.seeds]
                    self._trials[setup.id] = values, PlannedCell(label, setup, runs)
                    break
                _, values, setup = self._draw(self._spares)
            else:
                self.size = len(self._trials)
                break
        return [entry for setup, (_, entry) in self._trials.items() if setup not in self._scores]

    def _draw(self, study: optuna.Study) -> tuple[optuna.Trial, dict[str, Any], Setup]:
        trial = study.ask({key: span.distribution for key, span in self.space.items()})
        values = {key: span.rounded(trial.params[key]) for key, span in self.space.items()}
        known = (entry.setup for tried, entry in self._trials.values() if tried == values)
        return trial, values, next(known, None) or self._setup(values)

    def tell(self, records: Mapping[str, Record]) -> None:
        """Scores the trials that were asked for, by their records. A run that diverged scores 0."""
        for setup, (_, entry) in self._trials.items():
            if setup not in self._scores:
                ended = [records[run.id] for run in entry.runs]
                self._scores[setup] = fmean(acc(record.accuracy) if record.status == "done" else 0 for record in ended)
        for trial, setup in self._asked:
            self._study.tell(trial, self._scores[setup])

    def winner(self) -> Tuned:
        """The entry for the best trial. Before any has ended, it is for the values that the cell starts from."""
        score, values = max(self.scores, key=lambda scored: scored[0], default=(0.0, {}))
        grid, place, settings = self._grid, self._place, self._setup(values).settings
        row, values = self.row, self._inherited | values
        stated = {key: value for host in self._hosts for key, value in host.conditions_in(place.scenario).items()}
        stated = {key: value for key, value in (stated | grid.given(place)).items() if value is not None}
        column = {key for host in self._hosts for key in host.column_set} | grid.fixed(place).keys()
        conditions = {key: value for key, value in stated.items() if key not in column}
        conditions |= {key: getattr(settings, key) for key in OPTIMISER_SETTINGS if key != "lr"}
        return Tuned(
            method=self.start.method,
            protocol=grid.protocol_label(place),
            dataset=self.start.data.name,
            buffer=self.start.buffer,
            column=place.scenario.label,
            row=row,
            trials=len(self._scores),
            seeds=self.seeds,
            first_tasks=self._scoring.first_tasks,
            validation_acc=round(score, 2),
            code=code_of(self.start),
            smoke=grid.smoke,
            conditions={key: value for key, value in conditions.items() if key not in row | values},
            column_set={key: value for key, value in stated.items() if key in column - row.keys()},
            set=values,
        )

    def warnings(self) -> list[str]:
        """A warning for each best value near an end of its range, unless the option allows nothing beyond it."""
        found, best = [], self.winner().set
        for key, span in self.space.items():
            if edge := span.edge(best[key]):
                with suppress(InputError):
                    self._setup({key: edge.beyond})
                    found.append(
                        f"{self.label}: the best {key}, {best[key]:g}, is at the {edge.side} edge of its range, "
                        f"{span}. To widen it: {flag('ranges')} '{self.start.method}.{key}=[LOW,HIGH]'"
                    )
        return found


class Campaign:
    """The searches of one command, ordered so that a host's ends first. Other hosts' values come from `earlier`."""

    def __init__(
        self, chosen: Chosen, scoring: Scoring, seeds: int, ranges: Mapping[str, Any], earlier: TunedSettings
    ) -> None:
        first, self.chosen = chosen[0][0], chosen
        ranges = canonical(ranges, [grid.method(place) for grid, place in chosen], first.registry)
        if shared := {owner_and_name(key)[1] for key in (*ranges, *first.overrides)} & set(Scoring._fields):
            raise argument_error(min(shared), "it is the same for all trials, so only this sets it.")
        # Entries of the rows that are searched here are left out, so that a repeated command starts as it first did.
        rows = [(grid.method(at).name, grid.row_settings(at), grid.protocol_label(at)) for grid, at in chosen]
        entries = with_exact_entries(earlier, first.store, first.registry).tuned
        self._hosts = TunedSettings(
            tuned=[each for each in entries if (each.method, each.row, each.protocol) not in rows]
        )
        self._search = partial(Search, scoring=scoring, seeds=seeds, ranges=ranges)

        searches = {number: self._search(*cell, hosts=self._hosts) for number, cell in enumerate(chosen)}
        self.left_out = list(dict.fromkeys(_nothing_to_search(each) for each in searches.values() if not each.space))
        drafts = {number: search.winner() for number, search in searches.items() if search.space}
        if not drafts:
            raise InputError(f"{' '.join(self.left_out)} Give a range with {flag('ranges', '[LOW,HIGH]', 'KEY')}.")
        self._searches: dict[int, Search] = {}  # by the number of the cell
        for number, *others in grouped(drafts, lambda number: repr(drafts[number].subject)).values():
            if any(drafts[other] != drafts[number] for other in others):
                raise InputError(
                    f"{searches[number].label} has other settings in each of these tables, and a settings file holds "
                    f"one entry for it. Tune each table by itself, with its own {flag('out')}."
                )
            self._searches[number] = searches[number]

    @property
    def searches(self) -> list[Search]:
        return list(self._searches.values())

    def stages(self) -> Iterator[list[Search]]:
        """The searches that can run together. Each stage must have ended before the next is asked for."""
        stages = grouped(self._searches, self._rank)
        for rank in sorted(stages):
            self._searches |= {number: self._search(*self.chosen[number], hosts=self._hosts) for number in stages[rank]}
            yield (searches := [self._searches[number] for number in stages[rank]])
            self._hosts = self._hosts.updated([search.winner() for search in searches])

    def _rank(self, number: int) -> tuple[bool, int, int]:
        """A host has fewer hosts than its variants, or else fewer settings. Controls wait for the rows they match."""
        grid, place = self.chosen[number]
        rows = {repr(row): row for each in self.searches for row in [(each.start.method, each.row)]}
        hosts = sum(starts_from(grid, place, *row) for row in rows.values()) - 1
        return bool(grid.table.rows[place.row].equal_compute), hosts, hosts and len(grid.row_settings(place))


def _nothing_to_search(search: Search) -> str:
    reason = f"it ignores {' and '.join(search.ignored)}" if search.ignored else "all its ranges are fixed"
    return f"Nothing to search for {search.label}: {reason}."
