"""Finds what could identify a bundle's authors, or give away their secrets."""

import getpass
import json
import os
import re
import socket
from contextlib import suppress
from pathlib import Path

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
