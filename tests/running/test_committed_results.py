"""The records in `results/` must open, and must be runs that today's code would do."""

from pathlib import Path

from oclbench.base.manifests import load_manifests
from oclbench.base.records import load_records
from oclbench.scheduling.plan import Request, make_plan
from support import STORE

RESULTS = Path(__file__).parents[2] / "results"


def test_committed_records_load_and_keep_their_ids():
    # A user's own runs land in this folder too, so only this table is held to account.
    records, problems = load_records(RESULTS / "cifar10")
    manifests, manifest_problems = load_manifests(RESULTS)
    assert problems == manifest_problems == []
    stored = {run_id for cell in manifests["pocl-6"].cells for run_id in cell.runs.values()} & records.keys()
    seeds = sorted({records[run_id].seed for run_id in stored})
    assert len(stored) >= 21
    assert stored <= {run.id for run in make_plan(Request(tables=["pocl-6"], seeds=seeds), STORE).runs}
