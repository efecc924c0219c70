"""One damaged file costs that file alone, and a report that cannot be finished leaves nothing."""

import errno
import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

from fakes import RESULTS, finish, finish_plausibly, planned
from oclbench.records.illustrations import Illustration
from oclbench.records.manifests import Cell, PairParts, load_manifests
from oclbench.records.record import Record, load_records
from oclbench.specs.runs import RunSpec
from oclbench.support.formats import MOST_MEGABYTES
from oclbench_methods.illustrations import compute
from oclbench_reports.report import write_report
from support import spec_of

DEEP = json.loads("[" * 100 + "]" * 100)
FAULTS = {
    "json": [
        lambda values: values["task_confusion"].pop(),
        lambda values: values["task_confusion"][-1].pop(),
        lambda values: values["task_confusion"][-1][0].pop(),
        lambda values: values["task_confusion"][-1].__setitem__(0, [0] * 5),
        lambda values: values["class_order"].pop(),
        lambda values: values["traces"]["loss"]["values"].pop(),
        lambda values: values["cost"].update(train_seconds=float("nan")),
        lambda values: values["cost"].update(kept_bytes=10**400),
        lambda values: values["data"].update(fingerprint="other"),
        lambda values: values["revisions"].update(core=0),
        lambda values: values["settings"].update(lr=DEEP),
        lambda values: values.update(accuracy=values["accuracy"][-1:]),
        lambda values: values.update(accuracy=[["x" * 10**5] * 9]),
        lambda values: values.update(anytime=[{"step": 1, "accuracy": []}]),
        lambda values: values.update(method="sgd"),
        lambda values: values.update(buffer=-1),
        lambda values: values.update(dataset="other"),
        lambda values: values.update(id="../x"),
        lambda values: values.update(seed=1),
    ],
    "manifest": [
        lambda values: values["table"]["rows"].pop(),
        lambda values: values["table"]["rows"].reverse(),
        lambda values: values["table"]["columns"][0].update(buffers=[7]),
        lambda values: values["cells"].append(values["cells"][0]),
        lambda values: values["cells"][0].update(row=-1),
        lambda values: values["cells"][0].update(settings="lr=1"),
        lambda values: values.update(format=1, cells=[values["cells"][0] | {"command": "bench 'run"}]),
        lambda values: values.update(format=1, cells=[7]),
        lambda values: values.update(added=["own"] * 99),
        lambda values: values.update(created=float("nan")),
        lambda values: values.update(overrides={"lr": float("inf")}),
    ],
    "illustration": [
        lambda values: values["panels"].clear(),
        lambda values: values["panels"][0].pop("title"),
        lambda values: values["panels"][0]["weights"].pop(),
        lambda values: values["panels"][0]["gradients"][0].pop(),
        lambda values: values.update(kind="descent"),
    ],
}


def reported():
    report = write_report(RESULTS, None, [], margin=2, figures=False)
    return [table.to_csv() for table in report.tables.values()], report.illustrations, report.problems


@pytest.mark.parametrize("suffix", FAULTS)
def test_a_file_with_an_inconsistent_field_is_named_and_changes_nothing(suffix):
    for run in planned("demo", methods=["er"], seeds=[0, 1, 2]):
        finish_plausibly(run)
    kind, panels = compute("figure-1", quickly=True)
    Illustration(table_id="figure-1", smoke=False, revision=1, title="", kind=kind, panels=panels).save(RESULTS)
    *before, problems = reported()
    assert problems == []
    text = min(RESULTS.rglob(f"*.{suffix}")).read_text()
    for number, fault in enumerate(FAULTS[suffix]):
        fault(values := json.loads(text))
        (path := RESULTS / f"damaged.{suffix}").write_text(json.dumps(values))
        *after, problems = reported()
        assert (after, [problem.partition(": ")[0] for problem in problems]) == (before, [str(path)]), number
        assert len(problems[0]) < 700


def test_files_past_the_limits_are_refused_unparsed():
    RESULTS.mkdir()
    (RESULTS / "deep.json").write_text("[" * 5000 + "]" * 5000)
    with (RESULTS / "large.json").open("wb") as file:
        file.truncate(MOST_MEGABYTES * 10**6 + 1)
    (RESULTS / "lists.json").write_text("[" + "[]," * 10**6 + "[]]")
    (RESULTS / "long.manifest").write_text("[" + "0," * 10**6 + "0]")
    assert "300,000 values" in load_manifests(RESULTS)[1][0]
    os.mkfifo(RESULTS / "pipe.json")
    Record.of(spec_of(), "failed", error='\\"' + "[" * 99).save(RESULTS)
    records, problems = load_records(RESULTS)
    assert len(records) == 1
    for problem, said in zip(problems, ("32 levels", "32 MB", "1,000,000 lists", "not a file"), strict=True):
        assert said in problem


@pytest.mark.parametrize(
    ("stop", "status", "said"),
    [(OSError(errno.ENOSPC, "No space left on device"), 1, "bench-report: No space"), (KeyboardInterrupt(), 130, "")],
)
def test_a_report_that_is_cut_short_leaves_the_earlier_one_whole(bench, monkeypatch, stop, status, said):
    def fail(*_):
        raise stop

    def files():
        return {path: path.read_bytes() for path in Path("bench-report").iterdir()}

    (run,) = planned("demo", methods=["er"], seeds=[0])
    finish(run, 10)
    bench("report", "--tables-only")
    before = files()
    finish(run, 20)
    monkeypatch.setattr("oclbench_reports.report.to_page", fail)
    found, printed = bench("report", "--tables-only")
    assert (found, said in printed, files()) == (status, True, before)


def record_of(tasks):
    setup = spec_of().setup
    return Record.of(
        RunSpec(replace(setup, settings=setup.settings.model_copy(update={"tasks": tasks})), 0),
        "done",
        accuracy=[[50.0] * seen for seen in range(1, tasks + 1)],
        class_order=[[task] for task in range(tasks)],
        task_confusion=[[[1] * tasks] * seen for seen in range(1, tasks + 1)],
    )


def test_a_record_grows_with_the_square_of_the_tasks_and_an_old_one_opens_whole():
    kept = {tasks: [len(matrix) for matrix in record_of(tasks).task_confusion] for tasks in (20, 21, 100)}
    assert kept == {20: list(range(1, 21)), 21: [4, 8, 12, 16, 21], 100: [20, 40, 60, 80, 100]}
    small, large = (len(record_of(tasks).model_dump_json()) for tasks in (50, 100))
    assert large <= 4 * small
    old = record_of(30).model_copy(update={"task_confusion": [[[1] * 30] * seen for seen in range(1, 31)]})
    old.save(RESULTS)
    assert load_records(RESULTS)[0][old.id].task_confusion == old.task_confusion


def test_a_manifest_of_format_1_opens_as_one_of_today():
    planned("demo", methods=["der++", "pocl"], add_ons=["ema"], seeds=[0], overrides={"mean": [0.5, 0.5, 0.5]})
    expected = load_manifests(RESULTS)[0]
    for path in RESULTS.rglob("*.manifest"):
        values = json.loads(path.read_text())
        for cell in values["cells"]:
            cell["command"] = Cell(**cell).command([0]).removesuffix(" --seeds 0,")
            choices = ", ".join(f"{key} = {value}" for key, value in cell["readings"].items())
            cell["reading"] = choices and f"{cell['method_title']} ({choices})"
            for key in ("readings", "method_title", "protocol", "method", "settings", "plugins"):
                del cell[key]
        del values["pairs"]
        path.write_text(json.dumps(values | {"format": 1}))
    found, problems = load_manifests(RESULTS)
    assert ([each.content() for each in found.values()], problems) == (
        [each.content() for each in expected.values()],
        [],
    )
    assert any(each.pairs.get("der+++ema") == PairParts(host="der++", add_ons=["ema"]) for each in found.values())
