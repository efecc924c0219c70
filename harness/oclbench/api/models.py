"""`load_model`."""

from oclbench.api.arguments import Plugins, StrPath, request_of
from oclbench.api.wording import naming_arguments
from oclbench.training.trained import TrainedModel
from oclbench.workflows import models
from oclbench.workflows.requests import ModelRequest


@naming_arguments
def load_model(
    run: str,
    dataset: str | None = None,
    buffer: int | None = None,
    seed: int | None = None,
    *,
    plugins: Plugins = (),
    trust: bool = False,
    device: str = "cpu",
    results: StrPath = "results",
    data: StrPath | None = None,
) -> TrainedModel:
    """The model that a run kept, with its data. `run` is the run's id, or its method, which the next three narrow.

    A run with plug-ins needs their code: give the files or classes in `plugins`, or `trust` the results folder's copy.
    """
    return models.load_model(request_of(ModelRequest, locals()))
