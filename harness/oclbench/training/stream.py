"""The class-incremental stream: which classes form each task, and the order of their samples.

Si-Blurry's stream was run beside its authors' sampler (moonjunyyy/Si-Blurry, c4024ce), with the same class order and
random cuts. In all 139 streams compared, of six settings, each task had the same size and the same samples of disjoint
classes. Streams of theirs in which a task had no disjoint class were not compared: 11 of 40 with 100 classes and 5
tasks, and 38 with 10 classes. Theirs also drops classes whose number is no multiple of the tasks, and scatters each
task's first samples in the dataset.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from oclbench.data.canonical import Labels, is_held_out
from oclbench.specs.runs import DatasetInfo, RunSpec
from oclbench.specs.settings import Settings
from oclbench.support.advice import flag
from oclbench.training.randomness import generator

Rows = NDArray[np.int64]


class Stream:
    """A run's batches, task by task. They depend on the seed and the data alone, so methods' runs are paired."""

    def __init__(self, spec: RunSpec, labels: Labels, *, all_at_once: bool = False) -> None:
        setup, settings, self._labels = spec.setup, spec.setup.settings, labels
        order = np.array(setup.numbering or range(setup.data.classes))
        if settings.class_order == "shuffled":
            np.random.RandomState(spec.seed).shuffle(order)  # the legacy generator gives the authors' orders
        elif settings.class_order != "natural":
            order = order[list(settings.class_order)]

        rows = _training_rows(labels, order, settings)
        rows = rows[~is_held_out(labels, settings.untrained_share)[rows]]
        if settings.stream == "si-blurry":
            groups = si_blurry(rows, labels, order, settings, generator(spec.seed, "si-blurry"))
            self.task_of_class = first_tasks(groups, labels, len(order))
        else:
            tasks = np.repeat(np.arange(settings.tasks), _classes_by_task(settings, len(order)))
            self.task_of_class = tasks[np.argsort(order)]
            groups = [rows[self.task_of_class[labels[rows]] == task] for task in range(settings.tasks)]
        groups = groups[: settings.first_tasks or None]
        self.class_order = [order[self.task_of_class[order] == task] for task in range(len(groups))]

        shuffle = generator(spec.seed, "stream")
        groups = [
            shuffle.permutation(group) for group in ([np.sort(np.concatenate(groups))] if all_at_once else groups)
        ]
        if settings.blur:
            groups = _blurred(groups, settings.blur, generator(spec.seed, "blur"))
        self.sizes = [len(group) for group in groups]
        self.phases = [_batches(group, settings) for group in groups]
        self.first_pass_steps = [len(batches) for batches in self.phases]
        again = generator(spec.seed, "passes")
        for _ in range(settings.epochs - 1):
            for batches, group in zip(self.phases, groups, strict=True):
                batches += _batches(again.permutation(group), settings)

    @cached_property
    def first_steps(self) -> Rows:
        """The step in which each class first comes, from 0. It is past the end for a class that never does."""
        batches = [rows for phase in self.phases for rows in phase]
        steps = np.repeat(np.arange(len(batches)), list(map(len, batches)))
        first = np.full(len(self.task_of_class), len(batches))
        np.minimum.at(first, self._labels[np.concatenate(batches)], steps)
        return first

    def tasks_seen(self, phases_done: int) -> int:
        return phases_done * len(self.class_order) // len(self.phases)

    @property
    def steps(self) -> int:
        return sum(map(len, self.phases))


def untrained_task(stream: Stream, settings: Settings, idle_steps: list[int]) -> str | None:
    """Why some task would get no training, and the fix."""
    for task, (batches, images, idle) in enumerate(zip(stream.phases, stream.sizes, idle_steps, strict=False), 1):
        if not images:
            return f"task {task} has no training image. Use fewer tasks, or lower validation or imbalance_ratio."
        if not batches:
            return (
                f"task {task} has {images} images, fewer than one batch of {settings.batch_size}, so it would not "
                f"be trained. Lower batch_size, or use {flag('settings', 'false', 'drop_last')}."
            )
        if len(batches) <= idle:
            return (
                f"task {task} has {len(batches)} steps, and the method learns nothing in a task's first {idle}, "
                "so it would not be trained. Lower batch_size, or use fewer tasks."
            )
    return None


def expected_steps(settings: Settings, data: DatasetInfo) -> float:
    """The stream's length without its labels, as if all classes were of one size."""
    kept = (1 - settings.untrained_share) * float(np.mean(_class_shares(settings, data.classes)))
    kept *= settings.first_tasks / settings.tasks or 1
    return settings.epochs * kept * data.train_images / settings.batch_size


def smallest_task(settings: Settings, data: DatasetInfo) -> int:
    """A lower bound on a task's images: as if all its classes were as thin as the thinnest."""
    trained = int(data.train_images * (1 - settings.untrained_share))
    per_task = trained * fewest_classes(settings, data.classes) // data.classes
    return int(per_task * _class_shares(settings, data.classes).min())


def fewest_classes(settings: Settings, classes: int) -> int:
    """The fewest classes that a task can have to itself."""
    return 1 if settings.stream == "si-blurry" else min(_classes_by_task(settings, classes))


def _classes_by_task(settings: Settings, classes: int) -> list[int]:
    return list(settings.task_sizes or map(len, np.array_split(np.arange(classes), settings.tasks)))


def _class_shares(settings: Settings, classes: int) -> NDArray[np.float64]:
    """How much of each class is kept. With imbalance, that falls from 1 to 1/ratio."""
    return (1.0 if settings.imbalance == "none" else settings.imbalance_ratio) ** -np.linspace(0, 1, classes)


def _training_rows(labels: Labels, order: Rows, settings: Settings) -> Rows:
    if settings.imbalance == "none":
        return np.arange(len(labels))
    shares = _class_shares(settings, len(order))
    choose = generator(0, "imbalance")  # one subset for all seeds, as in POCL's code
    kept = []
    for label, share in zip(order, shares if settings.imbalance == "normal" else shares[::-1], strict=True):
        members = np.flatnonzero(labels == label)
        kept.append(choose.permutation(members)[: max(1, int(len(members) * share))])
    return np.sort(np.concatenate(kept))


def _blurred(groups: list[Rows], blur: float, random: np.random.Generator) -> list[Rows]:
    """Each sample moves by up to `blur`/2 of a task, so one task's share falls linearly as the next one's rises."""
    times = np.concatenate([task + np.arange(len(group)) / len(group) for task, group in enumerate(groups)])
    order = np.argsort(times + random.uniform(-blur / 2, blur / 2, len(times)))
    return np.split(np.concatenate(groups)[order], np.cumsum([len(group) for group in groups])[:-1])


def _batches(rows: Rows, settings: Settings) -> list[Rows]:
    size = settings.batch_size
    end = len(rows) - len(rows) % size if settings.drop_last else len(rows)
    return [rows[start : start + size] for start in range(0, end, size)]


def disjoint_classes(settings: Settings, classes: int) -> int:
    """How many of Si-Blurry's classes keep to one task: a multiple of the tasks, as in the authors' code."""
    return _share(classes, settings.disjoint_ratio) // settings.tasks * settings.tasks


def si_blurry(rows: Rows, labels: Labels, order: Rows, settings: Settings, random: np.random.Generator) -> list[Rows]:
    """Each task's rows in Si-Blurry. The first classes of `order` are the disjoint ones.

    Every task gets one of those at least, so that it brings a class of its own to be tested on.
    """
    cuts, count = settings.tasks - 1, disjoint_classes(settings, len(order))
    disjoint = np.split(order[:count], np.sort(1 + random.choice(count - 1, cuts, replace=False)))
    blurry = np.split(order[count:], _cuts(len(order) - count, cuts, random))
    own = [random.permutation(rows[np.isin(labels[rows], classes)]) for classes in blurry]

    # Each task puts a random number of its blurry samples into a pool, or all that it has, and draws that number back.
    scattered = _share(sum(map(len, own)), settings.blurry_ratio)
    ends = _cuts(scattered, cuts, random)
    given = np.diff([0, *ends, scattered])
    pool = random.permutation(np.concatenate([each[:number] for each, number in zip(own, given, strict=True)]))
    return [
        np.concatenate([rows[np.isin(labels[rows], classes)], each[number:], drawn])
        for classes, each, number, drawn in zip(disjoint, own, given, np.split(pool, ends), strict=True)
    ]


def first_tasks(groups: list[Rows], labels: Labels, classes: int) -> Rows:
    """The task in which each class first comes. So the tasks so far hold just the classes so far."""
    first = np.full(classes, len(groups) - 1)
    for task in reversed(range(len(groups))):
        first[labels[groups[task]]] = task
    return first


def _cuts(total: int, count: int, random: np.random.Generator) -> Rows:
    return np.sort(random.integers(max(1, total), size=count))


def _share(total: int, ratio: float) -> int:
    return int(round(total * ratio, 6))  # 100 × 0.29 is just under 29
