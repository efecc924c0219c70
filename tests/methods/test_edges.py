"""Every method, under both protocols and at awkward sizes."""

import pytest

from oclbench.data.catalogue import PUBLIC_DATASETS
from oclbench.support.errors import InputError
from oclbench.training.registry import BUILT_IN
from oclbench.training.stream import expected_steps
from support import run_of, spec_of, suited


@pytest.mark.parametrize("protocol", ["fairocl", "pocl"])
@pytest.mark.parametrize("name", BUILT_IN.methods)
def test_every_method_resolves_on_every_dataset(name, protocol):
    for dataset, known in PUBLIC_DATASETS.items():
        setup = spec_of(name, dataset, 1000, protocol=protocol).setup
        assert (setup.method, setup.data, setup.buffer) == (name, known.info, 1000)
        assert known.info.classes % setup.settings.tasks == 0
        assert setup.settings.width > 0 or setup.settings.network == "pixels" or setup.backbone
        assert expected_steps(setup.settings, setup.data) >= setup.settings.tasks


# A single slot, and a buffer that is larger than the stream.
@pytest.mark.parametrize(("protocol", "buffer"), [("fairocl", 1), ("pocl", 5000)])
@pytest.mark.parametrize("name", BUILT_IN.methods)
def test_awkward_buffers_and_a_last_batch_of_one(name, protocol, buffer):
    sizes = {"network": "tiny", "width": 4, "batch_size": 3, "replay_batch": 8, "drop_last": False}
    if (name, buffer) == ("gem", 1):
        with pytest.raises(InputError, match="at least 2"):
            spec_of(name, "micro", buffer, protocol=protocol)
        buffer = 2
    run = run_of(name, "micro", buffer, protocol=protocol, **suited(name, **sizes))
    stream = run.learner.stream
    steps = 8 if name in ("pocl", "gsa") else 3  # these two begin each task with steps of another kind
    stream.phases = [[*batches[: steps - 1], batches[steps][:1]] for batches in stream.phases]
    record = run.train()
    assert (record.status, record.cost.steps) == ("done", steps * len(stream.phases))
    method, streamed = run.learner.method, [row for batches in stream.phases for rows in batches for row in rows]
    kept = method.buffer.rows.tolist()
    fills_it = method.replays and name != "gem"  # which has a store of its own
    assert len(kept) == len(set(kept)) == (min(buffer, len(streamed)) if fills_it else 0)
    assert set(kept) <= set(streamed)


@pytest.mark.parametrize("name", BUILT_IN.methods)
def test_every_method_runs_on_a_resnet_in_bf16_with_fewer_slots_than_classes(name):
    options = {"network": "resnet18", "width": 2, "precision": "bf16", "batch_size": 2, "replay_batch": 3}
    run = run_of(name, "micro", 3, **suited(name, **options))
    run.learner.stream.phases = [batches[:2] for batches in run.learner.stream.phases]
    assert run.train().status == "done"
