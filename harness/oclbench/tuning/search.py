"""One search for each cell, by Optuna's TPE.

Nothing is stored but the trials' records. The sampler is seeded, so a repeated command asks for the same trials,
finds them done, and goes on.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from statistics import fmean
from typing import Any

import optuna

from oclbench.planning.keys import for_method
from oclbench.planning.plan import PlannedCell
from oclbench.planning.resolved_table import ResolvedTable
from oclbench.planning.tuned_rows import require_conditions, with_tuned_rows
from oclbench.records.metrics import acc
from oclbench.records.record import Record
from oclbench.specs.runs import RunSpec, Setup
from oclbench.specs.tables import CellAddress
from oclbench.specs.tuned import Tuned, TunedSettings, code_of
from oclbench.support.errors import InputError
from oclbench.tuning.ignored import OPTIMISER_SETTINGS, train_alike
from oclbench.tuning.ranges import Choices, space_of

FIRST_SEED = 1_000_000  # far from any that a table reports
_RANDOM_TRIALS = 8
_MOST_DRAWS = 2000  # if none of these is new, the space is used up


class Search:
    """The trials of one cell. If `hosts` has values for its host that suit its settings, it starts from those."""

    def __init__(
        self,
        grid: ResolvedTable,
        place: CellAddress,
        share: float,
        seeds: int,
        ranges: Mapping[str, Any],
        hosts: TunedSettings | None = None,
    ) -> None:
        self._grid, self._place, self._share, self._name = grid, place, share, grid.label(place)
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
        return self._grid.setup(self._place, **{**values, "validation": self._share})

    def _ignores(self, key: str) -> bool:
        """Also under each choice, and with each weight that starts at 0 switched on, since those may bring it in."""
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
        """Of each trial that has ended, with its values."""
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
        """A run that diverged scores 0."""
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
            validation_acc=round(score, 2),
            code=code_of(self.start),
            smoke=grid.smoke,
            conditions={key: value for key, value in conditions.items() if key not in row | values},
            column_set={key: value for key, value in stated.items() if key in column - row.keys()},
            set=values,
        )

    def warnings(self) -> list[str]:
        """For each best value near an end of its range, unless the option allows nothing beyond that end."""
        found, best = [], self.winner().set
        for key, span in self.space.items():
            if edge := span.edge(best[key]):
                with suppress(InputError):
                    self._setup({key: edge.beyond})
                    found.append(
                        f"{self.label}: the best {key}, {best[key]:g}, is at the {edge.side} edge of its range, "
                        f"{span}. To widen it: --range '{self.start.method}.{key}=[LOW,HIGH]'"
                    )
        return found
