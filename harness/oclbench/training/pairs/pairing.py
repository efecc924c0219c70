"""Makes one method of a host and its add-ons."""

from functools import cache

from oclbench.support.errors import InputError
from oclbench.training.interface.add_on import AddOn
from oclbench.training.interface.method import Method
from oclbench.training.pairs.options import options_of_pair
from oclbench.training.pairs.pair import Pair


@cache
def paired(method: type[Method], add_on: type[AddOn]) -> type[Pair]:
    """`method` may have add-ons already."""
    host, earlier = split_pair(method)
    if add_on in earlier:
        raise InputError(f"{method.title} has {add_on.title} already.")
    members = {
        "name": f"{method.name}+{add_on.name}",
        "title": f"{method.title} + {add_on.title}",
        "paper": "; ".join(filter(None, (method.paper, add_on.paper))),
        "revision": method.revision + add_on.revision_on(host),
        "needs": method.needs | add_on.needs,
        "replays": host.replays,
        "readings": host.readings,
        "cheaper": host.cheaper,
        "host_class": host,
        "add_on_classes": (add_ons := (*earlier, add_on)),
        "__annotations__": {"options": options_of_pair(host, add_ons)},
    }
    return type(f"{method.__name__}With{add_on.__name__}", (Pair,), members)


def split_pair(method: type[Method]) -> tuple[type[Method], tuple[type[AddOn], ...]]:
    """The host and the add-ons. A plain method is its own host."""
    return (method.host_class, method.add_on_classes) if issubclass(method, Pair) else (method, ())
