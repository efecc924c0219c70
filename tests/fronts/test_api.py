"""The Python front gives what the commands give."""

import ast
import inspect
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import typer
from matplotlib.figure import Figure

import oclbench
from oclbench.cli.main import app
from oclbench.execution.resources import Resources
from support import noise, saved_records, write_class_folders

CELL = {"protocol": "demo", "dataset": "micro", "buffer": 20, "jobs": 1}
SOURCE = Path(oclbench.__file__).parent


def test_a_run_from_python_is_the_commands_run_and_goes_on_to_a_report(bench, capsys):
    frame = oclbench.run(["er", "DER++"], seeds=np.arange(2), settings={"lr": np.float64(0.05)}, **CELL)
    assert "4 runs: 100%" in capsys.readouterr().out
    assert frame[["method", "seed", "lr"]].values.tolist() == [[m, s, 0.05] for m in ("der++", "er") for s in (0, 1)]
    line = "run --protocol demo --dataset micro --buffer 20 --method er der++ --seeds 2 --set lr=0.05"
    assert "4 done, 0 to run" in bench(*line.split())[1]
    assert oclbench.status().state.tolist() == ["done"] * 4

    Path("theirs.csv").write_text("90,0\n60,80\n")
    imported = oclbench.import_matrix("theirs.csv", method="Theirs", dataset="micro", buffer=20, seed=0)
    assert imported[["acc", "forgetting"]].values.tolist() == [[70, 30]]

    report = oclbench.report(out=None)
    assert not Path("bench-report").exists()
    (table,) = report.tables.values()
    shown = table[(table.method == "er") & (table.metric == "acc")]["mean"].item()
    assert shown == pytest.approx(frame[frame.method == "er"].acc.mean(), abs=0.01)
    assert isinstance(report.figure(report.figure_names[0]), Figure)
    assert not oclbench.verify().passed
    assert len(oclbench.load_records(oclbench.export("bundle") / "results")) == 5


def test_a_dry_run_lists_a_tables_runs_and_writes_nothing():
    plan = oclbench.run("fairocl", table=1, dataset="cifar10", dry_run=True, executor="slurm", partition="gpu")
    assert (len(plan), set(plan.buffer), plan.to_run.all()) == (15, {200, 500, 1000}, True)
    assert set(plan.weights) == {"normalised"}
    assert "--partition=gpu" in plan.attrs["script"]
    assert list(Path().iterdir()) == []


def test_the_verdicts_are_those_of_the_command(bench):
    results = Path(__file__).parents[2] / "results"
    printed = json.loads(bench("verify", "--table", "pocl-6", "--json", "--results", results)[1])
    verdicts = oclbench.verify("pocl-6", results=results)
    assert verdicts.cell_frame.verdict.tolist() == [cell["verdict"] for cell in printed["cells"]]


def test_tuning_returns_its_trials_and_writes_the_best():
    arguments = CELL | {"method": "er", "ranges": {"lr": (0.01, 0.1)}}
    assert "lr" in oclbench.tune(dry_run=True, **arguments).setting.tolist()
    trials = oclbench.tune(trials=2, **arguments)
    assert trials.trial.tolist() == [1, 2]
    assert trials.lr.between(0.01, 0.1).all()
    plan = oclbench.run("er", tuned="tuned.toml", dry_run=True, executor="slurm", **CELL)
    assert plan.lr.tolist() == [trials[trials.best].lr.item()]


def test_a_time_limit_returns_what_is_done_so_far():
    frame = oclbench.run("sgd", settings={"epochs": 1000}, stop_after="3s", **CELL)
    assert frame.empty
    assert oclbench.status().state.tolist() == ["queued"]


def test_it_runs_outside_the_main_thread_and_again_when_asked():
    with ThreadPoolExecutor(1) as thread:
        first = thread.submit(oclbench.run, "sgd", **CELL).result()
    again = oclbench.run("sgd", rerun=True, **CELL)
    assert (again.id.item(), again.accuracy.item()) == (first.id.item(), first.accuracy.item())
    assert again.train_seconds.item() != first.train_seconds.item()
    assert len(saved_records()) == 1


def test_a_dataset_is_prepared_and_listed():
    write_class_folders("photos", noise(40), [0, 1] * 20)
    assert oclbench.prepare("mine", "photos").train_images == 32
    assert oclbench.available("datasets").set_index("name").ready["mine"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"jobs": 0}, "jobs: input should be greater than or equal to 1"),
        ({"thread": 2}, "Unknown argument 'thread'. Did you mean 'threads'?"),
        ({"buffer": 0}, "Give buffer=N"),
        ({"method": "mine"}, "Your own needs plugins=FILE."),
        ({"settings": {"tasks": 3}}, 'Use settings={"tasks": N} with: 1, 2, 4'),
        ({"partition": "gpu"}, 'partition: it goes with executor="slurm".'),
        ({"table": "1"}, 'see `oclbench.available("tables")`'),
        ({"dataset": "cifar10"}, 'oclbench.prepare("cifar10", source="cifar-10-python.tar.gz")'),
        ({"method": type("Nameless", (oclbench.Method,), {})}, "Give Nameless a name"),
    ],
)
def test_errors_name_arguments_and_not_flags(arguments, message):
    with pytest.raises(oclbench.InputError) as raised:
        oclbench.run(**CELL | {"method": "er"} | arguments)
    assert message in str(raised.value)
    assert "--" not in str(raised.value)


def commands():
    bench = typer.main.get_command(app).commands
    return bench | bench["data"].commands


def test_no_message_keeps_a_flag_of_ours():
    ours = {flag for command in commands().values() for each in command.params for flag in each.opts} - {"--json"}
    files = [path for path in SOURCE.rglob("*.py") if "cli" not in path.relative_to(SOURCE).parts]
    nodes = [node for path in files for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Raise)]
    texts = [each.value for node in nodes for each in ast.walk(node) if isinstance(getattr(each, "value", 0), str)]
    assert len(texts) > 300
    assert [text for text in texts if ours & set(re.findall(r"(?<!`)--[a-z-]+", text))] == []


@pytest.mark.parametrize("command", sorted(commands().keys() - {"completion", "data"}))
def test_each_flag_is_an_argument(command):
    flags = {each.name for each in commands()[command].params} - {"json", "in_full"}  # which choose what is printed
    function = getattr(oclbench, {"import": "import_matrix", "list": "available"}.get(command, command))
    arguments = set(inspect.signature(function).parameters) - {"listener"}
    assert arguments - {"more"} <= flags <= arguments | set(Resources.model_fields if "more" in arguments else ())


@pytest.mark.parametrize("code", ["main(['--help']); main(['run', '-h']); main(['status'])", "oclbench.status()"])
def test_help_and_status_import_no_torch(code):
    script = f"import sys, oclbench; from oclbench.cli.main import main; {code}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_nothing_below_the_fronts_prints_or_knows_a_terminal():
    fronts = ("cli/", "api/", "execution/slurm/task.py")  # the last is a job's own front: it writes the job's log
    files = [path for path in SOURCE.rglob("*.py") if not path.relative_to(SOURCE).as_posix().startswith(fronts)]
    assert [
        path.name for path in files if re.search(r"(?<![\w.])print\(|import (rich|typer)|from rich", path.read_text())
    ] == []
