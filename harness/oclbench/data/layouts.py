"""Works out how a dataset is laid out at a path."""

import tarfile
import zipfile
import zlib
from pathlib import Path

from oclbench.base.errors import InputError
from oclbench.data.arrays import read_cifar, read_npz
from oclbench.data.folders import (
    ClassChooser,
    is_image,
    read_split_folders,
    read_unsplit_folders,
    subfolders,
)
from oclbench.data.source import Source

_EXPECTED = (
    "Give a folder or archive with train/<class>/ and test/<class>/ (or val/), a folder of class folders, "
    "CIFAR's batches, or an .npz file."
)


def find_source(path: Path, scratch: Path, choose_classes: ClassChooser) -> Source:
    """An archive is unpacked into `scratch`, which must outlive the source."""
    if not path.exists():
        raise InputError(f"{path} does not exist. {_EXPECTED}")
    if path.suffix.lower() == ".npz":
        return read_npz(path)
    folder = path if path.is_dir() else _unpack(path, scratch)
    while True:
        if source := read_cifar(folder) or read_split_folders(folder, choose_classes):
            return source
        inner = subfolders(folder)
        if len(inner) != 1:
            break
        folder = inner[0]  # archives wrap their content in a folder or two
    if any(is_image(file) for each in inner for file in each.iterdir()):
        return read_unsplit_folders(folder, choose_classes)
    raise InputError(f"Found no dataset in {path}. {_EXPECTED}")


def _unpack(archive: Path, scratch: Path) -> Path:
    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as packed:
                packed.extractall(scratch)  # drops `..` and leading slashes from names
        else:
            with tarfile.open(archive) as tar:
                tar.extractall(scratch, filter="data")
    except tarfile.FilterError as error:
        raise InputError(f"Refusing to unpack {archive}: {error}.") from None
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error):
        raise InputError(f"{archive} is not a whole zip or tar archive. Fetch it again. {_EXPECTED}") from None
    return scratch
