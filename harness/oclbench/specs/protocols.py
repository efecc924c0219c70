"""Protocols: what a paper fixes, as blocks of settings that each name their source."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from oclbench.specs.settings import Settings, owner_and_name
from oclbench.specs.tables import MetricName
from oclbench.support.errors import InputError
from oclbench.support.validation import Strict, Texts, read_toml
from oclbench.support.wording import choose, spelling_key, spelt

_FOLDER = Path(__file__).parents[1] / "protocols"


class Block(Strict):
    """Settings for the runs that match all of the given lists."""

    source: str
    methods: Texts | None = None
    datasets: Texts | None = None
    buffers: list[int] | None = None
    networks: Texts | None = None
    set: dict[str, Any]

    @field_validator("set")
    @classmethod
    def _spell_keys(cls, values: dict[str, Any]) -> dict[str, Any]:
        """As `--set` takes them: `Replay-Batch`, or `er.lr` for one method."""
        exact: dict[str, Any] = {}
        for key, value in values.items():
            dotted = {f"{key}.{inner}": value[inner] for inner in value} if isinstance(value, dict) else {key: value}
            for typed, each in dotted.items():
                owner, name = owner_and_name(typed)
                name = spelt(name, Settings.model_fields) or name.replace("-", "_")
                if (full := f"{owner}.{name}" if owner else name) in exact:
                    raise ValueError(f"'{full}' is given twice")
                exact[full] = each
        return exact

    def reaches(self, method: str) -> bool:
        return _is_among(method, self.methods)

    def values_for(self, method: str) -> dict[str, Any]:
        """Its own win over the general ones."""
        return self.values_of("") | self.values_of(method)

    def values_of(self, owner: str) -> dict[str, Any]:
        """Those under the name of a method or an add-on."""
        return dict(self._by_owner.get(_key(owner), {}))

    @cached_property
    def _by_owner(self) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = {}
        for key, value in self.set.items():
            owner, name = owner_and_name(key)
            found.setdefault(_key(owner), {})[name] = value
        return found


class Protocol(Strict):
    metrics: list[MetricName] = Field(["acc", "forgetting"], fail_fast=True)
    spread: Literal["std", "ci95"] = "std"
    blocks: list[Block] = Field(max_length=1000, fail_fast=True)

    def blocks_for(self, methods: list[str], dataset: str, buffer: int, network: str | None = None) -> dict[int, Block]:
        """Those that reach one of `methods`, by number from 1. Give `network` where it is not the protocol's."""
        found, own_network = {}, Settings.model_fields["network"].default
        for number, block in enumerate(self.blocks, 1):
            conditions = (dataset, block.datasets), (buffer, block.buffers), (network or own_network, block.networks)
            if (reached := list(filter(block.reaches, methods))) and all(_is_among(*each) for each in conditions):
                found[number] = block
                own_network = block.values_for(reached[-1]).get("network", own_network)
        return found


class MethodBlock(Block):
    """A method's own settings, which replace a protocol's general ones."""

    optimisers: Texts | None = None  # if given, only where the protocol has one of these
    replay_over: int | Literal["batch_size"] = 0  # only where the replay batch is larger than this

    def suits(self, dataset: str, protocols: Mapping[str, Any], chosen: Mapping[str, Any]) -> bool:
        """`protocols` are the protocol's values for the run, and `chosen` those of its table and flags."""
        usual = {key: field.default for key, field in Settings.model_fields.items()} | dict(protocols)
        values = usual | dict(chosen)
        conditions = (dataset, self.datasets), (values["network"], self.networks), (usual["optimiser"], self.optimisers)
        with suppress(TypeError, ValueError):  # no number, which validation will say
            least = values["batch_size"] if self.replay_over == "batch_size" else self.replay_over
            return float(values["replay_batch"]) > float(least) and all(_is_among(*each) for each in conditions)
        return False


class _MethodBlocks(Strict):
    blocks: list[MethodBlock]


@cache
def method_blocks() -> list[MethodBlock]:
    return read_toml(_MethodBlocks, _FOLDER / "_methods.toml").blocks


def _is_among(value: object, allowed: Sequence[object] | None) -> bool:
    return allowed is None or _key(value) in map(_key, allowed)


def _key(value: object) -> str:
    return spelling_key(str(value))


def protocol_ids() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("[!_]*.toml"))


def is_built_in(name: str) -> bool:
    return not name.lower().endswith(".toml")


def protocol_name(name: str, beside: Path = Path()) -> str:
    """A built-in protocol's id, or a protocol file's path, which counts from the folder `beside`."""
    if is_built_in(name):
        return choose("protocol", name, protocol_ids())
    if not (path := beside / Path(name).expanduser()).is_file():
        raise InputError(f"There is no protocol file at {path}. The built-in ones are: {', '.join(protocol_ids())}.")
    return str(path)


def load_protocol(name: str) -> Protocol:
    name = protocol_name(name)
    path = _FOLDER / f"{name}.toml" if is_built_in(name) else Path(name).resolve()
    return _read(path, path.stat().st_mtime_ns)


@cache
def _read(path: Path, _modified: int) -> Protocol:
    return read_toml(Protocol, path)
