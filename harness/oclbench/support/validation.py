"""Turns what users write, in TOML or as arguments, into validated models, or into an error that names the key."""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from oclbench.support.errors import InputError, argument_error, shortened
from oclbench.support.wording import unknown

MOST_BYTES = 1_000_000
_MOST_LEVELS = 32
_MOST_DIGITS = 100
_TOO_DEEP = f"is nested more than {_MOST_LEVELS} levels deep, which is the limit"
_TOO_LONG = f"has a number of more than {_MOST_DIGITS} digits, which is the limit"
# The parser's memory grows with the square of a dotted key's length, so such a key must be found first.
_LONG_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{_MOST_LEVELS}}}""")
Model = TypeVar("Model", bound=BaseModel)
Texts = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


def require_small(size: int, where: str) -> None:
    if size > MOST_BYTES:
        raise InputError(f"{where} is larger than {MOST_BYTES // 10**6} MB, which is the limit for TOML.")


def parse_toml(text: str, where: str) -> dict[str, Any]:
    """Raises `TOMLDecodeError` for bad syntax, and `InputError` past a limit."""
    require_small(len(text), where)
    if _LONG_KEY.search(text):
        raise InputError(f"{where} {_TOO_DEEP}.")
    try:
        values = tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        raise
    except RecursionError:
        raise InputError(f"{where} {_TOO_DEEP}.") from None
    except ValueError:  # Python's own limit on an integer's digits
        raise InputError(f"{where} {_TOO_LONG}.") from None
    _require_shallow(values, where, _MOST_LEVELS)
    return values


def _require_shallow(value: Any, where: str, levels: int) -> None:
    if isinstance(value, dict | list):
        if levels < 0:
            raise InputError(f"{where} {_TOO_DEEP}.")
        for inner in value.values() if isinstance(value, dict) else value:
            _require_shallow(inner, where, levels - 1)
    elif isinstance(value, int) and abs(value) >= 10**_MOST_DIGITS:
        raise InputError(f"{where} {_TOO_LONG}.")


class Strict(BaseModel):
    """A frozen model that refuses keys it does not know."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True)


class Arguments(Strict):
    """Values that a user gives together, as flags or as a function's arguments."""

    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True, populate_by_name=True)

    @classmethod
    def of(cls, **given: Any) -> Self:
        """None stands for the default. An error names the argument."""
        try:
            return cls.model_validate({name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            known = [field.alias or key for key, field in cls.model_fields.items()]
            raise bad_argument(name, error) if name in known else unknown("argument", name, known) from None


def bad_argument(name: str, error: ValidationError) -> InputError:
    problem = error.errors()[0]
    reason = problem["msg"].removeprefix("Value error, ")
    got = "" if problem["type"] == "value_error" else f" (got {problem['input']!r})"
    return argument_error(name, f"{reason[0].lower()}{reason[1:]}{got}.")


def several(value: Any) -> list[Any]:
    """A list of the values, whether one or several were given."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def listed(value: Any) -> list[Any]:
    """As `several`, where commas also separate them."""
    items = [os.fspath(each) if isinstance(each, os.PathLike) else each for each in several(value)]
    return [part for each in items for part in (each.split(",") if isinstance(each, str) else [each]) if part != ""]


def validate(model: type[Model], values: Mapping[str, Any], where: str) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise InputError(f"{where}: {_explain(error.errors(include_url=False)[0], model)}") from None


def read_toml(model: type[Model], path: Path) -> Model:
    require_small(path.stat().st_size, str(path))
    try:
        # utf-8-sig: Windows editors put a byte-order mark first.
        values = parse_toml(path.read_text(encoding="utf-8-sig"), str(path))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    return validate(model, values, str(path))


def _explain(problem: ErrorDetails, model: type[BaseModel]) -> str:
    place = problem["loc"]
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
    if problem["type"] == "missing":
        return f"'{key}' is missing."
    if problem["type"] == "extra_forbidden":
        return str(unknown("key", key, model.model_fields)) if len(place) == 1 else f"unknown key '{key}'."
    if problem["type"] == "literal_error":
        return str(unknown(key, str(problem["input"]), re.findall(r"'(.*?)'", problem["ctx"]["expected"])))
    reason = problem["msg"].removeprefix("Value error, ")
    reason = reason[0].lower() + reason[1:] + ("" if reason.endswith((".", "?")) else ".")
    return f"{key} = {shortened(repr(problem['input']))}: {reason}" if place else reason
