"""A real worker process, which imports no torch here."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from oclbench.execution.local.worker import Worker, WorkerDiedError
from oclbench.execution.slots import Slot
from support import wait_until

SCRIPT = """
from oclbench.execution.local.worker import Worker
from oclbench.execution.slots import Slot
print("started", flush=True)

class Mine:
    weight = 1

Mine.weight = 2
print(Worker(Slot(None, 1)).submit(lambda kind: kind.weight, Mine).result(60))
"""


@pytest.fixture
def worker():
    yield (worker := Worker(Slot(None, 3)))
    worker.stop()


def test_one_process_has_the_slots_environment_and_outlives_errors(worker):
    pid = worker.submit(os.getpid).result(60)
    assert worker.submit(os.getenv, "OMP_NUM_THREADS").result(60) == "3"
    assert isinstance(worker.submit(open, "absent").exception(60), FileNotFoundError)
    assert isinstance(worker.submit(sys.exit, 3).exception(60), SystemExit)
    assert "pickle" in str(worker.submit(lambda: (each for each in "")).exception(60))
    assert worker.submit(bytes, 10**6).result(60) == bytes(10**6)
    assert worker.submit(os.getpid).result(60) == pid != os.getpid()


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ((os._exit, 3), "ended itself with status 3"),
        ((signal.raise_signal, signal.SIGKILL), r"died of SIGKILL \(out of memory, or killed\)"),
    ],
)
def test_a_death_is_explained_and_the_next_call_gets_a_new_process(worker, ending, words):
    with pytest.raises(WorkerDiedError, match=words):
        worker.submit(*ending).result(60)
    assert worker.submit(abs, -1).result(60) == 1


def test_stopping_ends_the_call_and_the_processes_that_it_started(worker):
    helper = psutil.Process(worker.submit(lambda: os.posix_spawnp("sleep", ["sleep", "99"], os.environ)).result(60))
    future = worker.submit(time.sleep, 99)
    worker.stop()
    assert isinstance(future.exception(0), WorkerDiedError)
    wait_until(lambda: not helper.is_running() or helper.status() == psutil.STATUS_ZOMBIE, 10)


def test_a_scripts_class_arrives_with_no_rerun_and_a_forgotten_worker_lets_python_exit():
    Path("script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("started\n2\n", "")
