from concurrent.futures import Future

import pytest

from oclbench.execution.local.worker import Worker


@pytest.fixture
def no_process(monkeypatch):
    """A worker's tasks are done in this process, which has torch imported already."""

    def submit(_, function, *arguments):
        (future := Future()).set_result(function(*arguments))
        return future

    monkeypatch.setattr(Worker, "submit", submit)
