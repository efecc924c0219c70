"""The shape of the source."""

from graphlib import TopologicalSorter

import grimp

PACKAGES = ("oclbench", "oclbench_methods", "oclbench_reports")


def test_no_import_goes_in_a_circle_even_inside_a_function():
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    order = TopologicalSorter({module: graph.find_modules_directly_imported_by(module) for module in graph.modules})
    assert len(list(order.static_order())) > 100
