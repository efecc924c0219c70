"""Bad, exclusive and crowded GPUs, as the scheduler meets them. They are simulated, unless a test says otherwise."""

import gc
import itertools
import os
import sys
import time
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from fakes import RESULTS
from oclbench.execution import job as job_module
from oclbench.execution import slots
from oclbench.execution.job import Job, JobConfig
from oclbench.execution.local import pool
from oclbench.execution.local.pool import Footprint, free_memory, measure_memory
from oclbench.execution.local.scheduler import LocalScheduler
from oclbench.execution.local.worker import Worker
from oclbench.execution.slots import Slot, make_slots
from oclbench.execution.workspace import Workspace
from oclbench.records.record import Record
from oclbench.support.errors import InputError
from oclbench.training import device
from oclbench.training.device import UnusableDeviceError, require_usable
from oclbench.training.learner import Learner
from support import CPU, STORE, run_of, saved_records, spec_of

GB = 2**30
SITE = JobConfig(STORE, Workspace(RESULTS))


class Heard:
    def __init__(self):
        self.notes = []

    def update(self, *_):
        pass

    def note(self, _, text):
        self.notes.append(text)

    def finish(self, _):
        pass


def simulate(monkeypatch, trouble, free=None, footprint=None):
    """`trouble(worker, job)` returns a run's error, or raises. A failure takes far less time than a run."""
    tries, threads = [], ThreadPoolExecutor(16)

    def work(worker, task, *arguments):
        if task is free_memory:
            return free(worker.slot.gpu)
        if task is measure_memory:
            return footprint(arguments[0])
        tries.append(task)
        if error := trouble(worker, task):
            return task.fail(error, ""), []
        time.sleep(0.03)
        (record := Record.of(task.spec, "done", accuracy=[[50]], class_order=[[0]])).save(RESULTS)
        return record, []

    monkeypatch.setattr(Worker, "submit", lambda *given: threads.submit(work, *given))
    return tries


def sweep(gpus, runs):
    heard = Heard()
    LocalScheduler([Slot(gpu, 1) for gpu in gpus], SITE).run([spec_of(seed=seed) for seed in range(runs)], {}, heard)
    return [record["status"] for record in saved_records()], heard.notes


def test_an_exclusive_gpu_costs_its_other_slots_and_no_run(monkeypatch):
    owner = {}

    def exclusive(worker, _):
        if owner.setdefault("context", worker) is not worker:
            raise UnusableDeviceError("CUDA-capable device(s) is/are busy or unavailable")

    tries = simulate(monkeypatch, exclusive)
    statuses, notes = sweep("0000", 30)
    assert (statuses, len(tries), len(notes)) == (["done"] * 30, 33, 3)
    assert tries[-1].neighbours == 0


@pytest.mark.parametrize("gpus", ["ab", "abab", "abcabc"])
def test_a_gpu_that_starts_and_then_fails_every_run_costs_none(monkeypatch, gpus):
    simulate(monkeypatch, lambda worker, _: worker.slot.gpu == "a" and "uncorrectable ECC error")
    assert sweep(gpus, 20)[0] == ["done"] * 20
    assert not list((RESULTS / "checkpoints").glob("*"))


@pytest.mark.parametrize("gpus", ["00", "0101", [None, None]])
def test_any_failure_beside_neighbours_is_tried_again_alone(monkeypatch, gpus):
    error = "CUBLAS_STATUS_NOT_INITIALIZED"
    simulate(monkeypatch, lambda _, job: job.neighbours and job.spec.seed == 1 and error)
    statuses, notes = sweep(gpus, 8)
    assert statuses == ["done"] * 8
    assert error in notes[-1]


@pytest.mark.parametrize(("gpus", "most_tries"), [("0", 1), ("00", 2), ("0123", 4), ("01230123", 4), ([None], 1)])
def test_a_runs_own_fault_is_recorded_after_a_try_alone(monkeypatch, gpus, most_tries):
    tries = simulate(monkeypatch, lambda _, job: job.spec.seed == 0 and "KeyError")
    assert sorted(sweep(gpus, 16)[0]) == ["done"] * 15 + ["failed"]
    own = [job for job in tries if job.spec.seed == 0]
    assert len(own) <= most_tries
    assert (own[-1].neighbours) == 0


def test_with_no_usable_slot_there_is_one_message_and_no_record(monkeypatch):
    def too_old(*_):
        raise UnusableDeviceError("The driver is too old. Update it")

    tries = simulate(monkeypatch, too_old)
    with pytest.raises(InputError, match=r"convolution: The driver is too old. Update it.$"):
        sweep("0101", 40)
    assert (len(tries), saved_records()) == (4, [])


RUN = ["run", "--protocol", "demo", "--method", "er", "--dataset", "micro", "--buffer", 20, "--seeds", 6]


def test_one_bad_gpu_is_named_once_and_gets_no_run(bench, monkeypatch):
    def free(gpu):
        if gpu == "0":
            raise UnusableDeviceError("It has fallen off the bus")
        return 80 * GB

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(LocalScheduler, "estimate", lambda *_, **__: {})
    tries = simulate(monkeypatch, lambda *_: None, free, lambda _: Footprint(GB, 0, 1))
    status, printed = bench(*RUN)
    assert (status, printed.count("fallen off"), {job.slot.gpu for job in tries}) == (0, 1, {"1"})


def test_a_run_that_cannot_fit_is_named_before_any_training_and_so_is_a_failed_rehearsal(bench, monkeypatch):
    def out_of_memory(_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(LocalScheduler, "estimate", lambda *_, **__: {})
    simulate(monkeypatch, lambda *_: print("training"), lambda _: 1000, out_of_memory)
    monkeypatch.setattr("sys.stderr", sys.stdout)
    before = bench(*RUN)[1].partition("\ntraining")[0]
    assert "ER on micro will run out of GPU memory" in before
    assert "ER on micro failed a rehearsal (CUDA out of memory)" in before


def test_workers_need_no_compiler(monkeypatch):
    monkeypatch.delenv("TORCH_DISABLE_NATIVE_JIT", raising=False)
    assert Slot("0", 1).environment["TORCH_DISABLE_NATIVE_JIT"] == "1"


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        ("The NVIDIA driver on your system is too old (found version 12040). Please update", "driver is older"),
        ("CUDA error: CUDA driver version is insufficient for CUDA runtime version", "driver is older"),
        (
            "CUDA error: no kernel image is available for execution on the device\nCUDA kernel",
            "no kernels for the card",
        ),
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", "exclusive mode"),
        ("CUDA error: out of memory", "Other processes"),
        ("/home/ada/lib/libcudnn.so.9: undefined symbol", "LD_LIBRARY_PATH"),
    ],
)
def test_each_of_cudas_errors_gets_its_remedy(monkeypatch, error, remedy):
    def fail(*_):
        raise RuntimeError(error)

    monkeypatch.setattr(device.F, "conv2d", fail)
    with pytest.raises(UnusableDeviceError, match=remedy) as raised:
        require_usable.__wrapped__(CPU)
    assert "ada" not in str(raised.value)


def test_a_convolution_must_also_be_right(monkeypatch):
    require_usable.__wrapped__(CPU)
    monkeypatch.setattr(device.F, "conv2d", lambda images, kernels: torch.conv2d(images, kernels) + 1)
    with pytest.raises(UnusableDeviceError, match="wrong"):
        require_usable.__wrapped__(CPU)


@pytest.mark.parametrize("booking", [{"SLURM_JOB_GPUS": "0"}, {"SLURM_STEP_GPUS": "0"}, {"SLURM_GPUS_ON_NODE": "2"}])
def test_a_job_that_booked_a_gpu_takes_the_cpu_only_when_told_to(monkeypatch, booking):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(os, "environ", booking | {"CUDA_VISIBLE_DEVICES": "0"})
    with pytest.raises(InputError, match="has booked one"):
        make_slots("auto", 1, 1, one_per_device=False)
    assert make_slots("cpu", 1, 1, one_per_device=False) == [Slot(None, 1)]


@pytest.mark.parametrize(
    ("free", "host", "cores", "graphs", "expected"),
    [
        (40, 64, 16, False, 4),
        (14, 64, 16, False, 2),  # each takes 2 × 1.5 + 1 + 1
        (14, 64, 16, True, 1),
        (40, 7, 16, False, 2),
        (40, 64, 3, False, 3),
        (1, 1, 1, False, 1),
    ],
)
def test_runs_share_a_gpu_as_far_as_its_memory_the_hosts_and_the_cores_go(
    monkeypatch, free, host, cores, graphs, expected
):
    monkeypatch.setattr("joblib.cpu_count", lambda: cores)
    monkeypatch.setattr(pool, "memory_for_workers", lambda: host * GB)
    simulate(monkeypatch, None, lambda _: free * GB, lambda _: Footprint(2 * GB, GB, 3 * GB))
    (workers := pool.Pool([Slot("0", 1)])).try_gpus()
    workers.share([spec_of().setup], graphs=graphs)
    assert len(workers.for_runs_of(spec_of(lr=0.5).setup)) == expected


def test_each_kind_of_run_shares_each_gpu_by_its_own_size(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    monkeypatch.setattr(pool, "memory_for_workers", lambda: 256 * GB)
    sizes = {"micro": Footprint(GB, 0, GB), "digits": Footprint(8 * GB, 9 * GB, GB)}
    free = {"large": 40 * GB, "small": 6 * GB}
    tries = simulate(monkeypatch, lambda *_: None, free.get, lambda setup: sizes[setup.data.name])
    specs = [spec_of(dataset=name, seed=seed) for seed in range(8) for name in sizes]
    scheduler = LocalScheduler([Slot(gpu, 1) for gpu in free], SITE)
    scheduler.pool.try_gpus()
    scheduler.pool.share([spec.setup for spec in specs], graphs=False)
    scheduler.run(specs, {}, Heard())
    assert {(job.spec.setup.data.name, job.slot.gpu, job.neighbours + 1) for job in tries} == {
        ("micro", "large", 4),
        ("micro", "small", 2),
        ("digits", "large", 1),
        ("digits", "small", 1),
    }


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/job/step\n", {"job/memory.max": 3, "job/step/memory.max": "max"}),
        ("0::/\n", {"memory.max": 3}),
        ("5:cpu,cpuacct:/x\n4:memory:/slurm/job\n", {"memory/slurm/job/memory.limit_in_bytes": 3}),
    ],
)
def test_a_containers_or_jobs_memory_limit_is_found(monkeypatch, membership, limits):
    Path("membership").write_text(membership)
    for name, value in limits.items():
        (path := Path("groups", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{value}\n")
    monkeypatch.setattr(slots, "_MEMBERSHIP", Path("membership"))
    monkeypatch.setattr(slots, "_GROUPS", Path("groups"))
    assert list(slots._limits()) == [3]
    assert make_slots("cpu", None, 1, one_per_device=False) == [Slot(None, 1)]


def job_of(neighbours=0, **site):
    return Job(
        spec_of("er-mkd", "micro"), JobConfig(STORE, Workspace(RESULTS), **site), Slot(None, 1), neighbours, Path()
    )


@pytest.fixture
def uncollected():
    gc.disable()
    yield
    gc.enable()


def test_saving_and_restoring_leave_nothing_that_holds_a_run(uncollected):
    run = run_of("fairocl", "micro")
    list(itertools.islice(run.steps(), 12))
    run.learner.restore(run.state()["learner"])
    feed = weakref.ref(run.learner.feed)
    del run
    assert feed() is None


def test_a_finished_run_gives_its_memory_back_whatever_its_method_holds(monkeypatch, uncollected):
    methods, step = weakref.WeakSet(), Learner.step

    def step_in_a_cycle(learner, rows):
        learner.method.itself = learner.method
        methods.add(learner.method)
        step(learner, rows)

    monkeypatch.setattr(Learner, "step", step_in_a_cycle)
    assert (job_of()()[0].status, len(methods)) == ("done", 0)


@pytest.mark.parametrize("neighbours", [0, 1])
def test_a_silent_change_of_kernels_is_noticed_before_a_checkpoint_keeps_it(monkeypatch, neighbours):
    counts = itertools.chain([2], itertools.repeat(3))
    monkeypatch.setattr(job_module, "failed_allocations", lambda _: next(counts))
    record, notes = (job := job_of(neighbours, checkpoint_every=0))()
    if neighbours:
        assert "memory ran short" in record.error
        assert not (SITE.workspace.checkpoint(record.id).exists())
    else:
        assert record.status == "done"
        assert "bits may differ" in notes[0]
        assert job.status().is_spent


def test_a_spent_worker_is_replaced(monkeypatch):
    def submit(_, job):
        job._report(job_module.JobReport(is_spent=job.spec.seed == 1))
        (future := Future()).set_result((Record.of(job.spec, "done", accuracy=[[50]], class_order=[[0]]), []))
        events.append(job.spec.seed)
        return future

    events = []
    monkeypatch.setattr(Worker, "submit", submit)
    monkeypatch.setattr(Worker, "stop", lambda _: events.append("stop"))
    sweep("0", 3)
    assert events == [0, 1, "stop", 2]


def test_a_library_that_loads_in_the_first_solve_is_off_the_training_clock(monkeypatch):
    now, solve = [0.0], torch.linalg.solve_ex

    def slow_at_first(*arguments, **options):
        now[0] = 1000.0
        return solve(*arguments, **options)

    monkeypatch.setattr(torch.linalg, "solve_ex", slow_at_first)
    monkeypatch.setattr("oclbench.training.loop.clock", lambda _: now[0])
    monkeypatch.setattr(job_module, "_WARMED_UP", set())
    record, _ = Job(spec_of("fairocl", batch_size=64), SITE, Slot(None, 1), 0, Path())()
    assert (record.status, now[0], record.cost.train_seconds) == ("done", 1000, 0)


@pytest.mark.parametrize(
    ("tf32", "card", "expected"), [(True, (9, 0), True), (False, (9, 0), False), (True, (7, 5), False)]
)
def test_tf32_and_deterministic_kernels_follow_the_settings(monkeypatch, tf32, card, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: card)
    cuda = torch.device("cuda")
    try:
        device.choose_kernels(cuda, spec_of(tf32=tf32, deterministic=not tf32).setup.settings)
        assert (device.uses_tf32(cuda), torch.are_deterministic_algorithms_enabled()) == (expected, not tf32)
    finally:
        device.choose_kernels(cuda, spec_of(deterministic=False).setup.settings)
    assert len({spec_of().id, spec_of(tf32=False).id, spec_of(deterministic=False).id}) == 3


def test_a_record_names_the_driver_and_cudnn(monkeypatch):
    from oclbench.training.device import environment

    Path("nvidia-smi").write_text("#!/bin/sh\necho 580.65.06\necho 580.65.06\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(torch.backends.cudnn, "version", lambda: 91002)
    found = environment.__wrapped__(torch.device("cuda"))
    assert found["driver"] == "580.65.06"
    assert found["cudnn"] == "91002"
    assert "driver" not in environment(CPU)
    assert job_of()()[0].execution.tf32 is False
