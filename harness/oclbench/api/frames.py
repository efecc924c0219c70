"""Records as a data frame."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from oclbench.records.cells import stale_runs
from oclbench.records.metrics import ANYTIME_METRICS, acc, metric, metric_names
from oclbench.records.record import Record

_NAMING = ["id", "status", "method", "dataset", "buffer", "seed", "imported"]
_METRICS = ["acc", "forgetting", "aaa", "fm", *ANYTIME_METRICS, "train_seconds"]


def frame_of(records: Iterable[Record], results: Path) -> pd.DataFrame:
    ordered = sorted(records, key=lambda each: (each.dataset, each.buffer, each.method, each.setup, each.seed))
    stale = stale_runs(ordered, results)
    further = [name for name in metric_names(max((each.tasks for each in ordered), default=0)) if name not in _METRICS]
    metrics = {name: metric(name) for name in (*_METRICS, *further)}
    rows = [
        record.options
        | record.settings
        | {name: getattr(record, name) for name in _NAMING}
        | {name: each.of(record) if record.status == "done" else None for name, each in metrics.items()}
        | {f"acc_of_{name}": acc(matrix) for name, matrix in record.other_accuracy.items() if matrix}
        | {name: each.values[-1] for name, each in record.measured.items()}
        | {f"{name}_by_task": each.values for name, each in record.measured.items() if each.values[1:]}
        | {"stale": record.id in stale, "accuracy": record.accuracy, "shipped": record.is_shipped}
        | {"anytime": {each.step: each.accuracy for each in record.anytime}}
        for record in ordered
    ]
    settings = (name for record in ordered for name in record.options | record.settings)
    first = [*_NAMING, "stale", *_METRICS, "accuracy", *settings, *further]
    columns = dict.fromkeys([*first, *(name for row in rows for name in row)])
    return pd.DataFrame(rows, columns=list(columns)).astype(dict.fromkeys(metrics, float))
