"""What `import` and `export` show."""

from collections.abc import Sequence

from oclbench.cli.views.output import make_console
from oclbench.records.metrics import acc, forgetting
from oclbench.support.wording import counted
from oclbench.workflows.exchange import Exported, Imported

_FIRST, _LAST = 4, 6  # the tasks shown of a larger matrix


def show_imported(imported: Imported) -> None:
    console, record = make_console(), imported.record
    tasks = list(range(record.tasks))
    shown: Sequence[int | None] = tasks if record.tasks <= _FIRST + _LAST else [*tasks[:_FIRST], None, *tasks[-_LAST:]]
    console.print(f"Read {counted(record.tasks, 'task')} from {imported.matrix.source}. Accuracy on each task:")
    names = ["…" if task is None else str(task + 1) for task in shown]
    lines = [["after task", *names]]
    for count, (name, after) in enumerate(zip(names, shown, strict=True), 1):
        row = [] if after is None else record.accuracy[after]
        seen = shown[:count] if row else []
        lines.append([name, *("…" if task is None else f"{row[task]:.2f}" for task in seen)])
    for name, *cells in lines:
        console.print(f"{name:>10} {''.join(f'{cell:>7}' for cell in cells)}".rstrip(), soft_wrap=True)
    console.print(f"Acc {acc(record.accuracy):.2f}, forgetting {forgetting(record.accuracy):.2f}.")
    alone = "on its own, until a table with that column is run"
    where = f"in these tables: {', '.join(imported.tables)}" if imported.tables else alone
    kind = "imported and as measured with task identities" if record.task_aware else "imported"
    console.print(f"`bench report` shows it as {kind}, {where}.")


def show_exported(exported: Exported) -> None:
    console, records = make_console(), counted(exported.records, "record")
    console.print(f"Wrote {exported.path}: {records}, with their tables, plug-ins, versions and commands.")
    if exported.identifying:
        console.print("It holds these, which may identify you:")
    for line in exported.identifying:
        console.print(f"  {line}", style="yellow", soft_wrap=True)
