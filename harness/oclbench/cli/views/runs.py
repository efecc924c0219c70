"""What `bench run` and `bench tune` show, from the plan through live progress to the summary."""

from __future__ import annotations

import shlex
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeElapsedColumn

from oclbench.cli.views import plan
from oclbench.cli.views.output import Terminal, print_json, print_table
from oclbench.cli.views.plan import print_time
from oclbench.cli.views.summary import print_summary
from oclbench.records.metrics import acc
from oclbench.records.record import Record
from oclbench.specs.runs import RunSpec
from oclbench.specs.settings import as_assignments
from oclbench.support.wording import counted, duration, percent

if TYPE_CHECKING:
    from oclbench.api.sweep import RunOutcome
    from oclbench.api.tuning import TuneOutcome
    from oclbench.execution.schedule import Schedule

_SECONDS_BETWEEN_NOTES = 60


class RunView(Terminal):
    """Shows bars on a terminal. In a log, it writes a line for each finished run and a note every minute."""

    def planned(self, schedule: Schedule) -> None:
        plan.print_plan(self.console, schedule)

    def started(self, schedule: Schedule) -> None:
        console, self._names = self.console, schedule.names
        self._sizes = {run.id: 1.0 for run in schedule.missing}
        self._shares: dict[str, float] = {}
        self._resumed_at: dict[str, float] = {}
        self._finished: set[str] = set()
        self._hung: set[str] = set()
        self._started = self._last_note = time.monotonic()
        self._lock = threading.Lock()
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
        )
        self._bars = Progress(
            *columns,
            console=console,
            transient=True,
            auto_refresh=False,  # its thread would redraw while a line is being printed, and erase that line
            disable=not console.is_terminal,
        )
        self._overall = self._bars.add_task("All runs", total=1)
        self._running: dict[str, TaskID] = {}
        self._bars.start()

    def ended(self) -> None:
        self._bars.stop()

    def estimated(self, schedule: Schedule) -> None:
        with self._lock:
            self._sizes = {run.id: schedule.seconds.get(run.setup.id, 1.0) for run in schedule.missing}
            print_time(self.console, schedule)

    def update(self, run: RunSpec, share: float, resumed_at: float) -> None:
        with self._lock:
            if run.id not in self._running:
                self._running[run.id] = self._bars.add_task(self._names[run.id], total=1)
            self._shares[run.id] = share = max(share, self._shares.get(run.id, 0))
            self._bars.update(self._running[run.id], completed=share)
            self._resumed_at[run.id] = resumed_at
            done, now = self._of_all(self._shares), time.monotonic()
            done_here = done - self._of_all(self._resumed_at)  # checkpointed work took none of this command's time
            left = f", roughly {duration((now - self._started) * (1 - done) / done_here)} left" if done_here > 0 else ""
            left = f", {counted(len(self._hung), 'run')} hung" if self._hung else left
            self._bars.update(self._overall, completed=done, description=f"All runs{left}", refresh=True)
            if not self.console.is_terminal and now - self._last_note > _SECONDS_BETWEEN_NOTES:
                self._last_note = now
                self.console.print(f"{percent(done)} of the work is done{left}")

    def hung(self, run: RunSpec, is_hung: bool) -> None:
        with self._lock:
            (self._hung.add if is_hung else self._hung.discard)(run.id)
            self._bars.update(self._running[run.id], description=self._names[run.id] + " (hung)" * is_hung)

    def _of_all(self, shares: dict[str, float]) -> float:
        return sum(self._sizes[name] * share for name, share in shares.items()) / sum(self._sizes.values())

    def note(self, run: RunSpec, text: str) -> None:
        with self._lock:
            self.console.print(f"{self._names[run.id]} {text}.", soft_wrap=True)

    def stopped(self, saved: Mapping[str, float | None]) -> None:
        """How far the plan has come, by what the checkpoints hold."""
        kept, total = {run_id: share for run_id, share in saved.items() if share is not None}, len(self._names)
        with self._lock:
            self.console.print(
                f"Stopped. Of {counted(total, 'run')}: {total - len(saved):,} ended, {len(kept):,} checkpointed, "
                f"{len(saved) - len(kept):,} to start."
            )
            for run_id, share in kept.items():
                self.console.print(f"  {self._names[run_id]}: {share:.1%}")

    def finish(self, record: Record) -> None:
        with self._lock:
            self._finished.add(record.id)
            self._shares[record.id] = 1
            if record.id in self._running:
                self._bars.remove_task(self._running.pop(record.id))
            outcome = f"{record.status}: {record.error}"
            if record.status == "done":
                outcome = f"Acc {acc(record.accuracy):.2f}, trained in {duration(record.cost.train_seconds)}"
            self.console.print(f"[{len(self._finished)}/{len(self._sizes)}] {self._names[record.id]}: {outcome}")

    def show(self, outcome: RunOutcome, results: Path) -> None:
        schedule = outcome.schedule
        if self.as_json:
            script = {"script": outcome.script} if outcome.script else {}
            print_json(plan.as_json(schedule, outcome.notes) | script)
        elif outcome.ending == "submitted":
            self.say(
                "Follow them with `bench status`. Repeating this command submits only what has failed or was lost."
            )
        elif outcome.ending == "finished" and schedule.plan.entries:
            print_summary(self.console, schedule.plan, {record.id: record for record in outcome.records}, results)
        elif outcome.ending == "previewed" and (schedule.plan.entries or schedule.plan.manifests):
            plan.print_preview(self.console, schedule, outcome.notes)
            if outcome.script:
                self.say(f"\n{outcome.script}")

    def show_search(self, outcome: TuneOutcome, out: str, *, dry_run: bool) -> None:
        if outcome.failed:
            self.say(
                f"{counted(outcome.failed, 'run')} failed; see {outcome.logs}. The same command goes on from here."
            )
        if outcome.failed or dry_run:
            return
        rows = [
            [each.label, str(best.trials), f"{each.scores[0][0]:.2f}", f"{best.validation_acc:.2f}", settings]
            for each in outcome.searches
            for best in [each.winner()]
            for settings in [" ".join(as_assignments(best.set))]
        ]
        self.say("\nValidation accuracy. The best of several trials flatters, so report fresh runs:")
        print_table(self.console, ["Cell", "Trials", "First trial", "Best", "Settings"], rows)
        for warning in (warning for search in outcome.searches for warning in search.warnings()):
            self.console.print(f"Warning: {warning}", style="yellow", soft_wrap=True)
        self.say(f"To use them, add to `bench run`: --settings {shlex.quote(out)}")
