"""A name has one identity in flags and in every kind of file, and what matches nothing is named."""

import unicodedata
from pathlib import Path

import pytest

from oclbench.api.sweep import _unmatched_published
from oclbench.planning.plan import make_plan
from oclbench.specs.plugins import read_plugin
from oclbench.specs.selection import Selection
from oclbench.specs.settings import from_typed
from oclbench.specs.tables import table_id
from oclbench.specs.tuned import Tuned, TunedSettings, code_of, load_tuned
from oclbench.support.errors import InputError
from oclbench.support.values import digest
from oclbench.training.registry import BUILT_IN
from support import STORE

MICRO = '{ dataset = "micro", buffers = [20] }'
PLUGIN = """
from oclbench_methods.er import ER

class Mine(ER):
    name = "mine"
    title = "Mine"
    weight = {}
"""


def table(path="t.toml", rows='{ method = "er" }', columns=MICRO, title="T", protocol="demo", more=""):
    Path(path).parent.mkdir(exist_ok=True)
    head = f'title = "{title}"\nprotocol = "{protocol}"\nseeds = 1\nmetrics = ["acc"]\n{more}\n'
    Path(path).write_text(f"{head}rows = [{rows}]\ncolumns = [{columns}]\n")
    return path


def plan_of(*tables, stored=(), **request):
    return make_plan(Selection(tables=list(tables), **request), STORE, stored)


def entry(**changes):
    usual = {"method": "er", "protocol": "demo", "dataset": "micro", "buffer": 20, "set": {"lr": 0.1}}
    return Tuned(trials=4, seeds=[10**6], validation_acc=90, **usual | changes)


def test_a_settings_file_takes_the_usual_spellings():
    file = table(rows='{ method = "der++", set = { network = "tiny", alpha = 1 } }')
    spelt = entry(
        method="DERpp",
        protocol="Demo",
        dataset="MICRO",
        row={"Network": "Tiny", "der++": {"alpha": 1.0}},
        set={"LR": 0.1, "replay-batch": 7},
    )
    plan = plan_of(file, tuned=TunedSettings(tuned=[entry(method="der++", dataset="digits", row=spelt.row), spelt]))
    ((settings, note),) = zip(
        (each.setup.settings for each in plan.entries),
        (cell.tuning for cell in plan.manifests[0].cells if cell.runs),
        strict=True,
    )
    assert (settings.lr, settings.replay_batch, note) == (0.1, 7, "4 trials on micro, M=20")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"method": "fairocel"}, "Did you mean 'fairocl'"),
        ({"method": "sgd"}, "not among them"),
        ({"protocol": "pocl"}, "another protocol"),
        ({"row": {"width": 4}}, "no row of that method sets width=4"),
        ({"method": "ER"}, "another entry is nearer"),
    ],
)
def test_an_entry_that_fits_no_run_is_named(changes, reason):
    (warning,) = plan_of(table(), tuned=TunedSettings(tuned=[entry(), entry(**changes)])).warnings
    assert "entry 2" in warning
    assert reason in warning


def test_tuning_again_replaces_an_entry_however_it_is_spelt():
    assert TunedSettings(tuned=[entry(method="ER", dataset="Micro")]).updated([entry()]).tuned == [entry()]


def test_settings_tuned_for_other_code_are_marked():
    def registry(weight):
        Path("mine.py").write_text(PLUGIN.format(weight))
        return BUILT_IN.with_plugin(read_plugin(Path("mine.py")))

    file = table(rows='{ method = "mine" }')
    code = code_of(plan_of(file, plugins=registry(1).plugins).entries[0].setup)
    for stored, weight, is_marked in ((code, "1  # the same", False), (code, 2, True), ("", 2, False)):
        TunedSettings(tuned=[entry(method="mine", code=stored)]).save(Path("tuned.toml"))
        plan = plan_of(file, plugins=registry(weight).plugins, tuned=load_tuned(Path("tuned.toml")))
        assert [cell.tuned_for_other_code for cell in plan.manifests[0].cells] == [False, is_marked]
        assert ["tuned for other code" in warning for warning in plan.warnings] == [True] * is_marked


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ('{ method = "er", skip = "mikro" }', "rows[1].skip names 'mikro', which no column has. Did you mean 'micro'"),
        ('{ method = "er" }, { method = "sgd", skip = ["MICRO"] }', "rows[2] is run in no column"),
        ('{ method = "er" }, { method = "ER" }', "rows[1] and rows[2] are the same row"),
        ('{ method = "er" }, { method = "er", set = { lr = 1 } }', "both shown as 'ER'"),
    ],
)
def test_what_a_table_says_to_no_effect_is_named(rows, message):
    (warning,) = plan_of(table(rows=rows)).warnings
    assert warning.startswith("t.toml: ")
    assert message in warning


def test_a_table_takes_spellings_but_not_two_of_one_thing():
    columns = MICRO + ', { dataset = "micro", buffers = [5], label = "Small buffer" }'
    plan = plan_of(table(rows='{ method = "er", only = "small-buffer" }', columns=columns))
    assert ([each.setup.buffer for each in plan.entries], plan.warnings) == ([5], [])
    with pytest.raises(InputError, match=r"columns\[2\]: columns\[1\] has the same"):
        plan_of(table(columns=f"{MICRO}, {MICRO.replace('micro', 'Micro')}"))
    with pytest.raises(InputError, match="'lr' is given twice"):
        plan_of(table(more="set = { lr = 0.1, LR = 0.2 }"))


def test_published_tables_that_answer_nothing_are_named():
    stray, idle = _unmatched_published([table(more='published = ["pocl-6", "pocl-66"]')], Path("results"))
    assert "'pocl-66', which no paper here prints" in stray
    assert "has no effect" in idle


def test_a_protocols_keys_are_spelt_as_flags_are_and_its_strays_are_named():
    blocks = [
        'set = { LR = 0.5, replay-batch = 3, "DERpp".lr = 0.25 }',
        'networks = "ResNet-18"\nset = { width = 4 }',
        'methods = ["fairocel"]\nset = { lr = 1 }',
        'methods = ["gem"]\nset = { replay_bach = 1 }',
    ]
    Path("p.toml").write_text("".join(f'[[blocks]]\nsource = "Ours"\n{block}\n' for block in blocks))
    plan = plan_of(table(rows='{ method = "er" }, { method = "der++" }', protocol="p.toml"))
    found = [
        (each.setup.settings.lr, each.setup.settings.replay_batch, each.setup.settings.width) for each in plan.entries
    ]
    assert found == [(0.5, 3, 4), (0.25, 3, 4)]
    method, key = plan.warnings
    assert "blocks[3].methods names 'fairocel'" in method
    assert "blocks[4].set has 'replay_bach'" in key


@pytest.mark.parametrize(
    ("key", "spellings"),
    [
        ("class_order", ["1,0,3,2", "[1, 0, 3, 2]"]),
        ("lr", ["1e-3", "0.001", ".001"]),
        ("der++.alpha", ["1", "1.0"]),
        ("network", ["Conv3", "conv3"]),
        ("drop_last", ["true", "True", "yes"]),
        ("mean", ["[1,0,0]", "[1.0,0.0,0.0]"]),
    ],
)
def test_values_that_mean_the_same_make_one_table(key, spellings):
    file = table(rows='{ method = "der++" }')
    stored = plan_of(file, overrides={key: from_typed(spellings[0])}).manifests
    assert stored[0].name == f"t-set-{digest({key: from_typed(spellings[0])})[:6]}"
    for text in spellings[1:]:
        assert plan_of(file, overrides={key: from_typed(text)}, stored=stored).manifests[0].name == stored[0].name


@pytest.mark.parametrize("files", [("a/t.toml", "b/t.toml"), ("my t.toml", "my_t.toml"), ("a/T.toml", "t.toml")])
def test_two_files_of_one_id_are_refused(files):
    with pytest.raises(InputError, match=f"{files[0]} and {files[1]} would both"):
        plan_of(*map(table, files))
    assert len(plan_of(files[0], f"./{files[0]}").runs) == 1


def test_a_table_that_displaces_another_says_so():
    stored = plan_of(table("a/t.toml", title="First")).manifests
    assert plan_of("a/t.toml", stored=stored).warnings == []
    (warning,) = plan_of(table("b/t.toml", title="Second"), stored=stored).warnings
    assert "'Second' takes the place of 'First'" in warning


def test_files_named_in_other_scripts_are_tables_of_their_own():
    files = [table(f"{stem}.toml", title=stem) for stem in ("таблица", "结果", "ablation-α", "ablation-β")]
    manifests = plan_of(*files).manifests
    assert len({each.name for each in manifests if each.name.isascii()}) == 4
    assert table_id("résumé.toml") == table_id(unicodedata.normalize("NFD", "résumé.toml"))


PAST_LIMITS = {
    "arrays": ("[" * 5000 + "]" * 5000, "32 levels"),
    "a few arrays": ("[" * 40 + "]" * 40, "32 levels"),
    "dotted": ("{ " + 'a."b".' * 20_000 + "c = 1 }", "32 levels"),
    "decimal": ("9" * 5000, "100 digits"),
    "hexadecimal": ("0x" + "f" * 5000, "100 digits"),
    "long": (f'"{"a" * 10**6}"', "1 MB"),
}


@pytest.mark.parametrize("kind", PAST_LIMITS)
def test_toml_past_a_limit_is_refused_on_every_route(bench, kind):
    value, limit = PAST_LIMITS[kind]
    Path("x.toml").write_text(f"x = {value}")
    for words in (
        ["--table", "x.toml"],
        ["--protocol", "x.toml", "--method", "sgd", "--dataset", "micro"],
        ["--table", table(), "--settings", "x.toml"],
        ["--table", table(), "--site", "x.toml"],
        ["--table", table(), "--set", f"lr={value}"],
    ):
        status, printed = bench("run", *words, "--executor", "slurm", "--dry-run")
        assert (status, limit in printed, len(printed) < 200) == (2, True, True), printed[:500]


def test_a_table_of_too_many_cells_is_refused():
    with pytest.raises(InputError, match="200 by 100 cells, and the limit"):
        plan_of(table(rows='{ method = "er" },' * 200, columns=MICRO.replace("[20]", str(list(range(100))))))
