"""Files in the formats of other libraries, written here as each library's source writes them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from support import saved_records

MATRIX = [[90.5], [60.0, 85.5], [50.5, 55.0, 88.5], [40.0, 45.5, 58.0, 80.5], [30.5, 35.0, 42.5, 52.0, 91.5]]
HALF = [[value / 2 for value in row] for row in MATRIX]
NAMES = ["--method", "Theirs", "--dataset", "cifar10", "--buffer", 200, "--seed", 0]
METRIC = "Top1_Acc_Exp/eval_phase/test_stream/Task000/Exp{:03}"


def square(rows=MATRIX, filler=0.0, size=5):
    return np.array([row + [filler] * (size - len(row)) for row in rows])


def avalanche_csv(rows, trained=range(5), names=range(5)):
    lines = [
        f"{name},{after},{value / 100:.4f},1.2500,0"
        for after, row in zip(trained, rows, strict=False)
        for name, value in sorted(zip(names, row, strict=False))
    ]
    return "\n".join(["eval_exp,training_exp,eval_accuracy,eval_loss,forgetting", *lines, ""])


def avalanche_log(rows):
    lines = []
    for after, row in enumerate(rows):
        lines += ["-- >> Start of training phase << --", f"-- Starting training on experience {after} (Task 0) from"]
        lines += [f"\t{METRIC.format(after)} = 0.1234", "-- >> End of training phase << --"]
        lines += [f"\t{METRIC.format(task)} = {value / 100:.4f}" for task, value in enumerate(row)]
    return "\n".join(lines)


def mammoth(rows=MATRIX, **arguments):
    values = {"seed": 0, "buffer_size": 200, "joint": 0, "stop_after": None, "device": Path("cpu")} | arguments
    values |= {f"accmean_task{after}": np.mean(row) for after, row in enumerate(rows, 1)}
    for after, row in enumerate(rows, 1):
        values |= {f"accuracy_{task}_task{after}": value for task, value in enumerate(row, 1)}
    return f"{values | {'forgetting': None}}\n"


def pycil_groups(sizes, off=0.0):
    """A log of MATRIX, whose tasks have so many groups of ten classes. The groups of a task differ."""
    lines, starts = [], [10 * sum(sizes[:task]) for task in range(6)]
    for after, row in enumerate(MATRIX):
        values = [value + 2 * at - (size - 1) for value, size in zip(row, sizes, strict=False) for at in range(size)]
        groups = {f"{10 * at:02}-{10 * at + 9:02}": value for at, value in enumerate(values)}
        lines += [
            f"Learning on {starts[after]}-{starts[after + 1]}",
            f"CNN: { ({'total': 1} | groups | {'new': row[-1] + off}) }",
        ]
    return "\n".join(lines)


def pycil_log(rows=MATRIX, seed=0, nme=(), end="Forgetting (CNN): 46.0"):
    lines = [f"seed: {seed}"]
    for after, row in enumerate(rows):
        lines.append(f"Learning on {10 * after}-{10 * after + 10}")
        for name, values in {"CNN": row, **({"NME": nme[after]} if nme else {})}.items():
            groups = {f"{10 * task:02}-{10 * task + 9:02}": np.float64(value) for task, value in enumerate(values)}
            lines.append(f"{name}: { ({'total': np.mean(values)} | groups | {'old': 0, 'new': values[-1]}) }")
    return "".join(f"2025-01-01 12:00:00,000 [trainer.py] => {line}\n" for line in [*lines, end])


def pycil_print(table, name="CNN"):
    return f"Accuracy Matrix ({name}):\n{np.array2string(table.T, max_line_width=25)}\nForgetting ({name}): 46.0\n"


def facil(table):
    return "".join("\t".join(f"{value / 100:.6f}" for value in row) + "\n" for row in table)


def facil_stdout():
    lines = [">>> Test on task  0 : loss=0.100 | TAw acc= 99.0%, forg=  0.0%| TAg acc= 90.5%, forg=  0.0% <<<"]
    for name, rows in {"TAw Acc": HALF, "TAg Acc": MATRIX, "TAw Forg": HALF}.items():
        lines += ["*" * 108, name]
        lines += ["\t" + "".join(f"{value:5.1f}% " for value in row) + "\tAvg.: 12.3% " for row in square(rows)]
    return "\n".join(lines)


def mkd(rows):
    return pd.DataFrame(square(rows, np.nan) / 100, columns=[f"task {at}" for at in range(5)]).to_csv(index=False)


EVALS = [{METRIC.format(task): value / 100 for task, value in enumerate(row)} | {"Loss": 7.5} for row in square()]
TWICE = avalanche_csv(
    [row for pair in zip(square(HALF), square(), strict=True) for row in pair], sorted([*range(5)] * 2)
)
SEEDS = np.array(MATRIX[-1]) + np.arange(5)[:, None]
ORDER = [3, 0, 4, 1, 2]
WHOLE = {
    "avalanche.csv": avalanche_csv(square()),
    "avalanche-seen-tasks.csv": avalanche_csv(MATRIX),
    "avalanche-tested-first.csv": avalanche_csv([[9] * 5, *square()], [None, *range(5)]),
    "avalanche-own-order.csv": avalanche_csv(square(), ORDER, ORDER),
    "avalanche-online.csv": avalanche_csv(square(), [999] * 5),
    "avalanche-weak.csv --order number": avalanche_csv(square(filler=79), [999] * 5),
    "avalanche-online-own-order.csv --order file": avalanche_csv(MATRIX, range(99, 599, 100), ORDER),
    "avalanche-german.csv": avalanche_csv(square()).replace(",", ";").replace(".", ","),
    "avalanche-retitled.csv": "Our run\n" + avalanche_csv(square()).replace("_", " ").title() + "Mean,,0.4,,",
    "avalanche-twice.csv --key last": TWICE,
    "avalanche.log": avalanche_log(square()),
    "avalanche.json": json.dumps(EVALS),
    "avalanche-frame.csv": pd.DataFrame(EVALS).to_csv(),
    "logs.pyd": mammoth(HALF, seed=1) + mammoth() + mammoth(HALF, buffer_size=500),
    "repeated.pyd --key 2": mammoth(HALF) + mammoth(),
    "eval-epochs.pyd": mammoth([row for pair in zip(HALF, MATRIX, strict=True) for row in pair]),
    "pycil.log": pycil_log(HALF, seed=1993) + pycil_log(),
    "pycil-nme.log --key NME": pycil_log(HALF, nme=MATRIX),
    "pycil-twenties.log": pycil_groups([2] * 5),
    "pycil-large-first.log": pycil_groups([6, 1, 1, 1, 1]),
    "pycil.out": pycil_print(square()),
    "pycil-nme.out --key CNN": pycil_print(square()) + pycil_print(square(HALF), "NME"),
    "acc_tag-2025-01-01-12-00.txt": facil(square()),
    "stdout-2025-01-01-12-00.txt": facil_stdout(),
    "acc.csv": mkd(MATRIX),
}
REFUSED = {
    "avalanche-killed.csv": (avalanche_csv(square()[:3]), "after 3 of its 5 tasks"),
    "avalanche-killed-testing.csv": (avalanche_csv([*square()[:4], [30, 35]]), "2 was not tested after experience 4"),
    "avalanche-seen-tasks.csv": (avalanche_csv(MATRIX[:3]), "--tasks: "),
    "avalanche-seen-tasks.csv --tasks 5": (avalanche_csv(MATRIX[:3]), "after 3 of its 5 tasks"),
    "avalanche-twice.csv": (TWICE, "--key and one of: first, last"),
    "avalanche-two-runs.csv": (avalanche_csv([*square(), *square()], [*range(5)] * 2), "several runs"),
    "avalanche-seeds.csv": (avalanche_csv(SEEDS, [4] * 5), "several runs"),
    "avalanche-seeds.json": (
        json.dumps([dict(zip(EVALS[0], row / 100, strict=False)) for row in SEEDS]),
        "several runs",
    ),
    "avalanche-restarted.csv": (
        avalanche_csv(square()[:2], [99, 199]) + avalanche_csv(square(), [99, 199, 299]),
        "several runs",
    ),
    "avalanche-weak.csv": (avalanche_csv(square(filler=79), [999] * 5), "give --order number"),
    "other-buffer.pyd": (mammoth(buffer_size=500), "Give --buffer 500"),
    "pycil-unequal-groups.log": (pycil_groups([2] * 5, off=0.5), "not whole groups of equal size"),
    "pycil-twenty.out": (pycil_print(np.tri(20) * 50), "sorted as text"),
    "avalanche-killed.log": (avalanche_log([*MATRIX[:2], []]), "did not finish"),
    "training_results.csv": ("training_exp,epoch,training_accuracy\n0,0,0.9\n1,0,0.8\n2,0,0.7", "eval_results.csv"),
    "repeated.pyd": (mammoth(HALF) + mammoth(seed=1) + mammoth(), "--key and one of: 1, 3"),
    "stopped.pyd": (mammoth(MATRIX[:3], stop_after=3), "--tasks: "),
    "joint.pyd": (mammoth(MATRIX[-1:], joint=1), "`joint`"),
    "cut.pyd": (mammoth()[:-25], "cut short"),
    "pycil-killed.log": (pycil_log(MATRIX[:3], end="Learning on 30-40"), "stopped in task 4"),
    "pycil-older.log": (pycil_log(MATRIX[:3], end=""), "--tasks: "),
    "pycil-nme.log": (pycil_log(nme=HALF), "--key and one of: CNN, NME"),
    "pycil-by-twenty.log": (pycil_log(MATRIX[1::2]), "groups the classes in tens"),
    "pycil-by-five.out": (pycil_print(square([MATRIX[at // 2] for at in range(5)])), "groups the classes in tens"),
    "pycil-forty.out": (pycil_print(np.tri(40) * 50), "only the corners"),
    "acc_tag-killed.txt": (facil(square([*MATRIX[:3], [], []])), "after 3 of its 5 tasks"),
    "forg_tag-2025.txt": (facil(square([[], *MATRIX[:4]])), "table of forgetting"),
    "renamed.txt": (facil(square([[], *MATRIX[:4]])), "table of forgetting"),
    "stdout-killed.txt": (facil_stdout().splitlines()[0], "did not finish"),
    "forgetting.csv": (mkd([[], *MATRIX[:4]]), "table of forgetting"),
    "acc.csv": (mkd(MATRIX[:3]), "did not finish"),
}


def imported(bench, words, content):
    name, *flags = words.split()
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(content)
    return bench("import", name, *NAMES, *flags)


@pytest.mark.parametrize("words", WHOLE)
def test_a_whole_run_is_read(bench, words):
    status, printed = imported(bench, words, WHOLE[words])
    assert status == 0, printed
    assert "bench: " not in printed
    assert "Acc 50.30, forgetting 46.25." in printed
    assert [record["accuracy"] for record in saved_records()] == [MATRIX]


@pytest.mark.parametrize("words", REFUSED)
def test_anything_else_is_refused_with_its_cause(bench, words):
    content, message = REFUSED[words]
    status, printed = imported(bench, words, content)
    assert status == 2, printed
    assert message in printed
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("name", "content", "is_aware"),
    [
        ("acc_taw-2025.txt", facil(square()), True),
        ("task-il/seq-cifar10/er/logs.pyd", mammoth(), True),
        ("er_TaskIL.txt", facil(square()), True),
        ("titled.txt", "Task-IL accuracy (task-aware)\n" + facil(square()), True),
        ("comment.txt", "# multi-head accuracy\n" + facil(square()), True),
        ("entry.json", json.dumps({"acc_til": MATRIX}), True),
        ("labels.log", avalanche_log(square()).replace("Task000/Exp001", "Task001/Exp001"), True),
        ("class-il.txt", "Class-IL accuracy (not task-aware)\n" + facil(square()), False),
        ("task-aware-paper/acc_tag.txt", facil(square()), False),
    ],
    ids=range(9),
)
def test_accuracy_with_task_identities_is_recognised(bench, name, content, is_aware):
    assert imported(bench, name, content)[0] == 0
    assert saved_records()[0]["task_aware"] == is_aware


@pytest.mark.parametrize("is_aware", [True, False])
def test_accuracy_with_task_identities_is_marked_in_the_report(bench, is_aware):
    assert imported(bench, "acc_taw.txt" if is_aware else "acc_tag.txt", facil(square()))[0] == 0
    np.save("other.npy", np.tri(5) * 0.2)
    assert bench("import", "other.npy", "--method", "Other", *NAMES[2:])[0] == 0
    assert bench("report", "--tables-only")[0] == 0
    table = Path("bench-report/table-other-cifar10-m200.md").read_text()
    assert ("50.30<sup>i</sup>" in table, "with task identities" in table) == (is_aware, is_aware)
    assert ("**50.30**" in table) != is_aware


@pytest.mark.parametrize(("sizes", "is_uneven"), [([2] * 5, False), ([6, 1, 1, 1, 1], True)])
def test_pycils_uneven_tasks_reach_the_caption(bench, sizes, is_uneven):
    Path("run.log").write_text(pycil_groups(sizes))
    assert bench("import", "run.log", *NAMES[:2], "--dataset", "mine", *NAMES[4:])[0] == 0
    assert bench("report", "--tables-only")[0] == 0
    assert ("mean over tasks" in Path("bench-report/table-other-mine-m200.md").read_text()) == is_uneven


def test_pycils_groups_past_a_hundred_classes_stay_in_order(bench):
    rows = [[90.0 - after + task / 2 for task in range(after + 1)] for after in range(20)]
    assert imported(bench, "tiny.log", pycil_log(rows))[0] == 0
    assert saved_records()[0]["accuracy"] == rows
