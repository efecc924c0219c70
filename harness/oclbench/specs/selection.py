"""The selection: which runs a command asks for."""

import re
from numbers import Integral
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, InstanceOf

from oclbench.specs.plugins import Plugin
from oclbench.specs.tuned import TunedSettings, load_tuned
from oclbench.support.validation import Arguments, listed, several

_MOST_SEEDS = 1000


def seeds(value: Any) -> list[int]:
    """`5` is seeds 0-4; `3,7` is those two; `3,` is one; `5-9` is a range."""
    hint = "give a count (5 is seeds 0-4), a list (3,7), one seed (3,) or a range (5-9)"
    text = str(value) if isinstance(value, str | Integral | float) else "".join(f"{seed}," for seed in several(value))
    if text.strip().isdecimal():
        spans = [range(int(text))]
    else:
        matches = [re.fullmatch(r"(\d+)(?:-(\d+))?", part.strip()) for part in text.split(",") if part.strip()]
        if not all(matches):
            raise ValueError(f"cannot read '{text}': {hint}")
        spans = [range(int(match[1]), int(match[2] or match[1]) + 1) for match in matches if match]
    if not spans or not all(spans):
        raise ValueError(f"'{text}' names no seed: {hint}")
    if any(span.stop > 2**32 for span in spans) or sum(map(len, spans)) > _MOST_SEEDS:
        raise ValueError(f"at most {_MOST_SEEDS} seeds, each below 2^32: {hint}")
    return sorted({seed for span in spans for seed in span})


def _tuned(value: Any) -> TunedSettings:
    return value if isinstance(value, TunedSettings) else load_tuned(Path(value).expanduser())


Names = Annotated[list[str], BeforeValidator(listed)]
Seeds = Annotated[list[int], BeforeValidator(seeds)]
BufferSize = Annotated[int, Field(ge=0, le=10**9)]


class Selection(Arguments):
    """Tables, which the methods, datasets and buffers filter; or a protocol, for which those span the grid."""

    tables: Names = Field([], alias="table")
    protocol: Annotated[str, BeforeValidator(str)] | None = None
    methods: Names = Field([], alias="method")
    datasets: Names = Field([], alias="dataset")
    buffers: Annotated[list[BufferSize], BeforeValidator(listed)] = Field([], alias="buffer")
    seeds: Seeds | None = None  # by default, each table's own number
    overrides: dict[str, Any] = Field({}, alias="settings")
    add_ons: Names = []  # each is a name, or a stack of them joined by `+`
    plugins: tuple[InstanceOf[Plugin], ...] = ()  # their methods join each table, unless `methods` says otherwise
    tuned: Annotated[TunedSettings, BeforeValidator(_tuned)] | None = None
    equal_compute: bool = False
    keep_models: bool = Field(False, alias="keep_model")
    smoke: bool = False

    def but(self, **changes: Any) -> "Selection":
        return self.model_copy(update=changes)
