"""Results folders with made-up accuracies, so that reports can be checked by hand."""

from pathlib import Path

import numpy as np

from oclbench.data.store import DESCRIPTION, Description
from oclbench.planning.plan import make_plan
from oclbench.records.manifests import save_manifests
from oclbench.records.record import Cost, Execution, Record, Trace
from oclbench.specs.selection import Selection
from oclbench.support.files import write_json
from support import STORE

RESULTS = Path("results")


def planned(*tables, **request):
    """Leaves the manifests that `bench run` would, and returns its runs."""
    plan = make_plan(Selection(tables=list(tables), **request), STORE)
    save_manifests(plan.manifests, RESULTS)
    return plan.runs


def finish(run, final=50.0, seconds=1.0, neighbours=0, device="Some CPU", images=1000, **more):
    """A run that has 90 on every task until the end, and `final` on every task then."""
    tasks = run.setup.settings.tasks
    Record.of(
        run,
        "done",
        accuracy=[[90.0] * row for row in range(1, tasks)] + [[final] * tasks],
        class_order=[[task] for task in range(tasks)],
        task_confusion=[[[1 + run.seed * (column == 0) for column in range(tasks)] for _ in range(tasks)]],
        cost=Cost(train_seconds=seconds, images_forward=images),
        execution=Execution(device=device, threads=1, neighbours=neighbours, environment={}),
        **more,
    ).save(RESULTS)


def table_file(rows, more="", metrics='["acc"]', buffers=(20,), seeds=3):
    """Writes t.toml, on the digits, and plans it."""
    columns = f'[{{ dataset = "digits", buffers = {list(buffers)} }}]'
    head = f'title = "T"\nprotocol = "demo"\nseeds = {seeds}\nmetrics = {metrics}\ncolumns = {columns}'
    Path("t.toml").write_text(f"{head}\nrows = [{rows}]\n{more}")
    return planned("t.toml")


def finish_plausibly(run):
    """A record of the real size and shape, with numbers drawn from the run's id."""
    random, setup = np.random.default_rng(int(run.id, 16)), run.setup
    tasks, classes = setup.settings.tasks, setup.data.classes
    level = np.random.default_rng(int(setup.id, 16)).uniform(20, 60)
    rows = [[*random.normal(level, 5, row).clip(0, 100), random.uniform(70, 90)] for row in range(tasks)]
    rows = rows[-1:] if setup.method == "joint" else rows
    steps = list(range(50, 5001, 50))
    traces = {"loss": Trace(steps=steps, values=random.random((100, 1)).round(4).tolist())}
    if setup.method in ("fairocl", "pocl"):
        weights = [[*random.uniform(0.5, 1.5, point * tasks // 100).round(4), 1] for point in range(100)]
        traces["task_weights"] = Trace(steps=steps, values=weights)
    images = int(level**4)
    Record.of(
        run,
        "done",
        accuracy=rows,
        class_order=np.arange(classes).reshape(tasks, -1).tolist(),
        task_confusion=[
            (random.integers(1, 99, (len(row), tasks)) + 500 * np.eye(len(row), tasks, dtype=int)).tolist()
            for row in rows
        ],
        class_correct=random.integers(0, 50, (len(rows), classes)).tolist(),
        traces=traces,
        cost=Cost(train_seconds=level**2, images_forward=images, images_backward=images, kept_bytes=20 * images),
        execution=Execution(device="Some GPU", threads=1, neighbours=0, environment={}),
    ).save(RESULTS)


def pretend_prepared(**changes):
    """Gives the two datasets that have no known fingerprint one, so that their cells can be planned."""
    for name in ("tinyimagenet", "imagenet100"):
        info = STORE.info(name).model_copy(update={"fingerprint": "0" * 16} | changes.get(name, {}))
        description = Description(info=info, class_names=[], digests={})
        write_json(STORE.folder(name) / DESCRIPTION, description.model_dump(mode="json"))


def tex(name):
    return Path("bench-report", f"table-{name}.tex").read_text()


def row(name, label):
    """The cells of the table's row that starts with `label`."""
    (line,) = (line for line in tex(name).splitlines() if line.startswith(f"{label} & "))
    return line.removeprefix(f"{label} & ").removesuffix(r" \\").split(" & ")
