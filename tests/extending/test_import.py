import io
import json
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fakes import finish, planned
from oclbench.exchange.matrix import Choices
from oclbench.exchange.reading import read_matrix
from oclbench.exchange.tables import filled_rows, read_table
from oclbench.support.errors import InputError
from support import saved_records

MATRIX = [[91.5], [50.25, 88.1], [40.2, 45.75, 93.3]]
SQUARE = np.array([row + [np.nan] * (3 - len(row)) for row in MATRIX])
FRAME = pd.DataFrame(SQUARE)
NAMES = ["--method", "Their ER", "--dataset", "CIFAR-10", "--buffer", 200, "--seed", 0]
MIXED = ",T1,T2,T3\nafter 3,51,52,53\nafter 1,54,55,56\nafter 2,57,58,59"


def text(content, encoding="utf-8"):
    return lambda path: Path(path).write_bytes(content.encode(encoding))


def far_workbook(path):
    workbook = openpyxl.Workbook()
    for row in MATRIX:
        workbook.active.append(row)
    workbook.active["XFD5000"].number_format = "0.00"
    workbook.save(path)


def workbook_with_notes(path):
    with pd.ExcelWriter(path) as workbook:
        pd.DataFrame(["Run on 3 May"]).to_excel(workbook, sheet_name="Read me", index=False)
        FRAME.to_excel(workbook)


SAVED = {
    "repr.txt": text(repr(np.nan_to_num(SQUARE))),
    "ragged.csv": text("91.5\n50.25,88.1\n40.2,45.75,93.3\n"),
    "fractions.csv": text("0.915,0,0\n0.5025,0.881,0\n0.402,0.4575,0.933"),
    "upper.tsv": text("91.5\t50.25\t40.2\r\n\t88.1\t45.75\r\n\t\t93.3\r\n"),
    "learned.csv": text("step,learned task 1,pretrained 2,learned 3\na,91.5,0,0\nb,50.25,88.1,0\nc,40.2,45.75,93.3"),
    "counted.csv": text(",after_task,T1,T2,T3\n0,1,91.5,50,50\n1,2,50.25,88.1,50\n2,3,40.2,45.75,93.3\n"),
    "mittelwert.csv": text(
        ";A1;A2;A3;Mittel\nS1;91,5;;;91,5\nS2;50,25;88,1;;69,2\nS3;40,2;45,75;93,3;59,8\nMittel;60,6;66,9;93,3;73,5"
    ),
    "bare-means.csv": text("91.5,0,0,30.5\n50.25,88.1,0,46.12\n40.2,45.75,93.3,59.75\n60.65,44.62,31.1,45.46"),
    "leading-means.csv": text("Moyenne,T1,T2,T3\n91.5,91.5\n69.18,50.25,88.1\n59.75,40.2,45.75,93.3"),
    "dated.csv": text('Run of 31.12.2026 10:15; v1|b\n"91,5"\n"50,25","88,1"\n"40,2","45,75","93,3"\nby J. Doe; lab'),
    "full-with-labels.csv": text(",T1,T2,T3\nafter 1,91.5,50,50\nafter 2,50.25,88.1,50\nafter 3,40.2,45.75,93.3\n"),
    "german.csv": text("sep=;\nErgebnis für ER;;\n91,5 %;;\n50,25 %;88,1 %;\n40,2 %;45,75 %;93,3 %\n;;\n", "cp1252"),
    "unicode.txt": text(
        "T1\tT2\tT3\tMean\n91.5\t-\t-\t91.5\n50.25\t88.1\t-\t69.2\n40.2\t45.75\t93.3\t59.8\n", "utf-16"
    ),
    "shuffled.csv": text("T3,T1,T2,step\n93.3,40.2,45.75,after 3\n,91.5,,after 1\n,50.25,88.1,after 2\n", "utf-8-sig"),
    "no-mark.txt": text("91.5\n50.25\t88.1\n40.2\t45.75\t93.3\n", "utf-16-le"),
    "dashes.csv": text("91.5,–,–\n50.25,88.1,–\n40.2,45.75,93.3\n", "cp1252"),
    "counters.csv": text("0,1,2,3\n1,91.5,0,0\n2,50.25,88.1,0\n3,40.2,45.75,93.3"),
    "printed-frame.txt": text(FRAME.assign(mean=FRAME.mean(axis=1)).T.assign(mean=FRAME.mean()).to_string()),
    "notes.xlsx": workbook_with_notes,
    "dos.csv": text("91.5\r\n50.25,88.1\r\n40.2,45.75,93.3\x1a"),
    "dos.json": text(json.dumps(MATRIX) + "\r\n\x1a", "utf-16"),
    "two-marks.csv": text("\ufeff91.5\n50.25,88.1\n40.2,45.75,93.3\n", "utf-8-sig"),
    "savetxt.txt": lambda path: np.savetxt(path, SQUARE / 100, header="accuracy 1 2"),
    "pandas.csv": FRAME.to_csv,
    "pandas-no-index.csv": lambda path: FRAME.to_csv(path, index=False),
    "pandas-no-header.csv": lambda path: FRAME.to_csv(path, header=False),
    "pandas.json": FRAME.to_json,
    "pandas-split.json": lambda path: FRAME.to_json(path, orient="split"),
    "pandas-records.json": lambda path: FRAME.to_json(path, orient="records"),
    "pandas.xlsx": FRAME.to_excel,
    "nested.json": text(json.dumps({"seed": 0, "results": {"accuracy": MATRIX}})),
    "single.npy": lambda path: np.save(path, np.nan_to_num(SQUARE.T / 100).astype(np.float32)),
    "printed.txt": text(str(SQUARE)),
    "lwf.csv": text("Learning without Forgetting\n91.5,,,,\n50.25,88.1,,,\n40.2,45.75,93.3,,\n,,,,\n"),
    "transfer-matrix.csv": text("time,T1,T2,T3\nt1,91.5\nt2,50.25,88.1\nt3,40.2,45.75,93.3\n"),
    "far.xlsx": far_workbook,
    "archive.npz": lambda path: np.savez(path, acc=SQUARE),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_form_gives_the_same_matrix(name):
    SAVED[name](name)
    assert read_matrix(Path(name), Choices()).rows == MATRIX


@given(st.integers(3, 12), st.integers(0, 99), st.booleans(), st.sampled_from([1, 100]), st.sampled_from(["", "0"]))
def test_any_triangle_comes_back(size, seed, is_turned, unit, filler):
    values = np.random.default_rng(seed).uniform(6, 100, (size, size)).round(2)
    cells = np.where(np.tri(size), (values / unit).astype(str), filler)
    found = read_table(filled_rows((cells.T if is_turned else cells).tolist()), Path(), Choices())
    assert found.rows == [pytest.approx(row[: at + 1]) for at, row in enumerate(values.tolist())]


@given(st.integers(3, 12), st.integers(0, 99), st.booleans(), st.booleans(), st.booleans())
def test_labels_never_override_the_order_of_training(size, seed, is_turned, sorts_tested, sorts_training):
    """Tasks have any names, and a program may have sorted either side by them."""
    generator = np.random.default_rng(seed)
    values = np.tril(generator.uniform(40, 60, (size, size)).round(2))
    names = range(size) if sorts_training else generator.permutation(size)
    frame = pd.DataFrame(values, [f"after task {name}" for name in names], [f"task {name}" for name in names])
    frame = frame.sort_index(axis=1) if sorts_tested else frame
    frame = frame.sort_index() if sorts_training else frame
    grid = [line.split(",") for line in (frame.T if is_turned else frame).to_csv().splitlines()]
    found = read_table(filled_rows(grid), Path(), Choices())
    assert found.rows == [row[: at + 1] for at, row in enumerate(values.tolist())]


def test_it_prints_the_matrix_as_understood(bench):
    SAVED["upper.tsv"]("upper.tsv")
    printed = " ".join(bench("import", "upper.tsv", *NAMES)[1].split())
    assert "1 91.50 2 50.25 88.10 3 40.20 45.75 93.30 Acc 59.75, forgetting 46.8" in printed
    np.save("large.npy", np.tri(100) * np.linspace(0.9, 0.405, 100)[:, None])
    printed = bench("import", "large.npy", *NAMES)[1].splitlines()
    assert printed[-3].split() == ["100", *["40.50"] * 5, "...", *["40.50"] * 5]


@pytest.mark.parametrize(
    ("content", "flag", "expected"),
    [
        ("90,45\n60,80", ["--rows", "tested"], [[90], [45, 80]]),
        ("91.5,0.3,1\n50.25,88.1,0\n40.2,45.75,93.3", ["--rows", "after"], MATRIX),
        (",T1,T2\nafter 1,90,50\nafter 2,0,80", ["--rows", "after"], [[90], [0, 80]]),
        ("90,\n60,0.8", ["--unit", "percent"], [[90], [60, 0.8]]),
        ("90%,\n0.6,0.8", ["--unit", "fraction"], [[90], [60, 80]]),
        ("T1,T2,T3\n90,,\n60,80,", ["--tasks", "2"], [[90], [60, 80]]),
        ("3,\n4,2", ["--unit", "percent"], [[3], [4, 2]]),
        (MIXED, ["--order", "file"], [[53], [56, 54], [59, 57, 58]]),
        (MIXED, ["--order", "number"], [[54], [57, 58], [51, 52, 53]]),
        ('{"val": [[1], [2, 3]], "test": [[90], [60, 80]]}', ["--key", "test"], [[90], [60, 80]]),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(bench, content, flag, expected):
    Path("matrix").write_text(content)
    status, printed = bench("import", "matrix", *NAMES)
    assert status == 2
    assert flag[0] in printed
    assert not Path("results").exists()
    assert bench("import", "matrix", *NAMES, *flag)[0] == 0
    assert saved_records()[0]["accuracy"] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("90,\n60,#DIV/0!", "not a square"),
        ("90,,\n60,#DIV/0!,\n50,60,70", "row 2, column 2 holds '#DIV/0!'"),
        ("90,,\n,80,\n50,60,70", "row 2, column 1 is empty"),
        ("T1,T2,T3\nNaN,,\n60,80,\n50,60,70", "missing in row 2"),
        ("90,\n60,180", "no accuracy as a percent"),
        ("90,nan,nan\n60,80,nan\nnan,nan,nan", "did not finish"),
        ("90,0,0\n60,80,0\n0,0,0", "after 2 of its 3 tasks"),
        ("90,60,0\n0,80,0\n0,0,0", "after 2 of its 3 tasks"),
        ("90,-1,-1\n60,80,-1\n-1,-1,-1", "after 2 of its 3 tasks"),
        (",0,1,2\n0,90,,\n1,60,80,\n2,,,", "did not finish"),
        ("90,-,-\n60,80,-", "did not finish"),
        ("after 1,90\nafter 2,60,80\nafter 3", "did not finish"),
        ("[[90, null, null], [60, 80, null], [null, null, null]]", "did not finish"),
        ("1,2,3\n90,0,0\n60,80,0", "did not finish"),
        ("90,0,0\n0,0,0\n50,60,70", "not tested then"),
        ("0,0,0\n30,0,0\n40,20,0", "table of forgetting"),
        ("0.2,0,0\n2.4,0.3,0\n3.1,1.9,0.4", "may be a fraction"),
        ("1.2,0,0\n2.4,1.3,0\n3.1,1.4,1.4", "as with losses"),
        ("10\n40,15", "error rates"),
        ("90,0,0\n60,80,0\n0.5,0.6,0.7", "row 3, column 3 holds 0.7, which may be a fraction"),
        ("0.9,0,0\n0.6,80,0\n0.5,60,70", "row 1, column 1 holds 0.9, which may be a fraction"),
        ("after 1,after 2,after 3\n90,72,64\n91,70,62\n89,73,66", "If it holds one run"),
        (",after 1,after 2,after 3\nER,90,72,64\nDER,91,70,62\nSGD,89,43,36", "If it holds one run"),
        ("Test loss\n0.9,\n0.6,0.8", "it says 'Test loss'"),
        ("acc,loss\n0.9,0\n0.6,0.8", "it says 'loss'"),
        ("97,2,1\n30,68,2\n25,25,50", "confusion matrix"),
        ("", "no numbers"),
        ("[[1,", "cannot be read"),
    ],
)
def test_a_faulty_file_is_refused(content, message):
    Path("matrix.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_matrix(Path("matrix.csv"), Choices())


@pytest.mark.parametrize("rows", ["after", "tested"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed,after 1,after 2,after 3\n0,90,72,64\n1,91,70,62\n2,89,73,66", "'seed 0' and 'seed 1' are separate"),
        (",run_1,run_2\nafter 1,90,91\nafter 2,72,60", "'run_1' and 'run_2' are separate"),
        ("90,0,0,90\n60,80,0,80\n50,55,70,70\n90,80,70,90", "look like summaries"),
    ],
)
def test_no_direction_makes_one_run_of_seeds_or_summaries(content, message, rows):
    Path("matrix.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_matrix(Path("matrix.csv"), Choices(rows=rows))


def promising(shape, filler=0):
    """An .npy file whose header promises more than it holds."""
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), {"descr": "|u1", "fortran_order": False, "shape": shape})
    return file.getvalue() + bytes(filler)


def packed(name, data):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, data)
    return file.getvalue()


TOO_MUCH = {
    "deep.json": (lambda: b"[" * 5000 + b"]" * 5000, "cannot be read"),
    "parts.json": (lambda: b"[" + b"[]," * 200_000 + b"[]]", "200,000 lists"),
    "keys.json": (lambda: json.dumps([{at: 1} for at in range(2000)]).encode(), "1,100,000 cells"),
    "ragged.csv": (lambda: b"1," * 2000 + b"\n1" * 2000, "1,100,000 cells"),
    "bytes.npy": (lambda: promising((1100, 1100), 1100**2), "1,100,000 cells"),
    "large.npy": (lambda: bytes(20 * 2**20 + 1), "20 MB"),
    "promise.npy": (lambda: promising((10**6, 10**6)), "cannot be read"),
    "packed.npz": (lambda: packed("acc.npy", bytes(21 * 2**20)), "20 MB once unpacked"),
    "packed.xlsx": (lambda: packed("xl/styles.xml", bytes(21 * 2**20)), "20 MB once unpacked"),
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_a_file_past_a_limit_is_refused(bench, name):
    content, message = TOO_MUCH[name]
    Path(name).write_bytes(content())
    status, printed = bench("import", name, *NAMES)
    assert status == 2
    assert message in printed


def test_a_file_that_is_not_text_is_refused(bench):
    Path("matrix.csv").write_bytes(bytes(range(255)))
    status, printed = bench("import", "matrix.csv", *NAMES)
    assert status == 2
    assert "not text" in printed


def test_an_import_is_marked_and_never_stands_in_for_our_run(bench):
    for run in planned("1", methods=["er"], datasets=["cifar10"], buffers=[200], seeds=[0]):
        finish(run, 50.0)
    np.save("theirs.npy", np.tri(5) * 0.7)
    np.save("other.npy", np.tri(5) * 0.6)
    names = ["--method", "ER", *NAMES[2:]]
    assert bench("import", "theirs.npy", *names)[0] == 0
    status, printed = bench("import", "other.npy", *names)
    assert status == 2
    assert "--replace" in printed
    assert bench("report", "--tables-only")[0] == 0
    table = Path("bench-report/table-1.md").read_text()
    assert "| ER | 50.00" in table
    assert "| ER (imported) | **70.00**" in table
    cells = json.loads(bench("verify", "--table", 1, "--json")[1])["cells"]
    assert [cell["mean"] for cell in cells if cell["n"]] == [50]


def imported_as(bench, name, final, *flags, buffer=200):
    np.save("theirs.npy", np.tri(5) * final)
    return bench(
        "import", "theirs.npy", "--method", name, "--dataset", "cifar10", "--buffer", buffer, "--seed", 0, *flags
    )


def imported_rows(bench):
    assert bench("report", "--table", 1, "--tables-only")[0] == 0
    frame = pd.read_csv("bench-report/table-1.csv").query("origin == 'imported' and metric == 'acc'")
    return {(line.row, line.buffer): line.mean for line in frame.dropna(subset="mean").itertuples()}


def test_two_spellings_are_one_name(bench):
    assert imported_as(bench, "Their ER", 60, "--table", 1)[0] == 0
    assert "seed: 0 of 'Their ER' was imported before" in imported_as(bench, "TheirER", 30)[1]
    assert "spells the name 'Their ER'" in imported_as(bench, "TheirER", 30, "--replace")[1]
    assert imported_as(bench, "their_er", 40, buffer=500)[0] == 0
    assert imported_rows(bench) == {("Their ER (imported)", 200): 30, ("Their ER (imported)", 500): 40}


def test_two_names_are_two_rows(bench):
    assert imported_as(bench, "Ours*", 60, "--table", 1)[0] == imported_as(bench, "Ours", 30, buffer=500)[0] == 0
    assert imported_rows(bench) == {("Ours* (imported)", 200): 60, ("Ours (imported)", 500): 30}


def test_copies_under_two_spellings_keep_their_id_and_are_both_replaced(bench):
    imported_as(bench, "Their ER", 60)
    (path,) = Path("results").rglob("*.json")
    assert path.match("cifar10/their-er/m200-seed0-*-89c4fe8598e8078f.json")  # the id that commit 7aada73 gives it
    Path("results/cifar10/theirer").mkdir()
    Path("results/cifar10/theirer", path.name).write_text(path.read_text().replace("their-er", "theirer"))
    assert imported_as(bench, "TheirER", 30, "--replace")[0] == 0
    assert [(each["id"], each["accuracy"][0]) for each in saved_records()] == [("89c4fe8598e8078f", [30])]


def test_an_import_can_be_set_beside_a_table_that_was_never_run(bench):
    np.save("theirs.npy", np.tri(5) * 0.7)
    status, printed = bench("import", "theirs.npy", *NAMES, "--table", "pocl-6")
    assert status == 2
    assert "has no column" in printed
    assert bench("import", "theirs.npy", *NAMES, "--table", 1)[0] == 0
    assert bench("report", "--tables-only")[0] == 0
    assert "| ER | 46.33 ± 2.42<sup>p</sup>" in Path("bench-report/table-1.md").read_text()
