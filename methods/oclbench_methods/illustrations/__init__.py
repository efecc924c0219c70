"""The numbers behind the papers' explanatory figures, from the weight functions that training uses."""

from typing import Any

from oclbench_methods.illustrations.descent import descent_panels
from oclbench_methods.illustrations.directions import direction_panels

REVISION = 1


def compute(figure: str, *, quickly: bool) -> tuple[str, list[dict[str, Any]]]:
    """The kind of drawing, and its panels."""
    if figure == "figure-5":
        return "descent", descent_panels(rate=0.1, most_steps=350) if quickly else descent_panels()
    return "directions", direction_panels(figure)
