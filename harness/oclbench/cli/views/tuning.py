"""What `bench tune` shows."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from oclbench.cli.views.output import print_table
from oclbench.cli.views.runs import RunView
from oclbench.specs.typed import as_assignments
from oclbench.support.wording import counted
from oclbench.workflows.requests import TuneRequest
from oclbench.workflows.tune import TuneOutcome

if TYPE_CHECKING:  # it needs Optuna, which is an extra
    from oclbench.tuning.search import Search


class TuneView(RunView):
    def __init__(self, request: TuneRequest) -> None:
        super().__init__()
        self._request = request

    def searching(self, searches: Sequence[Search]) -> None:
        request = self._request
        trials = [int(min(request.trials, search.size)) for search in searches]
        self.say(
            f"Tuning {counted(len(searches), 'cell')} with {counted(max(trials), 'trial')} each: "
            f"{counted(sum(trials) * request.seeds, 'run')}, scored on {request.validation:.0%} of the training data."
        )
        for search, count in zip(searches, trials, strict=True):
            spans = "; ".join(f"{key} {span}" for key, span in search.space.items())
            self.say(f"  {search.label}: {spans}" + f" (only {count} trials differ)" * (count < request.trials))

    def show_search(self, outcome: TuneOutcome) -> None:
        if outcome.failed:
            self.say(
                f"{counted(outcome.failed, 'run')} failed; see {outcome.logs}. The same command goes on from here."
            )
        if outcome.failed or self._request.dry_run:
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
        self.say(f"To use them, add to `bench run`: --settings {shlex.quote(str(self._request.out))}")
