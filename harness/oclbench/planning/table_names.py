"""Checks the names in a table file, and says under which key a wrong one stands."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

from oclbench.data.catalogue import dataset_name
from oclbench.data.store import Store
from oclbench.planning.keys import canonical
from oclbench.planning.rows import beside, linked, row_named, swept
from oclbench.specs.protocols import protocol_name
from oclbench.specs.tables import CONTROL, Row, Table, is_built_in_metric, unknown_metric
from oclbench.support.advice import call, flag
from oclbench.support.errors import InputError
from oclbench.training.interface.method import Method
from oclbench.training.registry import Registry

_MOST_SWEPT = 200


def with_exact_names(table: Table, store: Store, registry: Registry, file: str, folder: Path = Path()) -> Table:
    """The table with every method, dataset and setting under its exact name, and every row labelled."""

    @contextmanager
    def under(key: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{file}: {key}: {error}" if file else str(error)) from None

    def settings(values: dict[str, Any], methods: list[type[Method]]) -> dict[str, Any]:
        exact: dict[str, Any] = {}
        for key, value in values.items():
            for name, each in canonical({key: value}, methods, registry).items():
                if exact.setdefault(name, each) != each:
                    raise InputError(f"'{name}' is given twice, with different values. Remove one.")
        return dict(sorted(exact.items()))

    with under("protocol"):
        protocol_name(table.protocol, folder)
    styles = [table.style.of(kind).metric for kind in table.figures]
    for key, name in [*(("metrics", name) for name in table.metrics), *(("style", name) for name in styles if name)]:
        with under(key):
            if not is_built_in_metric(name) and name not in registry.metrics:
                raise InputError(f"{unknown_metric(name, registry.metrics)} Your own needs {flag('plugins', 'FILE')}.")
    rows: list[tuple[int, Row]] = []  # each with the number of the file's row that it comes from
    for number, row in enumerate(table.rows, 1):
        with under(f"rows[{number}].method"):
            method = registry.find_method(row.method)
        with under(f"rows[{number}].with"):
            method = reduce(registry.with_add_ons, row.add_ons, method)
            title = f"{method.title} (equal compute)" if row.equal_compute else method.title
            title += f" ({row.predictor})" * bool(row.predictor)
            method = registry.with_add_ons(method, CONTROL) if row.equal_compute else method
        with under(f"rows[{number}].set"):
            exact = {
                "method": method.name,
                "add_ons": [],
                "label": row.label or [title],
                "set": settings(row.set, [method]),
            }
        with under(f"rows[{number}].skip"):
            row = row.model_copy(update=exact | {"skip": [dataset_name(name) for name in row.skip]})
        with under(f"rows[{number}].sweep"):
            variants = swept(row, _lists(settings(row.sweep, [method])))
        with under("with"):
            rows += [(number, each) for own in variants for each in (own, *beside(table, own, table.add_ons, registry))]
    written_out = table.model_copy(update={"rows": [row for _, row in rows]})
    methods, columns, linked_rows = [registry.find_method(row.method) for _, row in rows], [], []
    for number, row in rows:
        with under(f"rows[{number}]"):
            linked_rows.append(linked(written_out, row, registry))
    for number, group in enumerate(table.columns, 1):
        with under(f"columns[{number}].protocol"):
            protocol_name(group.protocol or table.protocol, folder)
        with under(f"columns[{number}].dataset"):
            dataset = store.info(group.dataset).name
        with under(f"columns[{number}].set"):
            columns.append(group.model_copy(update={"dataset": dataset, "set": settings(group.set, methods)}))
        with under(f"columns[{number}]"):
            for earlier, other in enumerate(columns[:-1], 1):
                if (other.dataset, other.label) == (dataset, group.label) and set(other.buffers) & set(group.buffers):
                    raise InputError(f"columns[{earlier}] has the same dataset, buffer size and label. Remove one.")
    with under("set"):
        layout: dict[str, Any] = {"rows": linked_rows, "columns": columns, "set": settings(table.set, methods)}
    with under("baseline"):
        layout["baseline"] = table.baseline and row_named(written_out, table.baseline)
    return table.model_copy(update=layout | {"add_ons": [], "equal_compute": False})


def _lists(values: dict[str, Any]) -> dict[str, list[Any]]:
    for key, value in values.items():
        if not (value and isinstance(value, list)):
            raise InputError(f"'{key}' needs a list of values, as in [0.1, 1].")
    if math.prod(map(len, values.values())) > _MOST_SWEPT:
        raise InputError(f"that makes over {_MOST_SWEPT} rows. Sweep fewer values, or use `{call('tune')}`.")
    return values
