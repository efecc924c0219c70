"""Advice is written once, in the command line's terms. This turns it into Python's."""

import re
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_ARGUMENTS = {
    "plugin": "plugins",
    "set": "settings",
    "settings": "tuned",
    "range": "ranges",
    "from": "source",
    "with": "add_ons",
}
_FUNCTIONS = {"data prepare": "prepare", "list": "available", "import": "import_matrix"}
_VALUE = r"[^\s`'()[-][^\s`'()]*(?<![.,:;])"
_COMMAND = re.compile(
    rf"(?<![\w-])bench (data prepare|list|run|tune|check|report|status|verify|doctor|import)\b"
    rf"(?:(?:(?<=prepare)|(?<=list)) ({_VALUE}))?((?: --[a-z-]+(?: {_VALUE})?)*)"
)
# In a sentence, the word after a flag is its value only if it looks like one. Backticks mark another program's flag.
_LOOKS_LIKE_A_VALUE = r"[A-Z]+\b|\d+\b|(?<=--with )[\w+-]*\w|(?:cpu|slurm|percent|after|tested)\b"
_FLAG = re.compile(rf"(?<![\w`-])--([a-z][a-z-]*)(?: '?([\w.]+=(?:\[[^]]*]|[\w.]*\w))'?| ({_LOOKS_LIKE_A_VALUE}))?")


def in_python(text: str) -> str:
    return _FLAG.sub(lambda found: _argument(found[1], found[2] or found[3]) or found[0], _COMMAND.sub(_call, text))


def _call(found: re.Match[str]) -> str:
    command, name, flags = found.groups()
    named = [_argument(flag, value or "True") for flag, value in re.findall(rf"--([a-z-]+)(?: ({_VALUE}))?", flags)]
    return f"oclbench.{_FUNCTIONS.get(command, command)}({', '.join(filter(None, [name and _literal(name), *named]))})"


def _argument(flag: str, value: str | None) -> str | None:
    name = _ARGUMENTS.get(flag, flag.replace("-", "_"))
    if value is None:
        return f"`{name}`"
    key, equals, inner = value.partition("=")
    return f'{name}={{"{key}": {_literal(inner)}}}' if equals else f"{name}={_literal(value)}"


def _literal(word: str) -> str:
    """Capitals are a placeholder."""
    if word.lower() in ("true", "false"):
        return word.title()
    return word if re.fullmatch(r"[A-Z]+|[\d.]+|\[.*]", word) else f'"{word}"'
