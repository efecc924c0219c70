"""One spelling for the values that mean the same: `Tiny` and `tiny`, `1` and `1.0`, `2,0,1` and `[2,0,1]`."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from oclbench.planning.keys import for_method
from oclbench.specs.backbones import backbone_name, is_pretrained
from oclbench.specs.settings import Options, Settings, owner_and_name
from oclbench.specs.task_sizes import task_sizes
from oclbench.support.errors import InputError
from oclbench.support.spelling import spelt
from oclbench.training.interface.method import Method
from oclbench.training.registry import Registry


def usual_values(values: Mapping[str, Any], methods: Iterable[type[Method]], registry: Registry) -> dict[str, Any]:
    """For comparing and naming, not for running. The keys must be exact, and a value that is not valid stays."""
    methods, usual = list(methods), dict(values)
    for key, value in values.items():
        reached = [(method.options_class(), name) for method in methods for name in for_method({key: value}, method)]
        own = [(model, name) for model, name in reached if name in model.model_fields]
        model, name = own[0] if own else (Settings, owner_and_name(key)[1])
        with suppress(ValueError, InputError):
            if name == "network" and is_pretrained(value):
                usual[key] = backbone_name(value)
            elif name in ("network", "buffer_policy"):
                known = registry.networks if name == "network" else registry.buffer_policies
                usual[key] = spelt(str(value), known) or value
            elif name == "tasks" and (sizes := task_sizes(value)):
                usual[key] = len(sizes) if len(set(sizes)) == 1 else list(sizes)
            elif name == "class_order":
                usual[key] = Settings(class_order=value).model_dump(mode="json")[name]
            elif name in model.model_fields:
                adapter = _adapter(model, name)
                usual[key] = _as_typed_most(adapter.dump_python(adapter.validate_python(value), mode="json"))
    return usual


@cache
def _adapter(model: type[Options], name: str) -> TypeAdapter[Any]:
    annotation: Any = model.model_fields[name].annotation
    return TypeAdapter(annotation)


def _as_typed_most(value: Any) -> Any:
    """People type `alpha=0`, and not `alpha=0.0`."""
    if isinstance(value, list):
        return list(map(_as_typed_most, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value
