"""What is settled before any run starts, so that a mistake costs seconds and not a place in a queue."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from oclbench.data.catalogue import Download
from oclbench.data.prepare import locate, prepare
from oclbench.data.store import Store
from oclbench.execution.estimate import life_size_key
from oclbench.execution.job import JobConfig
from oclbench.execution.workspace import Workspace
from oclbench.planning.request import Request, choose_cells
from oclbench.records.illustrations import ILLUSTRATIONS
from oclbench.records.plugin_archive import archive_plugins
from oclbench.specs.plugins import describe_error
from oclbench.specs.runs import Setup
from oclbench.specs.tables import load_table, table_id, table_ids
from oclbench.support.errors import InputError, MissingDataError, require_extra
from oclbench.support.files import require_writable
from oclbench.support.reporter import Reporter
from oclbench.training.device import CPU
from oclbench.training.dry_run import DryRun, require_first_step, require_fit
from oclbench.training.pair import Pair
from oclbench.training.registry import Registry, method_of
from oclbench.workflows.backbones import backbone_notes, ready_backbones
from oclbench.workflows.plugins import load_plugins
from oclbench.workflows.requests import RunRequest, TrainingRequest
from oclbench.workflows.threads import one_thread

_PROTOCOLS_OF_ALL = ("fairocl", "pocl", "demo")  # scripts rely on what the table `all` costs


class Preflight:
    """Shared by `run` and `tune`. `results` is where the runs' own records go."""

    def __init__(self, request: TrainingRequest, reporter: Reporter, results: Path) -> None:
        self._request, self._reporter = request, reporter
        for logger in request.log:
            require_extra(logger, logger, f"Logging to {logger}")
        registry, self._files = load_plugins(request, reporter)
        every = [*(name for name in table_ids() if load_table(name).protocol in _PROTOCOLS_OF_ALL), *ILLUSTRATIONS]
        self.cells = Request(
            tables=[each for name in request.table for each in (every if name.lower() == "all" else [name])],
            protocol=request.protocol,
            methods=request.method,
            datasets=request.dataset,
            buffers=request.buffer,
            overrides=request.settings | ({"precision": request.precision} if request.precision else {}),
            add_ons=request.add_ons,
            equal_compute=isinstance(request, RunRequest) and request.equal_compute,
            keep_models=isinstance(request, RunRequest) and request.keep_model,
            smoke=request.smoke,
            registry=registry,
        ).completed()
        self.config = JobConfig(
            Store(request.data),
            Workspace(results, request.checkpoints),
            request.checkpoint_every,
            request.keep_checkpoints,
            request.graphs,
            tuple(dict.fromkeys(request.log)),
        )

    def data_notes(self, setups: Sequence[Setup]) -> list[str]:
        origins, unavailable = self._locate(setups)
        backbones = backbone_notes(setups, offline=self._request.offline)
        return [*unavailable.values(), *(f"{name} will be prepared first." for name in origins), *backbones]

    def require_data(self, setups: Sequence[Setup]) -> None:
        """Refuses if a dataset is neither prepared nor to be had."""
        if unavailable := self._locate(setups)[1]:
            tables = [name for name in self.cells.tables if table_id(name) not in ILLUSTRATIONS]
            _, chosen = choose_cells(replace(self.cells, tables=tables), self.config.store)
            asked = dict.fromkeys(place.scenario.dataset for _, place in chosen)
            raise MissingDataError(list(unavailable.values()), [name for name in asked if name not in unavailable])

    def make_ready(self, setups: Sequence[Setup]) -> bool:
        """The folders, datasets and backbones. True if one was prepared: run ids depend on it, so plan again."""
        request, store = self._request, self.config.store
        self.require_data(setups)
        origins, _ = self._locate(setups)
        require_writable(request.results, "results")
        Workspace(request.results).hide_from_git()
        if request.checkpoints:
            require_writable(request.checkpoints, "checkpoints")
        for setup in {(setup.data.name, setup.settings.validation): setup for setup in setups}.values():
            if setup.data.name not in origins:
                store.check(setup)
        has_new_weights = ready_backbones(setups, self._reporter, offline=request.offline)
        for name, origin in origins.items():
            prepare(name, origin, store, self._reporter, if_missing=True)
        return bool(origins) or has_new_weights

    def archive_plugins(self, setups: Iterable[Setup]) -> None:
        archive_plugins((plugin for setup in setups for plugin in setup.plugins), self._files, self._request.results)

    def _locate(self, setups: Iterable[Setup]) -> tuple[dict[str, Path | Download], dict[str, str]]:
        """Where each unprepared dataset can be had, and what to supply for those that cannot."""
        origins, unavailable, store = {}, {}, self.config.store
        for name in dict.fromkeys(setup.data.name for setup in setups):
            if not store.is_ready(name):
                try:
                    origins[name] = locate(name, store, offline=self._request.offline)
                except InputError as error:
                    unavailable[name] = str(error)
        return origins, unavailable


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
        if issubclass(method, Pair):
            with _refusing(method.title):
                require_fit(setup, method)


@contextmanager
def _refusing(where: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        reason = error if isinstance(error, InputError) else describe_error(error)
        raise InputError(f"{where}: {reason}") from None
