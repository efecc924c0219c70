"""Finds methods, add-ons, networks, buffer policies and metrics by name. Any such class with a `name` is one."""

import pkgutil
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec
from inspect import isabstract
from types import ModuleType
from typing import Any, TypeVar

from oclbench.networks import Architecture, Network, build_network
from oclbench.networks import architecture as built_in_networks
from oclbench.networks.pretrained.bodies import pretrained_network
from oclbench.specs.plugins import OFFERED, Plugin, installed_plugin
from oclbench.specs.runs import Setup
from oclbench.specs.settings import Options, Settings
from oclbench.specs.tables import FLOPS, METRICS
from oclbench.support.advice import flag
from oclbench.support.errors import InputError
from oclbench.support.reporter import Reporter
from oclbench.support.wording import choose, spelling_key
from oclbench.training.interface import buffer
from oclbench.training.interface.add_on import AddOn
from oclbench.training.interface.buffer import BufferPolicy
from oclbench.training.interface.method import Method
from oclbench.training.interface.metric import Metric
from oclbench.training.pair import paired, split_pair

ENTRY_POINTS = "oclbench.plugins"
_PACKAGE = "oclbench_methods"
_KINDS: dict[type, str] = {
    Method: "method",
    AddOn: "add-on",
    Architecture: "network",
    BufferPolicy: "buffer policy",
    Metric: "metric",
}

Part = TypeVar("Part")


@dataclass(frozen=True)
class Registry:
    """The built-in parts, and those of some plug-ins."""

    plugins: tuple[Plugin, ...] = ()

    @property
    def methods(self) -> dict[str, type[Method]]:
        return built_in_methods() | self._plugged_in(Method)

    @property
    def runnable_methods(self) -> dict[str, type[Method]]:
        """Those that the installed extras suffice for."""
        return {name: each for name, each in self.methods.items() if not each.needs_backbone or find_spec("timm")}

    @property
    def add_ons(self) -> dict[str, type[AddOn]]:
        return built_in_add_ons() | self._plugged_in(AddOn)

    @property
    def networks(self) -> dict[str, type[Architecture]]:
        return _defined(built_in_networks, Architecture) | self.architectures

    @property
    def architectures(self) -> dict[str, type[Architecture]]:
        """The networks that plug-ins define."""
        return self._plugged_in(Architecture)

    @property
    def buffer_policies(self) -> dict[str, type[BufferPolicy]]:
        return _defined(buffer, BufferPolicy) | self._plugged_in(BufferPolicy)

    @property
    def metrics(self) -> dict[str, type[Metric]]:
        """Those that are taken from the model."""
        return _built_in_metrics() | self._plugged_in(Metric)

    def given(self, kind: type) -> list[str]:
        """The names from plug-ins that the user handed over, and not from those that happen to be installed."""
        return [name for plugin in self.plugins if not plugin.is_installed for name in parts_of(plugin, kind)]

    def find_method(self, name: str) -> type[Method]:
        """The method of that name, in any usual spelling. `er+mkd` is the method `er` with the add-on `mkd`."""
        known, (host, _, add_on) = self.methods, name.rpartition("+")
        if host.strip() and add_on.strip() and spelling_key(name) not in map(spelling_key, known):
            return paired(self.find_method(host), self.find_add_on(add_on))
        if spelling_key(name) in set(map(spelling_key, self.add_ons)) - set(map(spelling_key, known)):
            raise InputError(
                f"'{name}' is an add-on, so it needs a method to go on: {flag('method', 'er')} {flag('add_ons', name)}."
            )
        return _found("method", name, known)

    def known_method(self, name: str) -> type[Method] | None:
        with suppress(InputError):
            return self.find_method(name)
        return None

    def find_add_on(self, name: str) -> type[AddOn]:
        return _found("add-on", name.strip(), self.add_ons)

    def with_add_ons(self, method: type[Method], stack: str) -> type[Method]:
        """`method` with the add-ons of `stack`: one name, or several joined by `+`."""
        for name in stack.split("+"):
            method = paired(method, self.find_add_on(name))
        return method

    def plugins_defining(self, method: type[Method], settings: Settings | None = None) -> tuple[Plugin, ...]:
        """Those that define the method's parts, or what the settings name."""
        host, add_ons = split_pair(method)
        wanted: list[tuple[type, str]] = [(Method, host.name), *((AddOn, add_on.name) for add_on in add_ons)]
        if settings:
            wanted += [(Architecture, settings.network), (BufferPolicy, settings.buffer_policy)]
            wanted += [(Metric, name) for name in settings.measure]
        return tuple(each for each in self.plugins if any(name in parts_of(each, kind) for kind, name in wanted))

    def with_plugin(self, plugin: Plugin) -> "Registry":
        if any((plugin.digest, plugin.is_installed) == (other.digest, other.is_installed) for other in self.plugins):
            return self
        if not any(parts_of(plugin, kind) for kind in _KINDS):
            raise InputError(
                f"{plugin.name} defines no method. Subclass oclbench.Method or AddOn, and give the class a `name`."
            )
        for kind in _KINDS:
            self._require_free_names(plugin, kind)
        for method in parts_of(plugin, Method).values():
            _require_options(plugin, method)
        for add_on in parts_of(plugin, AddOn).values():
            _require_options(plugin, add_on)
        return Registry((*self.plugins, plugin))

    def _require_free_names(self, plugin: Plugin, kind: type) -> None:
        built_in: dict[type, Iterable[str]] = {
            Method: built_in_methods(),
            AddOn: built_in_add_ons(),
            Architecture: _defined(built_in_networks, Architecture),
            BufferPolicy: _defined(buffer, BufferPolicy),
            Metric: METRICS,
        }
        owners = {spelling_key(name): f"a built-in {_KINDS[kind]}" for name in built_in[kind]}
        for other in self.plugins:
            owners |= {spelling_key(name): f"a {_KINDS[kind]} of {other.name}" for name in parts_of(other, kind)}
        part: Any
        for name, part in parts_of(plugin, kind).items():
            if not re.fullmatch(r"[A-Za-z][\w+-]{0,63}", str(name), re.ASCII):
                raise InputError(f"{plugin.name}: '{name}' cannot be a name. Use letters, digits, '-', '_' and '+'.")
            if kind is AddOn and "+" in name:
                raise InputError(f"{plugin.name}: '{name}' cannot name an add-on, since '+' joins one to its host.")
            if owner := owners.get(spelling_key(name)):
                raise InputError(f"{plugin.name}: '{name}' is the name of {owner}. Give {part.__name__} another.")
            if isabstract(part):
                raise InputError(f"{plugin.name}: {part.__name__} must define `{min(part.__abstractmethods__)}`.")

    def _plugged_in(self, kind: type[Part]) -> dict[str, type[Part]]:
        return {name: part for plugin in self.plugins for name, part in parts_of(plugin, kind).items()}


BUILT_IN = Registry()


def load_registry(given: Iterable[Plugin], reporter: Reporter) -> Registry:
    """The registry of the built-in parts, the installed plug-ins and the `given` ones."""
    registry = BUILT_IN
    for module in sorted({entry.module for entry in metadata.entry_points(group=ENTRY_POINTS)}):
        try:
            registry = registry.with_plugin(installed_plugin(module))
        except InputError as error:  # it must not block work that does not need it
            reporter.warn(f"left out an installed plug-in. {error}")
    for plugin in given:
        registry = registry.with_plugin(plugin)
    return registry


def _require_options(plugin: Plugin, method: type[Method] | type[AddOn]) -> None:
    with suppress(NameError, TypeError):
        if issubclass(method.options_class(), Options):
            return
    raise InputError(f"{plugin.name}: annotate {method.__name__}'s `options` with a subclass of oclbench.Options.")


def _found(kind: str, name: str, known: dict[str, type[Part]]) -> type[Part]:
    try:
        return known[choose(kind, name, known)]
    except InputError as error:
        raise InputError(f"{error} Your own needs {flag('plugins', 'FILE')}.") from None


def parts_of(plugin: Plugin, kind: type[Part]) -> dict[str, type[Part]]:
    """A plug-in's classes of one kind, by name. One from a file beside it counts, unless it is only a base class."""
    found = _defined(module := plugin.load(), kind)
    own = [] if plugin.is_installed else [part for part in found.values() if part.__module__ == module.__name__]
    return {name: part for name, part in found.items() if part in own or not any(part in each.__mro__ for each in own)}


def _defined(module: ModuleType, kind: type[Part]) -> dict[str, type[Part]]:
    """The named classes of one kind that the module or its submodules define, and not those that it imports."""
    found: dict[str, type[Part]] = {}
    for each in vars(module).values():
        is_named = isinstance(each, type) and issubclass(each, kind) and "name" in vars(each)
        is_own = is_named and f"{each.__module__}.".startswith(f"{module.__name__}.")
        is_offered = is_own and each.__name__ == getattr(module, OFFERED, each.__name__)
        if is_offered and found.setdefault(each.name, each) is not each:
            raise InputError(f"{found[each.name].__name__} and {each.__name__} are both named '{each.name}'.")
    return found


@cache
def built_in_methods() -> dict[str, type[Method]]:
    return _in_package(_PACKAGE, Method)


@cache
def built_in_add_ons() -> dict[str, type[AddOn]]:
    return _in_package(f"{_PACKAGE}.add_ons", AddOn)


@cache
def _built_in_metrics() -> dict[str, type[Metric]]:
    return _in_package(f"{_PACKAGE}.metrics", Metric)


def _in_package(package: str, kind: type[Part]) -> dict[str, type[Part]]:
    found: dict[str, type[Part]] = {}
    for module in pkgutil.iter_modules(import_module(package).__path__, f"{package}."):
        defined = _defined(import_module(module.name), kind)
        if taken := defined.keys() & found.keys():
            raise TypeError(f"Two {_KINDS[kind]}s are named '{taken.pop()}'.")
        found |= defined
    return dict(sorted(found.items()))


def method_of(setup: Setup) -> type[Method]:
    return Registry(setup.plugins).find_method(setup.method)


def metrics_of(setup: Setup) -> dict[str, type[Metric]]:
    return {name: Registry(setup.plugins).metrics[name] for name in setup.settings.measure if name != FLOPS}


def network_of(setup: Setup) -> Network:
    if setup.backbone:
        return pretrained_network(setup.backbone, setup.settings, setup.data.classes)
    architecture = Registry(setup.plugins).networks[setup.settings.network]
    return build_network(architecture, setup.settings, setup.data.size, setup.data.classes)
