"""A figure that has been written. It lives apart from the drawing code, which is slow to import."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Drawn:
    name: str  # of its .pdf and .png files
    table: str  # the name of the table that it belongs to
    caption: str
    inches: float  # its width
