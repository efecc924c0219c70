"""What is settled before any run starts, so that a mistake costs seconds and not a place in a queue."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from oclbench.api.backbones import backbone_notes, ready_backbones
from oclbench.data.catalogue import Download
from oclbench.data.prepare import locate, prepare
from oclbench.data.store import Store
from oclbench.execution.estimate import life_size_key
from oclbench.execution.job import JobConfig
from oclbench.execution.resources import Resources
from oclbench.execution.workspace import Workspace
from oclbench.planning.cells import choose_cells, completed
from oclbench.records.kept import archive_plugins
from oclbench.specs.plugins import describe_error
from oclbench.specs.runs import Setup
from oclbench.specs.selection import Selection
from oclbench.specs.tables import ILLUSTRATIONS, load_table, table_id, table_ids
from oclbench.support.errors import InputError, MissingDataError, require_extra
from oclbench.support.files import require_writable
from oclbench.support.reporter import Reporter
from oclbench.training.device import CPU
from oclbench.training.dry_run import DryRun, require_first_step, require_fit, require_hooks_called, require_measurable
from oclbench.training.pair import Pair
from oclbench.training.registry import Registry, load_registry, method_of

_PROTOCOLS_OF_ALL = ("fairocl", "pocl", "demo")  # scripts rely on what the table `all` costs


class Preflight:
    """Loads a command's plug-ins and readies its folders and data. `results` is where the runs' own records go."""

    def __init__(self, selection: Selection, resources: Resources, reporter: Reporter, results: Path) -> None:
        self._resources, self._reporter = resources, reporter
        for logger in resources.log:
            require_extra(logger, logger, f"Logging to {logger}")
        every = [*(name for name in table_ids() if load_table(name).protocol in _PROTOCOLS_OF_ALL), *ILLUSTRATIONS]
        names = [each for name in selection.tables for each in (every if name.lower() == "all" else [name])]
        selection = completed(selection.but(tables=names, plugins=load_registry(selection.plugins, reporter).plugins))
        self.illustrations = list(dict.fromkeys(table_id(name) for name in names if table_id(name) in ILLUSTRATIONS))
        self.selection = selection.but(tables=[name for name in names if table_id(name) not in ILLUSTRATIONS])
        self.config = JobConfig(
            Store(resources.data),
            Workspace(results, resources.checkpoints),
            resources.checkpoint_every,
            resources.keep_checkpoints,
            resources.graphs,
            tuple(dict.fromkeys(resources.log)),
        )

    def data_notes(self, setups: Sequence[Setup]) -> list[str]:
        origins, unavailable = self._locate(setups)
        backbones = backbone_notes(setups, offline=self._resources.offline)
        return [*unavailable.values(), *(f"{name} will be prepared first." for name in origins), *backbones]

    def require_data(self, setups: Sequence[Setup]) -> None:
        """Refuses if a dataset is neither prepared nor to be had."""
        if unavailable := self._locate(setups)[1]:
            _, chosen = choose_cells(self.selection, self.config.store)
            asked = dict.fromkeys(place.scenario.dataset for _, place in chosen)
            raise MissingDataError(list(unavailable.values()), [name for name in asked if name not in unavailable])

    def make_ready(self, setups: Sequence[Setup]) -> bool:
        """The folders, datasets and backbones. True if one was prepared: run ids depend on it, so plan again."""
        resources, store = self._resources, self.config.store
        self.require_data(setups)
        origins, _ = self._locate(setups)
        require_writable(resources.results, "results")
        Workspace(resources.results).hide_from_git()
        if resources.checkpoints:
            require_writable(resources.checkpoints, "checkpoints")
        for setup in {(setup.data.name, setup.settings.validation): setup for setup in setups}.values():
            if setup.data.name not in origins:
                store.check(setup)
        has_new_weights = ready_backbones(setups, self._reporter, offline=resources.offline)
        for name, origin in origins.items():
            prepare(name, origin, store, self._reporter, if_missing=True)
        return bool(origins) or has_new_weights

    def archive_plugins(self, setups: Iterable[Setup]) -> None:
        archive_plugins((plugin for setup in setups for plugin in setup.plugins), self._resources.results)

    def _locate(self, setups: Iterable[Setup]) -> tuple[dict[str, Path | Download], dict[str, str]]:
        """Where each unprepared dataset can be had, and what to supply for those that cannot."""
        origins, unavailable, store = {}, {}, self.config.store
        for name in dict.fromkeys(setup.data.name for setup in setups):
            if not store.is_ready(name):
                try:
                    origins[name] = locate(name, store, offline=self._resources.offline)
                except InputError as error:
                    unavailable[name] = str(error)
        return origins, unavailable


@contextmanager
def one_thread() -> Iterator[None]:
    """Tiny tensors are faster so. A notebook gets its own setting back."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@one_thread()  # on a busy login node, threads wait for each other far longer than these steps take
def try_out(setups: Iterable[Setup]) -> None:
    """Sets each method up on a plug-in's or a pretrained network, and takes a few steps of each pair."""
    for setup in {life_size_key(setup): setup for setup in setups}.values():
        method = method_of(setup)
        if setup.backbone or setup.settings.network in Registry(setup.plugins).architectures:
            with _refusing(f"{method.title} on the network {setup.settings.network}"):
                learner = DryRun(setup, method, CPU, life_size=True).learner
                if setup.backbone and setup.plugins:
                    require_first_step(learner)
        with _refusing(method.title):
            require_hooks_called(method)
            if issubclass(method, Pair):
                require_fit(setup, method)
        with _refusing(f"A metric of {method.title}"):
            require_measurable(setup, method)


@contextmanager
def _refusing(where: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        reason = error if isinstance(error, InputError) else describe_error(error)
        raise InputError(f"{where}: {reason}") from None
