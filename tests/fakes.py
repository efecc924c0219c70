"""Results folders with made-up accuracies, so that reports can be checked by hand."""

from pathlib import Path

from oclbench.base.manifests import save_manifests
from oclbench.base.records import Cost, Execution, Record
from oclbench.scheduling.plan import Request, make_plan
from support import STORE

RESULTS = Path("results")


def planned(table, **request):
    """Leaves the manifests that `bench run` would, and returns its runs."""
    plan = make_plan(Request(tables=[table], **request), STORE)
    save_manifests(plan.manifests, RESULTS)
    return plan.runs


def finish(run, final=50.0, seconds=1.0, neighbours=0, device="Some CPU"):
    """A run that has 90 on every task until the end, and `final` on every task then."""
    tasks = run.setup.settings.tasks
    Record.of(
        run,
        "done",
        accuracy=[[90.0] * row for row in range(1, tasks)] + [[final] * tasks],
        class_order=[[task] for task in range(tasks)],
        task_confusion=[[[1 + run.seed * (column == 0) for column in range(tasks)] for _ in range(tasks)]],
        cost=Cost(train_seconds=seconds),
        execution=Execution(device=device, threads=1, neighbours=neighbours, environment={}),
    ).save(RESULTS)


def tex(name):
    return Path("bench-report", f"table-{name}.tex").read_text()


def row(name, label):
    """The cells of the table's row that starts with `label`."""
    (line,) = (line for line in tex(name).splitlines() if line.startswith(f"{label} & "))
    return line.removeprefix(f"{label} & ").removesuffix(r" \\").split(" & ")
