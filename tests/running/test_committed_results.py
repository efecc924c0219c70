"""The records in `results/` must open, and must be runs that today's code would do."""

from pathlib import Path

import pytest

from oclbench.planning.plan import make_plan
from oclbench.records.manifests import load_manifests
from oclbench.records.record import load_records
from oclbench.specs.selection import Selection
from oclbench.specs.tables import table_id
from support import STORE, saved_records

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "results"


# A user's own runs land in this folder too, so only these tables are held to account.
@pytest.mark.parametrize(
    ("table", "overrides", "least"),
    [
        ("pocl-6", {}, 51),
        ("pocl-7", {}, 22),
        ("pocl-8", {}, 6),
        ("matched", {}, 15),
        ("rar-1", {}, 6),
        pytest.param(str(ROOT / "examples" / "narrow_fairocl.toml"), {}, 27, id="narrow"),
        pytest.param(str(ROOT / "examples" / "controls.toml"), {}, 18, id="controls"),
        pytest.param(str(ROOT / "examples" / "narrow_ablation.toml"), {"width": 8}, 15, id="ablation"),
        ("3", {"width": 8, "gradients": "grouped"}, 9),
    ],
)
def test_committed_records_load_and_keep_their_ids(table, overrides, least):
    records, problems = load_records(RESULTS)
    manifests, manifest_problems = load_manifests(RESULTS)
    assert problems == manifest_problems == []
    wanted = table_id(table), overrides, False
    (manifest,) = (each for each in manifests.values() if (each.table_id, each.overrides, each.smoke) == wanted)
    stored = {run_id for cell in manifest.cells for run_id in cell.runs.values()} & records.keys()
    seeds = sorted({records[run_id].seed for run_id in stored})
    assert len(stored) >= least
    request = Selection(tables=[table], seeds=seeds, overrides=overrides)
    assert stored <= {run.id for run in make_plan(request, STORE).runs}


# By the start of their ids and in the order of the search, since a user's own trials land beside them.
@pytest.mark.parametrize(
    ("method", "trial_ids"),
    [
        ("er-mkd", "1c8f0750 1fbc73a7 619fc42e 47fe8e51 16cace93 f419980a"),
        ("fairocl", "21e7efda 7d631143 a4d89a88 72efad5b ade6cd28 a45f92d1"),
    ],
)
def test_a_row_that_we_tuned_for_the_leaderboard_has_the_values_of_its_best_trial(method, trial_ids):
    saved = {record["id"][:8]: record for record in saved_records(RESULTS / "tuning" / "cifar100" / method)}
    best = max((saved[each] for each in trial_ids.split()), key=lambda trial: round(sum(trial["accuracy"][-1]), 6))
    runs = make_plan(Selection(tables=["leaderboard"]), STORE).runs
    setup = next(run.setup for run in runs if run.setup.method == method)
    assert setup.settings.lr == best["settings"]["lr"]
    assert setup.options.model_dump() == best["options"]
