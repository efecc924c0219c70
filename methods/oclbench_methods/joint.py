"""One shuffled pass over all classes together: what a single pass can reach with nothing to forget."""

from oclbench import Need
from oclbench_methods.sgd import SGD


class Joint(SGD):
    name = "joint"
    title = "Joint"
    paper = "the usual upper bound, at one pass"
    needs = frozenset({Need.ALL_TASKS_AT_ONCE})
