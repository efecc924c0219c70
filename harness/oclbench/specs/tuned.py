"""Settings files: what `bench tune` found, for `bench run --settings`."""

import math
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import Field

from oclbench.specs.runs import Setup
from oclbench.specs.tables import SMOKE_BUFFERS, Row, Scenario
from oclbench.support.errors import InputError
from oclbench.support.files import write_text
from oclbench.support.validation import Strict, read_toml
from oclbench.support.values import digest
from oclbench.support.wording import spelling_key

SETTINGS_FORMAT = 1


class Tuned(Strict):
    """The best values for one cell, and what they were found under."""

    method: str
    protocol: str
    dataset: str
    buffer: int = Field(ge=0)
    column: str = ""
    row: dict[str, Any] = {}  # what the table's row fixes, where a method has several
    trials: int
    seeds: list[int]
    first_tasks: int = 0  # if the trials ended after so many tasks
    validation_acc: float
    code: str = ""  # `code_of` the trials; empty if that is not known
    smoke: bool = False
    conditions: dict[str, Any] | None = None  # the table's and the command's settings, and the optimiser; if known
    column_set: dict[str, Any] = {}  # conditions too, but other columns keep their own
    set: dict[str, Any]

    @property
    def subject(self) -> tuple[object, ...]:
        names = map(spelling_key, (self.method, self.protocol, self.dataset, self.column))
        return *names, self.buffer, self.smoke, {spelling_key(key): value for key, value in self.row.items()}

    @property
    def title(self) -> str:
        return f"{self.method} under {self.protocol}, on {self.dataset} with M={self.buffer}"

    def is_under(self, protocol: str) -> bool:
        return spelling_key(self.protocol) == spelling_key(protocol)

    @property
    def values(self) -> dict[str, Any]:
        return (self.conditions or {}) | self.set

    def is_for(self, scenario: Scenario) -> bool:
        """Whether it was tuned in that column, at any buffer size."""
        return self.dataset == scenario.dataset and spelling_key(self.column) == spelling_key(scenario.label)

    def conditions_in(self, scenario: Scenario) -> dict[str, Any]:
        return (self.conditions or {}) | (self.column_set if self.is_for(scenario) else {})

    def is_smoke_for(self, scenario: Scenario) -> bool:
        """An entry with no conditions does not say. A paper's protocol on a smoke run's column gives it away."""
        is_suspect = self.conditions is None and self.protocol != "demo" and scenario.dataset not in SMOKE_BUFFERS
        return self.smoke or (is_suspect and SMOKE_BUFFERS.get(self.dataset) == self.buffer)


class TunedSettings(Strict):
    format: int = Field(SETTINGS_FORMAT, ge=1, le=SETTINGS_FORMAT)
    tuned: list[Tuned] = Field([], fail_fast=True)

    def nearest(self, row: Row, protocol: str, scenario: Scenario, *, smoke: bool = False) -> Tuned | None:
        """What was tuned for this cell; or else for its dataset, or else for the closest buffer size."""
        return min(
            (
                each
                for each in self.tuned
                if (each.method, each.row) == (row.method, row.set)
                and each.is_under(protocol)
                and (smoke or not each.is_smoke_for(scenario))
            ),
            key=lambda each: (
                each.smoke != smoke,
                each.dataset != scenario.dataset,
                spelling_key(each.column) != spelling_key(scenario.label),
                abs(math.log((each.buffer + 1) / (scenario.buffer + 1))),
            ),
            default=None,
        )

    def updated(self, found: list[Tuned]) -> "TunedSettings":
        subjects = [each.subject for each in found]
        return TunedSettings(tuned=[*(each for each in self.tuned if each.subject not in subjects), *found])

    def save(self, path: Path) -> None:
        entries = [each.model_dump(exclude_defaults=True) for each in self.tuned]
        heading = "# Written by `bench tune`, for `bench run --settings`.\n"
        write_text(path, heading + tomli_w.dumps({"format": SETTINGS_FORMAT, "tuned": entries}))


def code_of(setup: Setup) -> str:
    """Changes with the revision, the plug-ins and their input files, but not with comments or layout."""
    files = [content for _, content in setup.input_files]
    return digest([setup.method_revision, sorted(plugin.digest for plugin in setup.plugins), *files])


def load_tuned(path: Path) -> TunedSettings:
    if not path.is_file():
        raise InputError(f"There is no settings file at {path}. `bench tune` writes one.")
    return read_toml(TunedSettings, path)
