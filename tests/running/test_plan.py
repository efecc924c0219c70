import dataclasses
import json
import shlex
from pathlib import Path

import pytest
import torch

from fakes import pretend_prepared
from oclbench import Options, option
from oclbench.execution import slots
from oclbench.planning.plan import make_plan
from oclbench.specs.runs import RunSpec
from oclbench.specs.selection import Selection, seeds
from oclbench.specs.tables import ILLUSTRATIONS, table_ids
from support import STORE, selection_in, spec_of


def plan_of(*tables, **request):
    return make_plan(Selection(tables=list(tables), **request), STORE)


def setups_of(*tables, **request):
    return {(e.setup.method, e.setup.data.name, e.setup.buffer): e.setup for e in plan_of(*tables, **request).entries}


def test_table_1_has_the_papers_grid_and_settings():
    setups = setups_of("1")
    fairocl = {
        place[1:]: (setup.settings.tasks, setup.settings.batch_size, setup.settings.replay_batch, setup.options.alpha)
        for place, setup in setups.items()
        if place[0] == "fairocl"
    }
    assert fairocl == {
        ("cifar10", 200): (5, 10, 64, 0.5),
        ("cifar10", 500): (5, 10, 80, 0.5),
        ("cifar10", 1000): (5, 10, 160, 0.5),
        **{("cifar100", size): (10, 16, 256, 1.5) for size in (1000, 2000, 5000)},
        **{("tinyimagenet", size): (20, 16, 256, 1.5) for size in (2000, 5000, 10000)},
        **{("imagenet100", size): (20, 16, 128, 1.5) for size in (2000, 5000, 10000)},
    }
    er, derpp, pocl = (setups[method, "cifar100", 1000] for method in ("er", "der++", "pocl"))
    assert (er.settings.batch_size, er.settings.replay_batch, er.settings.lr, derpp.settings.lr) == (10, 64, 5e-4, 1e-4)
    assert (pocl.options.reading, pocl.settings.width, pocl.settings.tasks) == ("released", 64, 10)
    assert (pocl.settings.optimiser, pocl.settings.batch_size, pocl.settings.replay_batch) == ("sgd", 32, 300)
    assert ("pocl", "imagenet100", 2000) not in setups
    assert len(plan_of("1").runs) == 465


@pytest.mark.parametrize("smoke", [False, True])
def test_every_built_in_table_resolves(smoke):
    pretend_prepared()
    assert {manifest.table_id for manifest in plan_of(*table_ids(), smoke=smoke).manifests} == set(table_ids())


def test_tables_share_their_runs():
    first = {run.id for run in plan_of("1").runs}
    assert {run.id for run in plan_of("2", "3").runs} == first
    assert len({run.id for run in plan_of("5").runs} - first) == 5  # FairOCL, grouped
    assert len(first & {run.id for run in plan_of("6").runs}) == 15
    assert [manifest.table_id for manifest in plan_of("1").manifests][:6] == list("123456")


def test_filters_take_the_usual_spellings():
    setups = setups_of("1", methods=["DER++", "derpp", "ER_MKD"], datasets=["CIFAR-10"], buffers=[200])
    assert set(setups) == {("der++", "cifar10", 200), ("er-mkd", "cifar10", 200)}


def test_smoke_rehearses_a_real_command_on_embedded_data():
    setups = setups_of("1", methods=["er"], datasets=["cifar10"], buffers=[200], smoke=True)
    assert {(place[1], setup.settings.network) for place, setup in setups.items()} == {
        ("digits", "tiny"),
        ("micro", "tiny"),
    }
    assert {place[1] for place in setups_of("1", datasets=["micro"], smoke=True)} == {"micro"}


def test_overrides_reach_whom_they_name_and_make_a_table_of_their_own():
    overrides = {"FairOCL.alpha": 0, "lr": 0.5, "er.lr": 0.25, "temperature": 2}
    setups = {place[0]: setup for place, setup in setups_of("demo", overrides=overrides).items()}
    assert (setups["fairocl"].options.alpha, setups["der++"].options.alpha) == (0, 0.0505)  # the table's own
    assert (setups["er"].settings.lr, setups["sgd"].settings.lr) == (0.25, 0.5)
    assert setups["er-mkd"].options.temperature == setups["fairocl"].options.temperature == 2
    assert plan_of("demo", overrides=overrides).manifests[0].name.startswith("demo-set-")
    assert plan_of("demo", overrides={"precision": "fp32"}).manifests[0].name == "demo"


def test_an_id_follows_everything_that_shapes_a_result():
    changes = [
        {},
        {"seed": 1},
        {"buffer": 51},
        {"dataset": "micro"},
        {"lr": 0.031},
        {"passes": "separate"},
        {"precision": "bf16"},
    ]
    assert len({spec_of(**change).id for change in changes}) == len(changes)
    assert spec_of(lr=1, width=16).id == spec_of(lr=1.0).id
    setup = spec_of().setup
    other_pixels = dataclasses.replace(setup, data=setup.data.model_copy(update={"fingerprint": "0"}))
    assert len({setup.id, other_pixels.id, dataclasses.replace(setup, method_revision=2).id}) == 3


def test_a_neutral_option_added_later_keeps_old_ids():
    class Later(Options):
        extra: float = option(0.0, "new", neutral=True)

    setup = spec_of("sgd").setup
    assert RunSpec(dataclasses.replace(setup, options=Later()), 0).id == spec_of("sgd").id
    assert dataclasses.replace(setup, options=Later(extra=1)).id != setup.id


@pytest.mark.parametrize("request_", [{}, {"smoke": True}, {"overrides": {"mean": [0.5, 0.5, 0.5], "pocl.hd": False}}])
def test_a_cells_command_gives_that_very_setup(request_):
    for cell in plan_of("matched", **request_).manifests[0].cells:
        (entry,) = make_plan(selection_in(shlex.split(cell.command([0]))[1:]), STORE).entries
        assert entry.setup.id == cell.setup


def test_the_matched_table_is_matched():
    setups = [entry.setup for entry in plan_of("matched", datasets=["cifar100"]).entries]
    assert {(setup.settings.batch_size, setup.settings.replay_batch, setup.settings.lr) for setup in setups} == {
        (16, 256, 5e-4)
    }
    teachers = {(setup.options.ema_rate, setup.options.temperature, setup.options.kd_weight) for setup in setups[1:]}
    assert (len(setups), teachers) == (4, {(0.1, 3, 5.5)})


def test_seed_lists():
    assert [seeds(text) for text in ("3", "3,7", "3,", "5-7,1")] == [[0, 1, 2], [3, 7], [3], [1, 5, 6, 7]]


def test_gpus_are_handed_out_as_the_strings_they_are(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3, GPU-abc,MIG-def")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)

    def entries(device, jobs):
        return [
            slot.environment["CUDA_VISIBLE_DEVICES"] for slot in slots.make_slots(device, jobs, 1, one_per_device=False)
        ]

    assert entries("auto", None) == ["3", "GPU-abc", "MIG-def"]
    assert entries("cuda:2,0", 3) == ["MIG-def", "3", "MIG-def"]
    assert entries("cpu", 2) == ["", ""]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("--table 1 --method fairocel", "Did you mean 'fairocl'"),
        ("--table 1 --dataset cifar1O", "Did you mean 'cifar10'"),
        ("--table pocl6x", "Did you mean 'pocl-6'"),
        ("--tabel 1", "Did you mean '--table'"),
        ("--table 1 --set replay_bach=3", "Did you mean 'replay_batch'"),
        ("--table 1 --set weights=normalized", "Did you mean 'normalised'"),
        ("--table 1 --set alpha=0", "der++.alpha or fairocl.alpha"),
        ("--table 1 --set fairocl.alpha=-1", "alpha = -1: input should be greater than or equal to 0"),
        ("--table 1 --set width=true", "should be a number"),
        ("--table 1 --set lr=nan", "finite"),
        ("--table 1 --set lr", "KEY=VALUE"),
        ("--table 1 --set tasks=3", "10 classes do not split into 3 tasks"),
        ("--table 1 --method er --set fairocl.alpha=1", "fairocl is not among these runs"),
        ("--table 4 --set kd=false", "rows fix 'kd'"),
        ("--table 1 --buffer 300", "which has: 200, 500"),
        ("--table 1 --dataset cifar10 --buffer 2000", "No cell matches"),
        ("--table 1 --seeds 0", "names no seed"),
        ("--table 1 --seeds 99999999", "at most 1000 seeds"),
        ("--table 1 --jobs 0", "--jobs: input should be greater than or equal to 1"),
        ("--table 1 --precision fp8", "fp32, bf16"),
        ("--table 1 --device cuda:99", "cuda:99" if torch.cuda.is_available() else "sees no CUDA device"),
        ("--table missing.toml", "no table file"),
        ("--protocol pocl --method er --dataset digits", "needs a buffer"),
        ("--protocol pocl --method sgd --dataset micro --set batch_size=128", "nothing would be trained"),
        ("--protocol fairocl --method sgd --dataset micro --set stem=imagenet", "one pixel"),
        ("--protocol pocl --method gem --dataset digits --buffer 4", "a buffer of at least 5"),
        ("--protocol pocl --method la-maml --dataset digits --buffer 4 --set optimiser=adam", "needs optimiser=sgd"),
        ("--table 1 --set imbalance_ratio=10", "needs imbalance=normal"),
        ("--table pocl-4 --set imbalance=normal", "fix 'imbalance'"),
        ("--table figure-5 --method er", "trains nothing"),
        ("--protocol pocl", "needs --method"),
        ("", "Give either --table"),
    ],
)
def test_bad_input_is_refused_before_any_work(bench, command, message):
    status, printed = bench("run", *command.split())
    assert status == 2, printed
    assert message in printed
    assert not list(Path().iterdir())


def test_a_table_file_names_its_fault(bench):
    table = 'title = "Mine"\nprotocol = "demo"\nmetrics = ["acc"]\ncolumns = [{ dataset = "micro", buffers = [5] }]\n'
    for rows, message in (("rows = [{ metod = 'er' }]", "rows[1].method"), ("rows = [", "not valid TOML")):
        Path("mine.toml").write_text(table + rows)
        status, printed = bench("run", "--table", "mine.toml")
        assert status == 2, printed
        assert message in printed


def test_lists(bench):
    methods, datasets, tables = (
        json.loads(bench("list", what, "--json")[1]) for what in ("methods", "datasets", "tables")
    )
    assert next(each for each in methods if each["name"] == "fairocl")["options"]["alpha"]["default"] == 0.5
    assert [each["name"] for each in datasets if each["ready"]] == ["digits", "micro"]
    assert {each["id"] for each in tables} == {*table_ids(), *ILLUSTRATIONS}
    assert "weights=normalised" in bench("list", "methods")[1]
    assert "weights = normalised: Eq. 7" in bench("list", "methods", "--all")[1]


@pytest.mark.parametrize("datasets", [[], ["--dataset", "imagenet100", "micro"], ["--dataset=micro,imagenet100"]])
def test_the_refusal_of_a_missing_dataset_gives_the_command_that_runs_all_the_rest(bench, datasets):
    columns = ", ".join(f'{{ dataset = "{name}", buffers = [20] }}' for name in ("micro", "imagenet100"))
    head = 'title = "T"\nprotocol = "demo"\nmetrics = ["acc"]\nrows = [{ method = "er" }]'
    Path("my table.toml").write_text(f"{head}\ncolumns = [{columns}]")
    status, printed = bench("run", "--table", "my table.toml", *datasets, "--seeds", 2, "--set", "lr=0.1", "width=4")
    command = "bench run --table 'my table.toml' --seeds 2 --set lr=0.1 width=4 --dataset micro"
    assert (status, printed.splitlines()[-1].strip()) == (2, command)
    assert "Plan: 2 runs" in bench(*shlex.split(command)[1:], "--dry-run", "--executor", "slurm")[1]
    assert "all the rest" not in bench("run", "--table", "my table.toml", "--dataset", "imagenet100")[1]
