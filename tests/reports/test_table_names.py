"""What a table is called for people, and the names that find it."""

from pathlib import Path

from fakes import finish, planned
from oclbench.records.cells import TableRuns
from oclbench.records.manifests import Manifest
from oclbench.specs.tables import load_table

TABLE = """
title = "TITLE"
protocol = "demo"
metrics = ["acc"]
rows = [{ method = "er" }]
columns = [{ dataset = "micro", buffers = [20] }]
"""


def test_a_variation_is_named_by_what_changed():
    changes = [{"overrides": each} for each in ({}, {"width": 8}, {"class_order": list(range(99, -1, -1))})]
    manifests = [
        Manifest(table_id="1", table=load_table("1"), cells=[], **each) for each in [*changes, {"smoke": True}]
    ]
    names = {TableRuns(manifest, {}).display_name for manifest in manifests}
    assert names == {"1", "1 (width 8)", "1 (smoke run)", "1 (class_order [99, 98, 97, 96, 95, …])"}


def test_a_table_opens_under_the_id_that_it_was_stored_with(bench):
    Path("r-sum.toml").write_text(TABLE)  # the id that résumé.toml once had
    finish(planned("r-sum.toml", seeds=[0])[0])
    Path("r-sum.toml").rename("résumé.toml")
    assert bench("report", "--tables-only", "--table", "r-sum")[0] == 0
    assert "50.00" in Path("bench-report/table-r-sum.md").read_text()
