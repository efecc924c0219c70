"""States saved by an earlier version must still resume. If one does not, write a migration; never save them afresh.

`python tests/running/test_old_checkpoints.py`, with `tests` on PYTHONPATH, adds those of methods that have none.
"""

import gzip
import io
from itertools import islice
from pathlib import Path

import pytest
import torch

from oclbench.training.registry import built_in_methods
from support import run_of, suited

FOLDER = Path(__file__).with_name("old_checkpoints")
STEPS_IN_A_TASK = 9
SMALL = {
    "ogd": {"directions": 2},
    "l2p": {"pool_size": 2, "selected": 1, "prompt_length": 1},
    **{name: {"experts": 2, "shared_length": 1, "expert_length": 1} for name in ("dualprompt", "mvp")},
    **{name: {"dimension": 2} for name in ("randumb", "ranpac")},
}


def short_run(name):
    run = run_of(name, "micro", 8, **suited(name, width=1, batch_size=1, replay_batch=3), **SMALL.get(name, {}))
    run.learner.stream.phases = [batches[:STEPS_IN_A_TASK] for batches in run.learner.stream.phases]
    return run


@pytest.mark.parametrize("name", built_in_methods())
def test_an_old_state_resumes(name):
    state = torch.load(io.BytesIO(gzip.decompress((FOLDER / f"{name}.pt.gz").read_bytes())), weights_only=True)
    run = short_run(name)
    assert sum(1 for _ in run.steps(state)) < 4  # it was nearly done
    record = run.record()
    assert (record.status, len(record.accuracy[-1])) == ("done", 2)
    assert record.cost.steps == run.learner.stream.steps


if __name__ == "__main__":
    for name in built_in_methods():
        if not (path := FOLDER / f"{name}.pt.gz").exists():
            run = short_run(name)
            list(islice(run.steps(), run.learner.stream.steps - 1))
            torch.save(run.state(), file := io.BytesIO())
            path.write_bytes(gzip.compress(file.getvalue(), mtime=0))
