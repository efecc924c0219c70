"""Loads methods from a user's own file."""

import importlib.util
import sys
import traceback
from pathlib import Path

from oclbench.base.errors import InputError, loose
from oclbench.base.files import digest
from oclbench.training.method import Method
from oclbench.training.registry import methods, methods_in


def load_plugin(path: Path) -> dict[str, type[Method]]:
    """The methods that the file defines, by name."""
    # A module name of our own, so that a file called `er.py` or `random.py` shadows nothing.
    spec = importlib.util.spec_from_file_location(f"oclbench_plugin_{digest(str(path.resolve()))}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"There is no Python file at {path}. --plugin takes a .py file that defines a Method.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise InputError(f"{path} could not be loaded: {describe_error(error)}") from None
    found = methods_in(module)
    if not found:
        raise InputError(f"{path} defines no method. Subclass oclbench.Method, and give the class a `name`.")
    for name, method in found.items():
        if loose(name) in map(loose, methods()):
            raise InputError(f"{path}: '{name}' is the name of a built-in method. Give {method.__name__} another.")
    return found


def describe_error(error: BaseException) -> str:
    """One line for an error in a method's code, with the last place in that code that it passed."""
    own = ("oclbench_plugin_", "oclbench_methods")
    places = [
        f" ({Path(frame.f_code.co_filename).name}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if str(frame.f_globals.get("__name__")).startswith(own)
    ]
    first_line = (str(error).splitlines() or [""])[0]
    return f"{type(error).__name__}: {first_line}{places[-1] if places else ''}"
