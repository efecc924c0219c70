"""The working files of a results folder."""

from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from oclbench.support.files import write_text


@dataclass(frozen=True)
class Workspace:
    """The paths of what is kept beside the records: checkpoints, claims, logs and Slurm's files."""

    results: Path
    checkpoint_folder: Path | None = None

    def hide_from_git(self) -> None:
        """Writes a .gitignore, since working files would conflict when two results folders are merged."""
        if not (path := self.results / ".gitignore").exists():
            write_text(path, "checkpoints/\nclaims/\nlogs/\nreruns/\nslurm/\n")

    @property
    def claims(self) -> Path:
        return self.results / "claims"

    @property
    def reruns(self) -> Path:
        return self.results / "reruns"

    @property
    def slurm(self) -> Path:
        return self.results / "slurm"

    @property
    def checkpoints(self) -> Path:
        return self.checkpoint_folder or self.results / "checkpoints"

    def checkpoint(self, run_id: str) -> Path:
        return self.checkpoints / f"{run_id}.pt"

    def saved_progress(self, run_id: str) -> float | None:
        """The share of the run that its checkpoint holds. It is the archive's comment, so no torch is needed."""
        try:
            with ZipFile(self.checkpoint(run_id)) as archive:
                return float(archive.comment)
        except (OSError, BadZipFile, ValueError):
            return None

    def log(self, run_id: str) -> Path:
        return self.results / "logs" / f"{run_id}.log"
