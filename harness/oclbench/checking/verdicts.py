"""What a check can find."""

from dataclasses import dataclass
from typing import Literal

from oclbench.training.needs import Need


@dataclass(frozen=True)
class Verdict:
    """`declared` is an exception to the rule that the method owns up to in its `needs`."""

    status: Literal["ok", "declared", "failed"]
    detail: str = ""


def ok(detail: str = "") -> Verdict:
    return Verdict("ok", detail)


def failed(detail: str) -> Verdict:
    return Verdict("failed", detail)


def declared(need: Need, detail: str = "") -> Verdict:
    return Verdict("declared", f"it declares {need.value}{f' ({detail})' if detail else ''}")


def undeclared(need: Need, detail: str) -> Verdict:
    return failed(f"{detail}. If that is meant, add Need.{need.name} to `needs`")
