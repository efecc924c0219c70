"""The user's files that a plug-in imports: finding them, and importing those beside it from their text alone."""

import ast
import builtins
import linecache
import sys
import sysconfig
import tokenize
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

from oclbench.support.errors import InputError

Sources = tuple[tuple[str, str], ...]  # each file's relative path and text
OWN_PACKAGES = ("oclbench", "oclbench_methods", "oclbench_reports")
_NEVER_TRUE = ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")


def read_source(path: Path) -> str:
    try:
        with tokenize.open(path) as file:
            return file.read()
    except (SyntaxError, UnicodeDecodeError):
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def with_siblings(name: str, text: str, folder: Path) -> Sources:
    """The main file, and then those in `folder` that it imports, directly or not."""
    found, ahead = {name: text}, [name]
    while ahead:
        for parts, is_relative in imported_by(path := ahead.pop(), found[path]):
            for file in _files_of(parts, folder):
                if file not in found and (is_relative or not _is_installed(parts[0], folder)):
                    found[file] = read_source(folder / file)
                    ahead.append(file)
    return ((name, found.pop(name)), *sorted(found.items()))


def modules_elsewhere(sources: Sources) -> list[Path]:
    """The user's other files that these import, directly or not: through `sys.path`, or an editable install."""
    beside = {_dotted(path).partition(".")[0] for path, _ in sources}
    ahead: list[tuple[Path | None, str, str]] = [(None, path, text) for path, text in sources]
    found: dict[Path, str] = {}
    while ahead:
        home, path, text = ahead.pop()
        for parts, is_relative in imported_by(path, text):
            root = home if is_relative else None if not home and parts[0] in beside else own_root(parts[0])
            for file in _files_of(parts, root) if root else ():
                if root and root / file not in found:
                    found[root / file] = file
                    ahead.append((root, file, read_source(root / file)))
    return sorted(found, key=found.__getitem__)


def own_root(name: str) -> Path | None:
    """The folder from which Python imports this top-level module, unless it is a library's."""
    try:
        spec = find_spec(name)
    except (ImportError, ValueError):  # the script itself has no specification
        return None
    places: list[str] = list(spec.submodule_search_locations or ()) if spec else []
    places += [spec.origin] if spec and spec.origin and spec.has_location and not places else []
    return next((Path(place).absolute().parent for place in places if not is_library(Path(place))), None)


def is_library(path: Path) -> bool:
    """Whether a file belongs to Python, to an installed package or to oclbench, and so is not the user's own."""
    path = path.resolve()
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts) or any(map(path.is_relative_to, _libraries()))


@cache
def _libraries() -> list[Path]:
    own = [Path(str(spec.origin)).parent for name in OWN_PACKAGES if (spec := find_spec(name))]
    return [folder.resolve() for folder in [Path(sysconfig.get_path("stdlib")), *own]]


def imported_by(path: str, text: str) -> Iterator[tuple[list[str], bool]]:
    """Each dotted name that may be a module, and whether it was relative."""
    try:
        ahead: list[ast.AST] = [ast.parse(text)]
    except (SyntaxError, ValueError):  # loading it says what is wrong
        return
    package = PurePosixPath(path).parts[:-1]
    while ahead:
        node = ahead.pop()
        is_dead = isinstance(node, ast.If) and ast.unparse(node.test) in _NEVER_TRUE
        ahead += node.orelse if isinstance(node, ast.If) and is_dead else ast.iter_child_nodes(node)
        if isinstance(node, ast.Import):
            yield from ((alias.name.split("."), False) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package) + 1:
            start = package[: len(package) + 1 - node.level] if node.level else ()
            module = [*start, *(node.module.split(".") if node.module else [])]
            yield from (([*module, alias.name], bool(node.level)) for alias in node.names)


def _files_of(parts: list[str], folder: Path) -> Iterator[str]:
    for count in range(1, len(parts) + 1):
        stem = "/".join(parts[:count])
        yield from [file for file in (f"{stem}/__init__.py", f"{stem}.py") if (folder / file).is_file()][:1]


def _is_installed(name: str, folder: Path) -> bool:
    """An installed module wins over a file of its name, whether or not Python was started in the folder."""
    if name in (*sys.stdlib_module_names, *OWN_PACKAGES) or folder.name in ("site-packages", "dist-packages"):
        return True
    elsewhere = [entry for entry in sys.path if Path(entry).resolve() not in (folder.resolve(), Path.cwd())]
    return bool((spec := PathFinder.find_spec(name, elsewhere)) and spec.origin)


class SourceImporter(MetaPathFinder, Loader):
    """The main file is the package `root` and the others are its modules, so that none shadows anything."""

    def __init__(self, root: str, sources: Sources) -> None:
        main, *others = sources
        self._root, self._main = root, PurePosixPath(main[0]).stem
        self._files = {f"{root}.{_dotted(path)}": (path, text) for path, text in others}
        for name in list(self._files):
            while "." in (name := name.rpartition(".")[0]):
                folder = name.partition(".")[2].replace(".", "/")
                self._files.setdefault(name, (f"{folder}/__init__.py", ""))  # which the folder need not have
        self._files[root] = main

    def load(self) -> ModuleType:
        sys.meta_path.insert(0, self)  # it stays, for imports inside functions
        try:
            return import_module(self._root)
        except BaseException:
            self.unload()
            raise

    def unload(self) -> None:
        sys.meta_path.remove(self)
        for name in self._files:
            sys.modules.pop(name, None)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in self._files else None

    def exec_module(self, module: ModuleType) -> None:
        path, text = self._files[module.__name__]
        module.__file__ = path
        linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)  # for tracebacks
        if len(self._files) > 1:
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        exec(compile(text, path, "exec"), vars(module))

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        if level and globals:
            package = [self._root, *PurePosixPath(globals["__file__"]).parts[:-1]]
            return __import__(name, {"__package__": ".".join(package)}, None, fromlist or (), level)
        if name == self._main and not _is_installed(name, Path.cwd()):
            return sys.modules[self._root]
        if f"{self._root}.{name.partition('.')[0]}" in self._files:
            return __import__(name, {"__package__": self._root}, None, fromlist or (), 1)
        return __import__(name, globals, locals, fromlist or ())


def _dotted(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
