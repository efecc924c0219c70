"""What a method must declare, so that no comparison hides an advantage."""

from enum import Enum


class Need(Enum):
    """An advantage that a method must declare: anything beyond one pass over the stream and draws from the buffer."""

    TASKS = "task identities"
    SECOND_PASS = "a second pass over each task"
    OWN_STORE = "a store of its own"
    BUFFER_PASS = "passes over the whole buffer"
    READ_BACK = "a read-back in its step"
    REFIT = "training from scratch on the buffer after each task"
    ALL_TASKS_AT_ONCE = "all tasks at once"


class UndeclaredError(Exception):
    """A method asked for something that it did not list in `needs`."""

    def __init__(self, what: str, need: Need = Need.TASKS) -> None:
        super().__init__(f"{what} gives {need.value}. Declare it: add Need.{need.name} to the method's `needs`.")
        self.need = need
