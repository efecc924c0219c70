"""From flags and table files to pairs, their settings and their baselines."""

from pathlib import Path

import pytest

from oclbench import AddOn, InputError
from oclbench.planning.cells import completed
from oclbench.planning.plan import make_plan
from oclbench.specs.plugins import read_plugin
from oclbench.specs.selection import Selection
from oclbench.training.dry_run import require_hooks_called
from oclbench.training.pair import paired
from oclbench.training.registry import BUILT_IN
from support import STORE, run_of, spec_of

OWN = BUILT_IN.with_plugin(read_plugin(Path(__file__).with_name("own_add_ons.py")))
HEAD = (
    'title = "T"\nprotocol = "demo"\nseeds = 1\nmetrics = ["acc"]\ncolumns = [{ dataset = "digits", buffers = [50] }]\n'
)


def plan_of(text="", registry=OWN, **asked):
    Path("t.toml").write_text(HEAD + text)
    where = (
        {"tables": ["t.toml"]}
        if text
        else {}
        if "tables" in asked
        else {"protocol": "demo", "datasets": ["digits"], "buffers": [50]}
    )
    return make_plan(completed(Selection(**where | asked, plugins=registry.plugins)), STORE)


def layout(plan):
    table = plan.manifests[0].table
    return [(table.name_of(row), row.method, row.baseline) for row in table.rows]


def with_source(text):
    Path("mine.py").write_text(text)
    return BUILT_IN.with_plugin(read_plugin(Path("mine.py")))


@pytest.mark.parametrize("protocol", ["fairocl", "pocl"])
@pytest.mark.parametrize("dataset", ["cifar10", "cifar100"])
def test_a_pair_and_a_subclass_have_the_settings_of_their_baseline(protocol, dataset):
    imports = "from oclbench.training.registry import built_in_methods\n"
    classes = (
        f"class M{at}(built_in_methods()['{name}']):\n    name = 'my-{name}'\n"
        for at, name in enumerate(BUILT_IN.methods)
    )
    registry = with_source(imports + "".join(classes))
    for name in BUILT_IN.methods.keys() - {"gdumb"}:  # which takes no add-on
        base, pair, own = (
            spec_of(each, dataset, 500, protocol=protocol, registry=registry).setup
            for each in (name, f"{name}+repeat", f"my-{name}")
        )
        assert base.settings == pair.settings == own.settings
        assert dict(base.options) == dict(own.options) == {key: value for key, value in pair.options if "." not in key}


def test_a_subclass_keeps_its_own_defaults_and_says_where_each_value_comes_from():
    registry = with_source(
        "from oclbench import option\nfrom oclbench_methods.derpp import DERpp, DERppOptions\n"
        "class Own(DERppOptions):\n    alpha: float = option(0.7, 'a')\n"
        "class Mine(DERpp):\n    name = 'mine'\n    options: Own\n    @classmethod\n"
        "    def defaults_for(cls, protocol, dataset, buffer):\n"
        "        return {'replay_batch': 7, 'width': 9} if (protocol, dataset) == ('fairocl', 'digits') else {}\n"
    )
    (cell,) = plan_of(registry=registry, protocol="fairocl", overrides={"width": 4}).entries
    values = dict(cell.setup.settings) | dict(cell.setup.options)
    assert [values[key] for key in ("lr", "beta", "alpha", "replay_batch", "width")] == [5e-4, 1.0, 0.7, 7, 4]
    assert "mkd_ocl: config/icml24" in cell.sources["beta"]
    assert (cell.sources["replay_batch"], cell.sources["width"]) == ("mine's defaults_for", "--set")
    assert "alpha" not in cell.sources


def test_with_adds_a_row_beside_each_method_and_settings_reach_both():
    plan = plan_of(methods=["ER", "derpp"], add_ons=["MKD", "again+ema"], overrides={"er.lr": 0.1, "temperature": 2})
    assert layout(plan)[:4] == [
        ("ER", "er", ""),
        ("ER + MKD", "er+mkd", "ER"),
        ("ER + again + EMA", "er+again+ema", "ER"),
        ("DER++", "der++", ""),
    ]
    assert [cell.setup.settings.lr for cell in plan.entries] == [0.1] * 3 + [0.03] * 3
    assert dict(plan.entries[4].setup.options)["mkd.temperature"] == 2


def test_with_joins_a_built_in_table():
    plan = plan_of(tables=["1"], methods=["gsa"], add_ons=["mkd"], smoke=True, datasets=["micro"])
    assert [cell.label for cell in plan.entries] == ["GSA", "GSA + MKD"]
    assert (layout(plan)[-1], plan.manifests[0].added) == (("GSA + MKD", "gsa+mkd", "GSA"), ["own"])
    assert dict(plan.entries[1].setup.options)["mkd.views"] == "full"


def test_a_table_file_sweeps_ablates_and_names_baselines():
    plan = plan_of(
        """rows = [
            { method = "er", label = "fast", set = { lr = 0.1 } },
            { method = "er", hidden = true },
            { method = "er", with = "again", sweep = { weight = [0, 2] } },
            { method = "ER + again", label = "ours", set = { lr = 1e-1 } },
            { method = "der", baseline = "Ours" },
        ]"""
    )
    assert layout(plan)[2:] == [
        ("ER + again, weight = 0", "er+again", "ER"),
        ("ER + again, weight = 2", "er+again", "ER"),
        ("ours", "er+again", "fast"),
        ("DER", "der", "ours"),
    ]
    assert [dict(cell.setup.options).get("again.weight") for cell in plan.entries] == [None, None, 0, 2, 0.5, None]
    assert not plan.warnings


def test_the_control_passes_as_many_images_as_the_proposal():
    plan = plan_of('with = "mkd"\nequal_compute = true\nset = { width = 4 }\nrows = [{ method = "der++" }]')
    assert layout(plan)[2] == ("DER++ (equal compute)", "der+++repeat", "DER++")
    times = dict(plan.entries[2].setup.options)["repeat.times"]
    proposal, control = run_of("der+++mkd", width=4), run_of("der+++repeat", width=4, **{"repeat.times": times})
    ours, theirs = (
        cost.images_forward + cost.images_backward for cost in (control.train().cost, proposal.train().cost)
    )
    assert ours == pytest.approx(theirs, rel=0.02)


def test_a_table_that_names_one_of_a_plug_ins_methods_gets_no_others():
    registry = with_source(
        "from oclbench_methods.er import ER\nclass A(ER):\n    name = 'a'\nclass B(ER):\n    name = 'b'"
    )
    assert [row[1] for row in layout(plan_of('rows = [{ method = "a" }]', registry))] == ["a"]
    assert [row[1] for row in layout(plan_of('rows = [{ method = "er" }]', registry))] == ["er", "a", "b"]


@pytest.mark.parametrize(
    ("text", "asked", "message"),
    [
        ("", {"methods": ["fairocl"], "add_ons": ["mkd"]}, "distils from a momentum teacher already"),
        ("", {"methods": ["er"], "add_ons": ["mdk"]}, "Did you mean 'mkd'"),
        ("", {"methods": ["er+ema+ema"]}, "has EMA already"),
        ("", {"methods": ["mkd"]}, "--method er --with mkd"),
        ("", {"methods": ["er"], "overrides": {"mkd.weight": 0}}, "Add it with --with mkd"),
        (
            "",
            {"methods": ["er"], "add_ons": ["mkd", "again"], "overrides": {"weight": 0}},
            "mkd.weight or again.weight",
        ),
        ("", {"methods": ["er-mkd", "er+mkd"], "overrides": {"kd_weight": 0}}, "er-mkd.kd_weight or mkd.kd_weight"),
        ("", {"methods": ["er+mkd"], "overrides": {"mkd.weight": 2}}, "mkd.weight = 2"),
        ("", {"methods": ["er"], "equal_compute": True}, "needs --with"),
        ('rows = [{ method = "er" }, { method = "der", baseline = "RE" }]', {}, r"rows\[2\]: Unknown row 'RE'"),
        ('rows = [{ method = "er", sweep = { lr = 0.1 } }]', {}, "needs a list of values"),
    ],
)
def test_mistakes_are_refused_with_the_reason(text, asked, message):
    with pytest.raises(InputError, match=message):
        plan_of(text, **asked)


@pytest.mark.parametrize(
    ("base", "member", "chosen", "message"),
    [
        ("AddOn", "los(self, update)", ["er", "--with", "mine"], "Did you mean 'loss'?"),
        ("AddOn", "end_task(self)", ["ewc", "--with", "mine"], "add Need.TASKS"),
        ("ER", "end_task(self)", ["mine"], "add Need.TASKS"),
    ],
)
def test_code_that_would_never_be_called_is_refused(bench, base, member, chosen, message):
    imports = "from oclbench import AddOn\nfrom oclbench_methods.er import ER\n"
    with_source(f"{imports}class Mine({base}):\n    name = 'mine'\n    def {member}:\n        return None\n")
    cell = ("--protocol", "demo", "--dataset", "micro", "--buffer", "20")
    status, output = bench("run", *cell, "--plugin", "mine.py", "--method", *chosen)
    assert status == 2
    assert message in output
    assert not Path("results").exists()


def test_helpers_empty_add_ons_and_an_inherited_task_hook_are_let_through():
    class Empty(AddOn):
        name = "empty"

    class Helped(Empty):
        def loss(self, update):
            return self.losses(update)

        def losses(self, update):
            return None

    class Blind(BUILT_IN.methods["ewc"]):
        needs = frozenset()

    built_in = [*BUILT_IN.methods.values(), *(BUILT_IN.find_method(f"er+{name}") for name in BUILT_IN.add_ons)]
    for method in (paired(Blind, Empty), paired(Blind, Helped), *built_in):
        assert require_hooks_called(method) is None
