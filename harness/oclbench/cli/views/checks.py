"""What `bench check` and `bench doctor` show."""

from oclbench.checking.doctor import Diagnosis
from oclbench.checking.probe import CheckResult
from oclbench.cli.views.output import Terminal, print_json
from oclbench.support.wording import counted, duration

_STYLES = {"ok": "green", "declared": "yellow", "skipped": "yellow", "warning": "bold yellow", "failed": "bold red"}
_WARNING = (
    "Runs on a GPU use that mode, and would fail; a CPU is not affected. Replace those operations, or train with "
    "--set deterministic=false, which changes the runs' ids and gives up bit-identical repeats."
)


class _Checklist(Terminal):
    def _line(self, status: str, claim: str, detail: str, indent: str = "") -> None:
        label = status.upper() if status == "failed" else status
        self.console.print(f"{indent}{label:9}", style=_STYLES[status], end="")
        self.say(f"{claim}{f': {detail}' if detail else ''}".removesuffix(".") + ".")


class CheckView(_Checklist):
    """Prints each result of `bench check` as it comes, under its method."""

    _subject = ""

    def checked(self, check: CheckResult) -> None:
        if check.subject != self._subject:
            self._subject = check.subject
            self.console.print(check.subject, style="bold")
        self._line(check.status, check.claim, check.detail, "  ")

    def conclude(self, found: list[CheckResult]) -> None:
        warned = [each.subject for each in found if each.status == "warning"]
        failed = [each.subject for each in found if each.status == "failed"]
        if warned:
            self.say(f"Not cleared for CUDA's deterministic mode: {', '.join(warned)}. {_WARNING}")
        failures = f"{counted(len(failed), 'check')} failed, in: {', '.join(dict.fromkeys(failed))}."
        self.say(failures if failed else "No check failed.")


class DoctorView(_Checklist):
    """Prints each finding of `bench doctor` as it comes, and then what fits on the device."""

    _shown = 0

    def examined(self, diagnosis: Diagnosis) -> None:
        if self.as_json:
            return
        if not self._shown and diagnosis.environment:
            self.say(f"Device: {f'{diagnosis.gpus} × ' if diagnosis.gpus else ''}{diagnosis.device}")
            self.say(", ".join(f"{name} {value}" for name, value in diagnosis.environment.items()) + "\n")
        for finding in diagnosis.checks[self._shown :]:
            self._line(finding.status, finding.claim, finding.detail)
            if finding.remedy:
                self.say(f"{'':9}{finding.remedy}.")
        self._shown = len(diagnosis.checks)

    def conclude(self, diagnosis: Diagnosis) -> None:
        if self.as_json:
            print_json(diagnosis.as_json())
            return
        self.examined(diagnosis)
        self.say("")
        if diagnosis.table_1_seconds is not None:
            fit = diagnosis.runs_at_once
            if diagnosis.gpus:
                counts = ", ".join(f"{count} on {dataset}" for dataset, count in fit.items())
                self.say(f"FairOCL runs that fit in a GPU's memory: {counts}.")
            else:
                self.say(f"Runs that fit on this machine at once: {max(fit.values())}.")
            where = counted(diagnosis.gpus, "GPU") if diagnosis.gpus else "the CPU"
            runs, time = counted(diagnosis.table_1_runs, "run"), duration(diagnosis.table_1_seconds)
            self.say(f"Table 1 ({runs}) would take roughly {time} on {where}.")
        failures = sum(finding.status == "failed" for finding in diagnosis.checks)
        self.say(f"{counted(failures, 'check')} failed." if failures else "No check failed.")
