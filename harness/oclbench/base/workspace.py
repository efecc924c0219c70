"""Where a results folder keeps what is not a result."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Workspace:
    results: Path
    checkpoint_folder: Path | None = None

    @property
    def claims(self) -> Path:
        return self.results / "claims"

    @property
    def slurm(self) -> Path:
        return self.results / "slurm"

    @property
    def checkpoints(self) -> Path:
        return self.checkpoint_folder or self.results / "checkpoints"

    def checkpoint(self, run_id: str) -> Path:
        return self.checkpoints / f"{run_id}.pt"

    def log(self, run_id: str) -> Path:
        return self.results / "logs" / f"{run_id}.log"
