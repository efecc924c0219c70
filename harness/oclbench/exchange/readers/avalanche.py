"""Avalanche: `CSVLogger`'s eval_results.csv, `TextLogger`'s output, and the dictionaries that `eval` returns."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from oclbench.exchange.matrix import Choices, Matrix, chosen, unfinished
from oclbench.exchange.readers.square import Cell, Cells
from oclbench.support.errors import InputError, shortened

Score = tuple[int, int, float]  # the experience last trained, the one tested, and the accuracy as a fraction

_COLUMNS = ("training_exp", "eval_exp", "eval_accuracy")
_METRIC = r"Top1_Acc_Exp/eval_phase/(\w+)_stream/(?:Task\d+/)?Exp(\d+)"
_TASK_LABEL = re.compile(r"Top1_Acc_Exp/eval_phase/\w+/Task0*[1-9]")  # without task identities, every label is 0
_LEAST_RISE = 1.25  # of a task's accuracy when it is learned; a guess between two classes is already half right
_EVENT = re.compile(rf"(Start|End) of training phase|Starting training on experience (\d+)|{_METRIC} = (\S+)")


def read_csv(table: Cells, _path: Path, choices: Choices) -> Matrix | None:
    for at, row in enumerate(table[:20]):
        header = [re.sub("[^a-z]+", "_", cell.text.lower()).strip("_") for cell in row]
        if "training_accuracy" in header and "training_exp" in header:
            raise InputError("it is Avalanche's log of training. Import the eval_results.csv beside it.")
        if set(_COLUMNS) <= set(header):
            lines = [[each[header.index(name)] for name in _COLUMNS] for each in table[at + 1 :]]
            # Before any training, `training_exp` is None. Footers have no experience at all.
            scores = [_score(*line) for line in lines if line[0].is_number or line[1].is_number > line[0].is_blank]
            return _matrix(scores, "Avalanche's eval_results.csv", choices)
    return None


def _score(trained: Cell, tested: Cell, accuracy: Cell) -> Score:
    for cell in (trained, tested, accuracy):
        if not 0 <= cell.value < 1e15:
            raise InputError(f"{cell.place} needs a number, and holds '{shortened(cell.text)}'. Copy the file again.")
    return int(trained.value), int(tested.value), accuracy.value / (100 if "%" in accuracy.text else 1)


def read_log(text: str, choices: Choices) -> Matrix | None:
    if "-- >> Start of " not in text:
        return None
    streams: dict[str, list[Score]] = defaultdict(list)
    trained, is_training, is_tested = None, False, False
    for event in _EVENT.finditer(text):
        phase, experience, stream, tested, accuracy = event.groups()
        if phase:
            is_training, is_tested = phase == "Start", False
        elif experience:
            trained = int(experience)
        elif trained is not None and not is_training:  # a test during training is a validation
            streams[stream].append((trained, int(tested), float(accuracy)))
            is_tested = True
    if not streams:
        raise InputError("this Avalanche log has no Top1_Acc_Exp after training. Log accuracy for each experience.")
    if not is_tested:
        raise InputError("the run did not finish: no test follows its last training. Finish it, or leave it out.")
    matrix = _matrix(_of_test_stream(streams, choices.key), "Avalanche's text log", choices)
    return replace(matrix, task_aware=bool(_TASK_LABEL.search(text)))


def read_metrics(table: Cells, _path: Path, choices: Choices) -> Matrix | None:
    """A list of the dictionaries that `strategy.eval` returned, saved as JSON or as a data frame."""
    streams: dict[str, list[Score]] = defaultdict(list)
    named = [(cell.column - 1, found) for row in table[:1] for cell in row if (found := re.search(_METRIC, cell.text))]
    for trained, row in enumerate(table[1:] if named else ()):
        for at, found in named:
            if row[at].is_number:
                streams[found[1]].append((trained, int(found[2]), row[at].value))
    if not streams or any(accuracy > 1 for scores in streams.values() for *_, accuracy in scores):
        return None
    matrix = _matrix(_of_test_stream(streams, choices.key), "Avalanche's metrics", choices, names_training=False)
    return replace(matrix, task_aware=any(_TASK_LABEL.search(found[0]) for _, found in named))


def _of_test_stream(streams: dict[str, list[Score]], key: str | None) -> list[Score]:
    return streams["test" if "test" in streams else chosen(streams, key, "stream")]


def _matrix(scores: list[Score], source: str, choices: Choices, *, names_training: bool = True) -> Matrix:
    tests, tested = _tests(scores), sorted({task for _, task, _ in scores})
    if not tests:
        raise InputError("the run did not finish: nothing was tested after training. Finish it, or leave it out.")
    trained = [experience for experience, _ in tests]
    # In an online stream, `training_exp` counts minibatches, so only the order of the tests tells the tasks apart.
    if names_training and set(trained) <= set(tested) and not (len(set(trained)) == 1 and len(tests) == len(tested)):
        after = _one_test_each(tests, choices.key)
    else:
        after = _in_order([test for _, test in tests], tested)
    order = list(after)
    if len(order) < len(tested):
        raise unfinished(len(order), len(tested))
    for count, task in enumerate(order, 1):
        if missing := [each for each in order[:count] if each not in after[task]]:
            raise InputError(
                f"experience {missing[0]} was not tested after experience {task}. If the run did not finish, leave "
                "it out; otherwise evaluate on the whole test stream."
            )
    rows = [[100 * after[task][each] for each in order[:count]] for count, task in enumerate(order, 1)]
    return Matrix(rows, source, may_be_cut_short=len(after[order[0]]) < len(order))


def _tests(scores: Iterable[Score]) -> list[tuple[int, dict[int, float]]]:
    """Each pass over the test stream, with the experience that it followed."""
    tests: list[tuple[int, dict[int, float]]] = []
    for trained, tested, accuracy in scores:
        if not tests or tests[-1][0] != trained or tested in tests[-1][1]:
            tests.append((trained, {}))
        tests[-1][1][tested] = accuracy
    return tests


def _in_order(tests: list[dict[int, float]], tasks: list[int]) -> dict[int, dict[int, float]]:
    """The test after each task, where the file does not name it. Each must show that its task was just learned."""
    if len(tests) > len(tasks):
        raise InputError(f"it has {len(tests)} tests of {len(tasks)} tasks. Keep the one after each task of one run.")
    for at, (task, test) in enumerate(zip(tasks, tests, strict=False)):
        before = [earlier[task] for earlier in tests[:at] if task in earlier]
        if before and task in test and test[task] <= _LEAST_RISE * max(before):
            raise InputError(
                f"it does not say which task each test followed, and test {at + 1} does not show experience {task} "
                "being learned, so it may hold several runs. Keep one run in each file, tested after each task. "
                "If it is that already, save its accuracies as a table and give --rows."
            )
    return dict(zip(tasks, tests, strict=False))


def _one_test_each(tests: list[tuple[int, dict[int, float]]], key: str | None) -> dict[int, dict[int, float]]:
    """The file does not name the stream, so a second test may be of the training images."""
    passes: dict[int, list[dict[int, float]]] = {}
    for trained, test in tests:
        if trained in passes and trained != next(reversed(passes)):
            raise InputError(f"it returns to experience {trained}, so it holds several runs. Keep one in each file.")
        passes.setdefault(trained, []).append(test)
    first, last = ({trained: each[at] for trained, each in passes.items()} for at in (0, -1))
    is_last = first == last or chosen(("first", "last"), key, "of the tests after a task counts") == "last"
    return last if is_last else first
