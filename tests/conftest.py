import os

import pytest
import torch
from hypothesis import settings

os.environ["OCLBENCH_OFFLINE"] = "1"
os.environ.pop("OCLBENCH_MIRROR", None)
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Default folders such as `results` and `data` land in the test's own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OCLBENCH_DATA", raising=False)


@pytest.fixture
def no_gpu_estimate(monkeypatch):
    """For tests that plan every table, where rehearsing each kind of run would take minutes."""
    monkeypatch.setattr("oclbench.execution.gpu_estimate._MOST_OPERATIONS", 0)
    monkeypatch.setattr("oclbench.execution.gpu_estimate._ESTIMATES", {})


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def bench(capsys):
    """Runs the command in this process, and returns its exit status and all that it printed."""
    from oclbench.cli.main import main

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run
