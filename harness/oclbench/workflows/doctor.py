"""Tests a device, here or in a Slurm job."""

from oclbench.checking.doctor import Examination
from oclbench.checking.results import CheckResult, Diagnosis
from oclbench.data.store import Store
from oclbench.execution.job import JobConfig
from oclbench.execution.signals import stoppable
from oclbench.execution.slots import check_spelling
from oclbench.execution.workspace import Workspace
from oclbench.support.errors import InputError
from oclbench.support.files import require_writable
from oclbench.workflows.executors import slurm_for
from oclbench.workflows.listener import Listener
from oclbench.workflows.plugins import load_plugins
from oclbench.workflows.requests import DoctorRequest


@stoppable()
def doctor(request: DoctorRequest, listener: Listener) -> Diagnosis:
    check_spelling(request.device)
    slurm = slurm_for(request, JobConfig(Store(request.data), Workspace(request.results)), listener)
    registry, _ = load_plugins(request, listener)
    if slurm is None:
        return Examination(registry, request.device, request.threads)(listener.examined)

    require_writable(request.results, "results")
    submitted = []

    def announce(job_id: str) -> None:
        submitted.append(job_id)
        listener.warn(f"submitted job {job_id}, and waiting for it. Ctrl-C cancels it.")

    try:
        return slurm.ask(Examination(registry, slurm.device, slurm.threads), announce)
    except InputError as error:
        if not submitted:
            raise
        remedy = "Check the container, the time limit, and the site file's `setup`"
        return Diagnosis(checks=[CheckResult("failed", str(error), "job", "A Slurm job runs oclbench", remedy)])
