"""Takes a learner's steps by replaying a CUDA graph, wherever that gives the very bits of an eager step.

Once shapes are steady, the next few steps are taken eagerly and kept aside, the state goes back, and the step is
captured. The first replays must then match what was kept. On any error or difference the run goes on eagerly.

The step is captured again when the buffer is full, and in each task if the method uses task identities. Capturing and
checking do not count as training time. A batch of another size is never padded, since that would change BatchNorm.
"""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import torch

from oclbench.support.errors import first_line
from oclbench.training.graphs.cuda_graph import CudaGraph
from oclbench.training.graphs.tape import Tape, UncapturableError
from oclbench.training.interface.needs import Need
from oclbench.training.learner import Learner
from oclbench.training.state.clones import State, first_difference, freeze, present_state, thaw
from oclbench.training.state.walk import held, host_facts
from oclbench.training.stream import Rows
from oclbench.training.traces import Traced

CHECKED_STEPS = 3
_SETTLING_STEPS = 2  # an optimiser makes its state in the first
_FEWEST_STEPS = CHECKED_STEPS + 2  # more than a capture itself takes


class CapturedStep:
    """One step as a graph. Capturing or `advance` makes the host's choices; `launch` does the device's part."""

    def __init__(self, learner: Learner, graph: CudaGraph, rows: Rows, arena_bytes: int) -> None:
        self._learner, self._graph = learner, graph
        self._tape = Tape(rows, torch.zeros(arena_bytes, dtype=torch.uint8, device=learner.context.device))
        meter = learner.meter
        forward, backward = meter.forward, meter.backward
        optimisers = [value for _, value in held(learner.method) if isinstance(value, torch.optim.Optimizer)]
        with learner.tracer.diverted() as self._traced:
            graph.capture(partial(_recorded_step, learner, self._tape), optimisers)
        self._images = meter.forward - forward, meter.backward - backward

    def advance(self, rows: Rows) -> None:
        self._tape.decide_again(rows)
        self._learner.count_step()
        self._learner.meter.forward += self._images[0]
        self._learner.meter.backward += self._images[1]

    def launch(self) -> list[Traced]:
        """Replays the graph. Returns what the step traced, which the next launch overwrites."""
        self._tape.send()
        self._graph.replay()
        return self._traced


class GraphedSteps:
    """Stands in for `Learner.step`: it replays a graph where it can, and takes an eager step where it cannot."""

    def __init__(
        self,
        learner: Learner,
        tell: Callable[[str], None],
        new_graph: Callable[[torch.device], CudaGraph] = CudaGraph,
        *,
        off_the_clock: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self.replayed = 0
        self.has_failed_capture = False  # CUDA's allocator and generator may be left mid-capture: end the process
        self.fault: str | None = None  # why a step that should have been replayed was not
        self._off_the_clock = off_the_clock
        self._learner, self._tell, self._new_graph = learner, tell, new_graph
        self._stage: tuple[int, bool] | None = None
        self._eager_steps, self._has_tried = 0, False
        self._captured: CapturedStep | None = None
        self._expected: deque[State] = deque()

    def step(self, rows: Rows) -> None:
        learner, method = self._learner, self._learner.method
        stage = (learner.context.task if Need.TASKS in method.needs else 0, method.buffer.is_full)
        if stage != self._stage:
            self._stage, self._eager_steps, self._has_tried, self._captured = stage, 0, False, None
            self._expected.clear()
        if self._captured and len(rows) == method.settings.batch_size:
            self._captured.advance(rows)
            traced = self._captured.launch()
        elif upcoming := self._steady_batches():
            traced = self._start(upcoming)
        else:
            self._eager_steps += 1
            learner.step(rows)
            return
        if self._expected:
            with self._off_the_clock():
                traced = self._verified(traced)
        self.replayed += self._captured is not None
        for name, values, at in traced:
            learner.tracer.add(name, values, at)

    def eager_step(self, rows: Rows) -> None:
        """A step that is never replayed. A graph whose check it interrupts is captured again."""
        if self._expected:
            self._captured, self._has_tried = None, False
            self._expected.clear()
        self._learner.step(rows)

    def _steady_batches(self) -> Sequence[Rows]:
        """The batches to check a graph on, if now is the time to capture one. Each stage has one try."""
        context, method = self._learner.context, self._learner.method
        upcoming = context.stream.phases[context.task][context.step_in_task :][:CHECKED_STEPS]
        is_steady = (
            not (self._has_tried or self.has_failed_capture)
            and self._eager_steps >= _SETTLING_STEPS
            and [len(rows) for rows in upcoming] == [method.settings.batch_size] * CHECKED_STEPS
            and (not method.buffer or method.buffer.is_full or len(method.buffer) >= method.settings.replay_batch)
        )
        return upcoming if is_steady and self._steps_left_in_stage() >= _FEWEST_STEPS else []

    def _steps_left_in_stage(self) -> int:
        context, method = self._learner.context, self._learner.method
        phases = context.stream.phases[context.task :][: 1 if Need.TASKS in method.needs else None]
        left, room = sum(map(len, phases)) - context.step_in_task, context.spec.setup.buffer - len(method.buffer)
        return min(left, -(-room // method.settings.batch_size)) if method.buffer and room else left

    def _start(self, upcoming: Sequence[Rows]) -> list[Traced]:
        learner, start, self._has_tried = self._learner, None, True
        try:
            if Need.READ_BACK in learner.method.needs:
                raise UncapturableError("its step reads a value back from the device")
            with self._off_the_clock():
                start = freeze(learner, [])
                self._captured = self._capture(upcoming, start)
            return self._captured.launch()
        except Exception as error:  # if it is the method's own, the eager step below raises it again
            is_fault = not isinstance(error, UncapturableError)
            self._give_up(f"capture failed ({first_line(error)})" if is_fault else str(error), is_fault=is_fault)
        if start:
            with self._off_the_clock():
                thaw(learner, start)
        with learner.tracer.diverted() as traced:
            learner.step(upcoming[0])
        return traced

    def _capture(self, upcoming: Sequence[Rows], start: State) -> CapturedStep:
        learner = self._learner
        graph = self._new_graph(learner.context.device)
        for rows in upcoming:
            tape, before = Tape(rows), host_facts(learner.method)
            with learner.tracer.diverted() as traced:
                graph.warm_up(partial(_recorded_step, learner, tape))
            if changed := first_difference(before, host_facts(learner.method)):
                raise UncapturableError(f"its step changes {changed} on the host")
            self._expected.append(freeze(learner, traced))
        thaw(learner, start)
        try:
            return CapturedStep(learner, graph, upcoming[0], tape.size)
        except Exception:
            self.has_failed_capture = True
            raise

    def _verified(self, traced: list[Traced]) -> list[Traced]:
        expected = self._expected.popleft()
        if where := first_difference(expected, present_state(self._learner, traced)):
            self._give_up(f"a replayed step differed from an eager one, in {where}", is_fault=True)
            return thaw(self._learner, expected)
        return traced

    def _give_up(self, reason: str, *, is_fault: bool) -> None:
        self.fault = self.fault or (reason if is_fault else None)
        self._captured = None
        self._expected.clear()
        self._tell(f"runs eagerly: {reason}")


def _recorded_step(learner: Learner, tape: Tape) -> None:
    with tape.recording():
        learner.step(tape.rows)
