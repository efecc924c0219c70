"""Where each file that a run read was. A record has only its name and digest, since a path may identify someone."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from oclbench.specs.input_files import content_digest
from oclbench.support.errors import InputError
from oclbench.support.files import write_json
from oclbench.support.formats import read_all
from oclbench.support.values import digest

INPUT_FORMAT = 1
InputStates = Mapping[tuple[str, str], Literal["same", "changed"]]  # by a setup's id and a file's recorded digest


class InputPlaces(BaseModel):
    format: int = INPUT_FORMAT
    setup: str
    files: dict[str, str] = {}  # digests by path, which counts from the working folder
    changed: list[str] = []  # in an export, which holds no paths: the digests that were out of date

    def save(self, results: Path) -> None:
        if self.files or self.changed:
            write_json(results / "plugins" / f"{digest(values := self.model_dump())}.input", values)


def input_states(results: Path) -> InputStates:
    """Whether each file still holds what its runs read. Those that are gone are absent."""
    states: dict[tuple[str, str], Literal["same", "changed"]] = {}
    for places in read_all(InputPlaces, results.rglob("*.input"), INPUT_FORMAT)[0]:
        states |= {(places.setup, content): "changed" for content in places.changed}
        for path, content in places.files.items():
            with suppress(InputError):
                is_same = content_digest(path) == content and states.get((places.setup, content)) != "changed"
                states[places.setup, content] = "same" if is_same else "changed"
    return states
