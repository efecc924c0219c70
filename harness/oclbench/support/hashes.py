"""The stable hash behind every id."""

import hashlib
import json
from typing import Any


def digest(value: Any) -> str:
    """64 bits of the SHA-256 of a JSON value, whatever the order of its keys."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
