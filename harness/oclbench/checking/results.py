"""What `bench check` and `bench doctor` find. A diagnosis is meant for a bug report: it names no user or folder."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class CheckResult:
    """The outcome of one check.

    `declared` is an exception to the rule that the method states in its `needs`. `warning` is a failure that the user
    can work around, so it sets no exit status.
    """

    status: Literal["ok", "declared", "skipped", "warning", "failed"]
    detail: str = ""
    subject: str = ""  # the method or network that was checked; for the doctor, the check's short name
    claim: str = ""
    remedy: str = ""

    def check_row(self) -> dict[str, str]:
        """Its columns in `bench check`'s data frame."""
        return {"subject": self.subject, "claim": self.claim, "status": self.status, "detail": self.detail}

    def doctor_row(self) -> dict[str, str]:
        """Its keys in `bench doctor`'s JSON and data frame."""
        row = self.check_row()
        return {"name": row.pop("subject"), **row, "remedy": self.remedy}


def ok(detail: str = "") -> CheckResult:
    return CheckResult("ok", detail)


def failed(detail: str) -> CheckResult:
    return CheckResult("failed", detail)


@dataclass
class Diagnosis:
    """All that `bench doctor` found out about a device."""

    device: str = "unknown"
    environment: dict[str, str] = field(default_factory=dict)
    checks: list[CheckResult] = field(default_factory=list)
    gpus: int = 0
    runs_at_once: dict[str, int] = field(default_factory=dict)  # of FairOCL, by dataset
    table_1_runs: int = 0
    table_1_seconds: float | None = None

    @property
    def passed(self) -> bool:
        return all(check.status != "failed" for check in self.checks)

    def as_json(self) -> dict[str, Any]:
        return {"passed": self.passed} | asdict(self) | {"checks": [check.doctor_row() for check in self.checks]}
