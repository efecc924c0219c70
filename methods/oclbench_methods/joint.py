"""Joint training."""

from oclbench import Need
from oclbench_methods.sgd import SGD


class Joint(SGD):
    """The usual upper bound: what one pass reaches with nothing to forget.

    The loss is cross-entropy on the stream batch, and the stream has all classes shuffled together. Only its final
    accuracy exists.
    """

    name = "joint"
    title = "Joint"
    paper = "the usual upper bound, at one pass"
    needs = frozenset({Need.ALL_TASKS_AT_ONCE})
