"""Computes the figures that need no dataset, in this process."""

from collections.abc import Sequence

from oclbench.records.illustrations import Illustration, illustration_name, load_illustrations
from oclbench.specs.tables import ILLUSTRATIONS
from oclbench.support.files import require_writable
from oclbench.support.reporter import Reporter
from oclbench.workflows.requests import RunRequest
from oclbench.workflows.threads import one_thread
from oclbench_methods.illustrations import REVISION, compute


def illustrate(figures: Sequence[str], request: RunRequest, reporter: Reporter) -> None:
    stored = load_illustrations(request.results)[0] if figures and not request.rerun else {}
    for figure in figures:
        title, before = ILLUSTRATIONS[figure], stored.get(illustration_name(figure, request.smoke))
        if before and before.revision == REVISION:
            reporter.say(f"{title}: done.")
        elif request.dry_run:
            reporter.say(f"{title}: to compute.")
        else:
            reporter.say(f"{title}: computing.")
            require_writable(request.results, "results")
            with one_thread():
                kind, panels = compute(figure, quickly=request.smoke)
            drawn = {"table_id": figure, "smoke": request.smoke, "title": title, "kind": kind, "panels": panels}
            Illustration.model_validate(drawn | {"revision": REVISION}).save(request.results)
