"""An anonymous bundle for reviewers: all that `bench report` reads, and all that repeats the runs."""

import getpass
import io
import json
import os
import re
import shutil
import socket
import tokenize
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

import tomli_w
from filelock import FileLock
from pydantic import BaseModel

from oclbench.data.catalogue import PUBLIC_DATASETS
from oclbench.records.illustrations import load_illustrations
from oclbench.records.kept import ArchivedPlugin, load_archive, stale_ids
from oclbench.records.manifests import Cell, Manifest, load_manifests, save_manifests
from oclbench.records.record import InputPlaces, Record, input_states, load_records
from oclbench.specs.input_files import ABSENT
from oclbench.specs.tables import is_path
from oclbench.support.advice import flag
from oclbench.support.errors import InputError, first_line
from oclbench.support.files import replacing, write_text
from oclbench.support.formats import read_bounded
from oclbench.support.validation import read_toml
from oclbench.support.values import grouped

_PINNED = ("oclbench", "torch", "numpy", "scipy", "pillow", "pydantic", "scikit-learn", "matplotlib", "seaborn", "timm")
_SOFTWARE = (*_PINNED, "python", "cuda", "cudnn", "driver", "cpu_capability", "system")
_FIELDS = (
    *("format", "id", "setup", "status", "method", "dataset", "buffer", "seed", "imported", "label", "revisions"),
    *("plugins", "input_files", "other_inputs", "settings", "options", "data", "class_order", "cost", "execution"),
    *("accuracy", "anytime", "task_confusion", "class_correct", "class_total", "class_confusion", "within_task"),
    *("other_accuracy", "measured", "traces", "task_aware"),
)
_README = """# Results and how to repeat them

    pip install -r requirements.txt    # oclbench itself installs from its source
    bench report                       # every table and figure, from results/

`tables/` has the table files and `plugins/` the methods that are not built in.
The runs used: {environments}.

`bench report` reads data, and runs none of the code in this bundle. A command with `--plugin` does run that
Python file and the files beside it, with your permissions. Read them first.

Each command below repeats one cell. Records that exist are reused, so add `--results again` to train afresh.
"""
_COMMON_NAMES = {"root", "user", "admin", "localhost", "ubuntu", "runner", "bench", "test", "data", "main"}
_SECRET = r"token|secret|passw(?:or)?d|api_?key"
_TELLING = [
    r"[\w.+-]+@(?!self\.|torch\.)[\w-]+(?:\.[\w-]+)*\.[a-z]{2,3}\b(?![.(]\w)",
    r"(?<![^\s'\"=(,\[])(?:/(?!dev/|usr/|proc/)[\w.-]{2,}/[\w./-]*|[a-z]:[\\/]+\w[\w\\/.-]*)",
    r"(?:github\.com|gitlab\.com|huggingface\.co|wandb\.ai)[/:][\w-]+",
    r"(?:(?<![a-z])(?:author|maintainer|email)s?_*\s*[:=]|copyright\b|©).{0,40}",
    rf"(?:{_SECRET}|login\(key)['\"\]]*\s*[:=]\s*['\"][^'\"]+",
    r"\b(?:hf_|ghp_|github_pat_|sk-)[\w-]{20,}",
]
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_PREFIX = ".unfinished-export-"


def write_bundle(results: Path, out: Path) -> tuple[int, list[str]]:
    """Returns the number of records, and the files that could not be read."""
    (records, problems), (manifests, more_problems) = load_records(results), load_manifests(results)
    if not records:
        raise InputError(
            f"There are no records in {results}. Run something first, or name the folder with {flag('results')}."
        )
    # A stale record that no table shows is of an abandoned version, and so is its code.
    shown = {cell.setup for manifest in manifests.values() for cell in manifest.cells}
    abandoned = stale_ids((record for record in records.values() if record.setup not in shown), results)
    records = {key: record for key, record in records.items() if key not in abandoned}
    for record in records.values():
        _anonymous(record).save(out / "results")
    save_manifests([each.model_copy(update={"created": 0.0}) for each in manifests.values()], out / "results")
    illustrations, unread = load_illustrations(results)
    problems += more_problems + unread + _copy_papers(results, out / "results")
    for illustration in illustrations.values():
        illustration.save(out / "results")
    for manifest in manifests.values():
        table = manifest.base.model_dump(mode="json", exclude_defaults=True)
        write_text(out / "tables" / f"{manifest.name}.toml", tomli_w.dumps(table))
    used = {key for record in records.values() for key in record.plugins.values()}
    archive = {key: plugin for key, plugin in load_archive(results).items() if key in used}
    for order, plugin in enumerate(sorted(archive.values(), key=lambda each: each.used)):
        origin = f"../{_folder(plugin)}/{plugin.name}" if plugin.origin else ""
        plugin.model_copy(update={"origin": origin, "used": order}).save(out / "results")
        problems += _write_sources(plugin, out / _folder(plugin))
    for (setup, content), state in input_states(results).items():
        InputPlaces(setup=setup, changed=[content] * (state == "changed" and setup in shown)).save(out / "results")
    lacking = _lacking(records.values(), manifests.values())
    problems += [f"{each}. To repeat the runs, reviewers need it too." for each in lacking]
    absent = "".join(f"- {each}\n" for each in lacking)
    write_text(out / "requirements.txt", _requirements(records.values()))
    readme = _readme(manifests.values(), records, archive)
    write_text(out / "README.md", readme + f"\n## Needed, and not in this bundle\n\n{absent}" * bool(absent))
    return len(records), problems


def _lacking(records: Iterable[Record], manifests: Iterable[Manifest]) -> list[str]:
    """What the runs used that a bundle does not hold."""
    found = [f"the protocol file {each.table.protocol}" for each in manifests if is_path(each.table.protocol)]
    for record in (each for each in records if not each.imported):
        files = (record.input_files | record.other_inputs).items()
        found += [f"the file {name}" for name, content in files if content != ABSENT]
        found += [f"the dataset {record.dataset}"] * (record.dataset not in PUBLIC_DATASETS)
        found += [f"the weights of {record.settings['network']}"] if record.settings.get("weights_fingerprint") else []
    return list(dict.fromkeys(found))


def _copy_papers(results: Path, out: Path) -> list[str]:
    """The files that a report reads from each paper's folder, and no other. Returns the problems met."""
    problems = []
    for paper in sorted(results.glob("papers/*/paper.toml")):
        try:
            for name in (paper.name, "numbers.csv", *read_toml(_PaperFiles, paper).tables):
                target = (out / paper.parent.relative_to(results) / name).resolve()
                if not target.is_relative_to(out.resolve()):
                    raise InputError(f"{paper}: its table {name} is outside the results folder.")
                with replacing(target) as file:
                    file.write(read_bounded(paper.parent / name))
        except InputError as error:
            problems.append(str(error))
    return problems


class _PaperFiles(BaseModel):
    tables: list[str] = []


def _folder(plugin: ArchivedPlugin) -> str:
    """One for each version, so that files of the same name never meet."""
    return f"plugins/{plugin.digest}"


def _write_sources(plugin: ArchivedPlugin, folder: Path) -> list[str]:
    """Returns the problems met. The archive may be someone else's, so its paths are not trusted."""
    problems = []
    for name, text in plugin.sources.items():
        try:
            if folder.resolve() not in (path := (folder / name).resolve()).parents:
                raise ValueError("it is outside the plug-in's folder")
            # Python will read the file in the encoding that its first lines declare.
            data = text.encode(tokenize.detect_encoding(io.BytesIO(text.encode()).readline)[0])
            with replacing(path) as file:
                file.write(data)
        except (ValueError, SyntaxError, FileExistsError, IsADirectoryError, NotADirectoryError) as error:
            problems.append(f"{name}, of the plug-in {plugin.name}: {first_line(error)}.")
    return problems


def _anonymous(record: Record) -> Record:
    """With the listed fields alone. A commit can be searched for, and the error of a failed run can say anything."""
    values = record.model_dump(include=set(_FIELDS))
    if execution := values["execution"]:
        execution["environment"] = {key: text for key, text in execution["environment"].items() if key in _SOFTWARE}
    error = "left out of this bundle" if record.status == "failed" else record.error
    return Record.model_validate(values | {"error": error, "created": 0})


def _requirements(records: Iterable[Record]) -> str:
    """The versions that most runs recorded; for the rest, those installed here."""
    environments = [record.execution.environment for record in records if record.execution]
    lines = []
    for name in _PINNED:
        used = [environment[name] for environment in environments if name in environment]
        with suppress(metadata.PackageNotFoundError):
            version = max(sorted(set(used)), key=used.count) if used else metadata.version(name)
            lines.append(f"{'# ' * (name == 'oclbench')}{name}=={version.partition('+')[0]}\n")
    return "".join(lines)


def _readme(manifests: Iterable[Manifest], records: Mapping[str, Record], archive: Mapping[str, ArchivedPlugin]) -> str:
    by_setup = grouped(records.values(), lambda record: record.setup)
    environments = {
        f"Python {found.get('python')} and torch {found.get('torch')} on {record.execution.device}"
        for record in records.values()
        if record.execution and (found := record.execution.environment)
    }
    sections = [_README.format(environments="; ".join(sorted(environments)) or "other code")]
    for manifest in manifests:
        cells = [cell for cell in manifest.cells if cell.protocol and cell.setup in by_setup]
        commands = "".join(f"    {_command(cell, by_setup[cell.setup], archive)}\n" for cell in cells)
        sections += [f"## Table {manifest.name}\n\n{commands}"] if commands else []
    return "\n".join(sections)


def _command(cell: Cell, records: list[Record], archive: Mapping[str, ArchivedPlugin]) -> str:
    """With the bundle's own copy of each plug-in, in the version that ran."""
    used = {name: archive[key] for name, key in records[0].plugins.items() if key in archive}
    copies = {name: f"{_folder(plugin)}/{plugin.name}" for name, plugin in used.items() if not plugin.is_installed}
    line = cell.command(sorted(record.seed for record in records), copies)
    classes = [name for name, plugin in used.items() if plugin.is_class]
    return f"# once {classes[0]}, which ran as a class, is made a whole file: {line}" if classes else line


def zip_bundle(folder: Path) -> Path:
    """Beside the folder, with no dates or owners."""
    with replacing(out := folder.with_suffix(".zip")) as file, zipfile.ZipFile(file, "w") as archive:
        for path in sorted(each for each in folder.rglob("*") if each.is_file()):
            archive.writestr(
                zipfile.ZipInfo(path.relative_to(folder).as_posix()), path.read_bytes(), zipfile.ZIP_DEFLATED
            )
    return out


def identifying_texts(bundle: Path) -> list[str]:
    """Each telling text in any file or file name of the bundle, with the first place that has it."""
    names = [socket.gethostname().partition(".")[0]]
    with suppress(OSError, KeyError):  # a container may have no name for its user
        names.append(getpass.getuser())
    own = [name for name in names if len(name) > 2 and name.lower() not in _COMMON_NAMES]
    own += [value for key, value in os.environ.items() if re.search(_SECRET, key, re.IGNORECASE) and len(value) > 7]
    pattern = re.compile("|".join([*_TELLING, *(rf"(?<![a-z\d]){re.escape(each)}(?![a-z\d])" for each in own)]), re.I)
    found: dict[str, str] = {}
    files = [path.relative_to(bundle) for path in bundle.rglob("*") if path.is_file()]
    for file in sorted(files, key=lambda file: (file.parts[0] == "results", file)):  # the others are easier to read
        for place, line in _lines(bundle, file):
            for match in pattern.finditer(line):
                found.setdefault(match[0], place)
    return [f"{place}: {text}" for text, place in found.items()]


def _lines(bundle: Path, file: Path) -> list[tuple[str, str]]:
    text = (bundle / file).read_text(encoding="utf-8", errors="replace")
    if file.suffix in (".json", ".manifest", ".plugin", ".illustration", ".input"):
        strings = map(json.loads, dict.fromkeys(_JSON_STRING.findall(text)))
        lines = [(str(file), line) for string in strings for line in string.splitlines()]
    else:
        lines = [(f"{file}, line {number}", line) for number, line in enumerate(text.splitlines(), 1)]
    return [*lines, (f"the name of {file}", file.as_posix())]


def holds_something(folder: Path) -> bool:
    return any(not each.name.startswith(_PREFIX) for each in folder.iterdir())


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """A path at which to build, on the disk of `out`. It is removed at the end, or by the next command if killed."""
    home = out if _must_stay(out) else out.parent
    for abandoned in home.glob(f"{_PREFIX}*/lock"):
        with suppress(OSError), FileLock(abandoned, timeout=0):  # the lock is held if its writer is alive
            shutil.rmtree(abandoned.parent)
    with TemporaryDirectory(prefix=_PREFIX, dir=home) as scratch, FileLock(Path(scratch, "lock")):
        yield Path(scratch, "bundle")


def publish(bundle: Path, out: Path) -> None:
    """`out` is empty or absent."""
    if not _must_stay(out):
        bundle.replace(out)
        return
    for entry in sorted(bundle.iterdir(), key=lambda entry: entry.name == "results"):  # a report needs the last
        entry.rename(out / entry.name)


def _must_stay(out: Path) -> bool:
    """A shell is standing in it, or a container was given it."""
    return out.is_dir() and (out.is_mount() or out == Path.cwd())
