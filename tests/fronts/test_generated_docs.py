"""The manual's generated blocks, and what it must say of the code."""

import inspect
import json
import re
import runpy
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import get_origin

import pytest

import oclbench
import oclbench_methods
from oclbench.records.metrics import metric_names
from oclbench.training.registry import BUILT_IN

ROOT = Path(__file__).parents[2]
generate = SimpleNamespace(**runpy.run_path(str(ROOT / "docs/generate.py")))
METHODS = (ROOT / "docs/methods.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("page", generate.PAGES, ids=lambda page: page.name)
def test_no_block_has_drifted(page):
    text = page.read_text(encoding="utf-8")
    assert text.count("<!-- generated") == text.count("<!-- end -->")
    assert generate.refreshed(text) == text, f"{page.name} is out of date: run `make docs`, and read the changes"


def test_a_changed_number_is_put_right_and_the_prose_is_left():
    """The expected mean is taken from the records' own text."""
    records = [json.loads(path.read_text()) for path in ROOT.glob("results/cifar10/a-gem/*.json")]
    mean = fmean(fmean(record["accuracy"][-1]) for record in records)
    page = "Before 99.\n<!-- generated: results pocl-6 acc -->\n| A-GEM | 5 | 99.00 |\n<!-- end -->\nAfter 99.\n"
    refreshed = generate.refreshed(page)
    assert f"| A-GEM | 5 | {mean:.2f} ± " in refreshed
    assert re.findall(r".*\b99\.(?:00|$)", refreshed, re.MULTILINE) == ["Before 99.", "After 99."]


@pytest.mark.parametrize(("kind", "block"), [("methods", "method"), ("add-ons", "add_on")])
def test_each_method_and_add_on_has_an_entry(kind, block):
    described = re.findall(rf"<!-- generated: {block} (\S+)", METHODS)
    assert sorted(described) == sorted(oclbench.available(kind).name)


def test_each_public_name_has_a_docstring_of_its_own():
    named = [getattr(package, name) for package in (oclbench, oclbench_methods) for name in package.__all__]
    defined = [each for each in named if not get_origin(each)]  # an alias of a type can have none
    # A dataclass without one is given its signature.
    assert [each for each in defined if not each.__doc__ or each.__doc__.startswith(f"{each.__name__}(")] == []


def test_each_methods_docstring_gives_its_loss_and_its_paper():
    for part in (*BUILT_IN.methods.values(), *BUILT_IN.add_ons.values()):
        summary, details = inspect.cleandoc(part.__doc__).split("\n\n")
        assert re.search("loss|cross-entropy|KL", details), part
        assert all(year in summary for year in re.findall(r"\d{4}", part.paper)), part


def test_each_entry_says_how_it_departs_and_what_it_was_checked_against():
    assert METHODS.count("**Flag:**") == METHODS.count("**Departures:**") == METHODS.count("**Checked against:**")


def test_each_metric_is_defined():
    definitions = (ROOT / "docs/reference.md").read_text(encoding="utf-8").partition("<!-- generated: metrics")[0]
    names = {re.sub(r"\d+$", "J", name) for name in metric_names(2)}
    assert [name for name in names if f"`{name}`" not in definitions] == []
