"""The batch script; and, marked `slurm`, real jobs on a private cluster."""

import json
import os
import shlex
import subprocess
import time
from pathlib import Path

import pytest

from oclbench.execution.slurm.settings import slurm_settings
from private_slurm import jobs, private_slurm, slurm
from support import run_of, saved_records, wait_until

RUN = ["run", "--protocol", "demo", "--dataset", "digits", "--buffer", 50, "--executor", "slurm"]


@pytest.fixture(autouse=True)
def no_site_file(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    for name in [name for name in os.environ if name.startswith(("OCLBENCH_SITE", "SBATCH_", "SLURM_CLUSTERS"))]:
        monkeypatch.delenv(name)


def script_text(bench, *flags):
    status, printed = bench(*RUN, "--method", "er", "--dry-run", "--json", *flags)
    assert status == 0, printed
    return json.JSONDecoder().raw_decode(printed)[0]["script"]


def script(bench, *flags):
    text = script_text(bench, *flags)
    subprocess.run(["bash", "-n"], input=text, text=True, check=True)
    options = [word for line in text.splitlines() if line.startswith("#SBATCH") for word in shlex.split(line)[1:]]
    return options, shlex.split(next(line for line in text.splitlines() if line.startswith("srun")))


def test_flags_override_the_site_file_and_stay_text(bench):
    Path("oclbench").mkdir()
    site = """
        [slurm]
        partition = "gpu"
        account = "lab"
        time = "1-00:30"
        gpus = "a100:1"
        sbatch = { qos = "long", mem = "9G" }
    """
    Path("oclbench/site.toml").write_text(site)
    options, _ = script(
        bench, "--account", "other", "--jobs", 2, "--sbatch", "comment=a b; $(touch x)", "--sbatch", "exclusive"
    )
    expected = "--partition=gpu --account=other --time=1470 --gres=gpu:a100:1 --qos=long --mem=9G --exclusive --requeue"
    assert {*expected.split(), "--array=0-2%3", "--cpus-per-task=2", "--comment=a b; $(touch x)"} <= set(options)
    assert not Path("results").exists()


def test_jobs_can_run_inside_the_image(bench):
    results = Path("my results").resolve()
    _, step = script(bench, "--container", "/images/oclbench.sqsh", "--results", results)
    assert {
        "--container-image=/images/oclbench.sqsh",
        f"--container-mounts={results}:{results}",
        "/opt/venv/bin/python",
    } <= set(step)
    _, step = script(bench, "--container", "an image.sif", "--runtime", "apptainer", "--results", results)
    assert step[step.index("apptainer") :][:7] == [
        "apptainer",
        "exec",
        "--nv",
        "--bind",
        str(results),
        "an image.sif",
        "/opt/venv/bin/python",
    ]


def test_a_container_is_given_a_plugins_input_files(bench, monkeypatch):
    for name in ("project/weights/a.pt", "shared/b.pt", "linked/c.pt"):
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text(name)
    root = Path.cwd()
    monkeypatch.chdir("project")
    Path("c.pt").symlink_to(root / "linked/c.pt")
    Path("mine.py").write_text(
        "from oclbench_methods.er import ER\n"
        "class Mine(ER):\n    name = 'mine'\n    input_files = ('weights/a.pt', '../shared/b.pt', 'c.pt')\n"
    )
    folders = [str(root / name) for name in ("project/results", "project", "shared", "linked")]
    flags = "--plugin", "mine.py", "--method", "mine", "--container", "image"
    mounts = ",".join(f"{each}:{each}" for each in folders)
    assert {f"--container-mounts={mounts}", f"--container-workdir={folders[1]}"} <= set(script(bench, *flags)[1])
    assert f"--bind {','.join(folders)} --pwd {folders[1]} " in " ".join(
        script(bench, *flags, "--runtime", "apptainer")[1]
    )


@pytest.mark.parametrize(
    ("flags", "has_gpu"),
    [([], True), (["--gpus", 0], False), (["--gpus", 0, "--sbatch", "gpus-per-node=1"], True)],
)
def test_a_container_is_given_the_driver_if_its_job_has_a_gpu(bench, flags, has_gpu):
    export = f"export NVIDIA_VISIBLE_DEVICES={'all' if has_gpu else 'void'}"
    assert export in script_text(bench, "--container", "image.sqsh", *flags).splitlines()
    assert ("--nv" in script(bench, "--container", "image.sif", "--runtime", "apptainer", *flags)[1]) == has_gpu


def test_a_booked_gpu_is_not_left_idle_in_silence(bench):
    def printed(*flags):
        return bench(*RUN, "--method", "er", "--dry-run", *flags)[1]

    assert "books a GPU, and trains on cpu" in printed("--device", "cpu")
    assert "books a GPU, and trains on cuda" in printed("--gpus", 0, "--sbatch", "gpus=1")
    assert "bench: " not in printed("--device", "cpu", "--gpus", 0)


def test_true_and_false_are_read_on_the_command_line(bench):
    options, _ = script(bench, "--sbatch", "mem=false", "--sbatch", "exclusive=True", "--max-jobs", 2)
    assert {"--exclusive", "--array=0-1%2"} <= set(options)
    assert not [option for option in options if option.startswith("--mem")]


@pytest.mark.parametrize(
    ("text", "minutes"), [("90", 90), ("10:30", 11), ("2:00:00", 120), ("1-2", 1560), ("1-0:05:01", 1446)]
)
def test_slurms_forms_of_time(text, minutes):
    assert slurm_settings(None, {"time": text}).time == minutes


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--time", "soon"], "H:MM:SS"),
        (["--time", 1], "greater than or equal to 5"),
        (["--partition", "a\n#SBATCH --uid=0"], "one line"),
        (["--sbatch", "array=0-9"], "sets 'array' itself"),
        (["--sbatch", "time=2"], "at least 5 minutes"),
        (["--sbatch", "wrap=true"], "would not queue the runs"),
        (["--device", "gpu"], "Unknown device"),
        (["--executor", "local", "--max-jobs", 3], "--max-jobs: it goes with"),
        (["--site", "missing.toml"], "no site file"),
        (["--results", "100%"], "misread"),
        (["--executor", "local", "--partition", "gpu"], "goes with --executor slurm"),
        (["--shard", "4/4"], "count from 0"),
    ],
)
def test_bad_cluster_options_are_refused(bench, flags, message):
    status, printed = bench(*RUN, "--method", "er", *flags)
    assert status == 2, printed
    assert message in printed


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with private_slurm(tmp_path_factory.mktemp("slurm")):
        yield


def states(bench):
    return json.loads(bench("status", "--json")[1])


@pytest.mark.slurm
def test_arrays_are_split_runs_share_a_job_and_nothing_is_submitted_twice(bench, cluster):
    command = [
        *RUN,
        "--method",
        "er",
        "--seeds",
        5,
        "--jobs",
        2,
        "--device",
        "cpu",
        "--sbatch",
        "hold",
        "--results",
        "my results",
    ]
    status, printed = bench(*command)
    assert (status, printed.count("Submitted"), len(jobs())) == (0, 2, 3), printed  # the site allows arrays of two
    assert "Already queued or running: 5 runs" in bench(*command)[1]
    assert len(jobs()) == 3
    assert "pending" in bench("status", "--results", "my results")[1]
    slurm("scontrol", "release", ",".join(jobs()))
    wait_until(lambda: not jobs(), 240)
    records = saved_records("my results")
    assert [(record["status"], record["execution"]["neighbours"]) for record in records] == [("done", 1)] * 4 + [
        ("done", 0)
    ]
    assert "5 done, 0 to run" in bench(*command)[1]


@pytest.mark.slurm
def test_a_run_survives_a_time_out_a_requeue_and_a_cancel(bench, cluster):
    command = [*RUN, "--method", "fairocl", "--set", "batch_size=1", "width=48", "--seeds", 1, "--gpus", 0]

    def train_past(share):
        def progress():
            assert jobs(), "the job ended early"
            run = states(bench)["runs"][0]
            return run["state"] == "running" and (run["progress"] or 0) > share and run["progress"]

        return wait_until(progress)

    assert bench(*command)[0] == 0
    (job,), share = jobs(), 0
    for stop in (["scancel", "--signal=USR2"], ["scontrol", "requeue"]):  # the first is the time limit's warning
        share = train_past(share)
        slurm(*stop, job)
        wait_until(lambda: jobs().get(job) == "PENDING")
        assert "Already queued" in bench(*command)[1]
        # Slurm would wait two minutes. It drops a job that starts again in the second in which it was stopped.
        time.sleep(2)
        slurm("scontrol", "update", f"JobId={job}", "StartTime=now")
    train_past(share)
    slurm("scancel", job)
    wait_until(lambda: not jobs())
    assert (saved_records(), states(bench)["runs"][0]["detail"]) == ([], "stopped; `bench run` resumes it")

    assert "Submitted 1 run" in bench(*command)[1]
    wait_until(lambda: not jobs(), 240)
    (record,), unbroken = saved_records(), run_of("fairocl", batch_size=1, width=48).train().model_dump(mode="json")
    assert (record["accuracy"], record["traces"]) == (unbroken["accuracy"], unbroken["traces"])
    assert record["execution"]["resumes"] == 3


@pytest.mark.slurm
def test_slurms_refusal_is_passed_on(bench, cluster):
    status, printed = bench(*RUN, "--method", "er", "--partition", "nowhere")
    assert status == 2, printed
    assert "invalid partition" in printed.lower()
    assert jobs() == {}, printed


@pytest.mark.slurm
def test_a_plugin_is_tuned_through_slurm(bench, cluster):
    example = Path(__file__).parents[2] / "examples" / "balanced_replay.py"
    status, printed = bench("tune", *RUN[1:], "--plugin", example, "--trials", 2, "--jobs", 2, "--device", "cpu")
    assert status == 0, printed
    assert "as job" in printed
    assert [(record["method"], record["status"]) for record in saved_records()] == [("er-la", "done")] * 2
    assert "strength" in Path("tuned.toml").read_text()
