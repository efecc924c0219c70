"""What a method keeps under a protocol that does not name it, and what a paper's table keeps."""

import json
from pathlib import Path

import pytest

import oclbench
from oclbench.planning.plan import make_plan
from oclbench.specs.protocols import protocol_ids
from oclbench.specs.selection import Selection
from oclbench.tuning.search import space_of
from support import STORE, spec_of

AUTHORS = {"scr": ("sgd", 0.1), "ocm": ("adam", 1e-3), "onpro": ("adam", 5e-4), "mose": ("adam", 1e-3)}


def values_of(method, protocol, dataset="cifar100", **overrides):
    setup = spec_of(method, dataset, 2000, protocol=protocol, **overrides).setup
    return dict(setup.settings) | dict(setup.options)


def optimiser_of(*arguments):
    values = values_of(*arguments)
    return values["optimiser"], values["lr"]


def protocol_file(general, named="", method="scr"):
    own = f'[[blocks]]\nsource = "Ours"\nmethods = ["{method}"]\nset = {{ {named} }}\n' if named else ""
    Path("ours.toml").write_text(f'[[blocks]]\nsource = "Ours"\nset = {{ {general} }}\n{own}')
    return "ours.toml"


def in_table(table, method):
    entries = make_plan(Selection(tables=[table], methods=[method]), STORE).entries
    return [dict(each.setup.settings) | dict(each.setup.options) for each in entries if each.setup.method == method]


@pytest.mark.parametrize("method", AUTHORS)
def test_a_contrastive_method_keeps_its_authors_optimiser(method):
    ported = {"ccl-dc"} if method in ("ocm", "onpro") else set()
    tuned = {"survey"} if method == "scr" else set()
    protocols = [
        *set(protocol_ids()) - {"demo", "si-blurry"} - ported - tuned,
        protocol_file("lr = 0.2, momentum = 0.9"),
    ]
    assert {optimiser_of(name, protocol) for protocol in protocols for name in (method, f"{method}+ema")} == {
        AUTHORS[method]
    }
    assert {optimiser_of(method, protocol)[0] for protocol in ported} <= {"adamw"}


@pytest.mark.parametrize(
    ("general", "named", "expected"),
    [
        ("", "replay_batch = 100", ("sgd", 0.1)),
        ("", "weight_decay = 0.0", ("sgd", 0.1)),
        ("", "lr = 0.002", ("adam", 0.002)),
        (", scr.lr = 0.002", "", ("adam", 0.002)),
        ("", 'optimiser = "adamw"', ("adamw", 0.001)),
    ],
)
def test_an_optimiser_is_never_mixed_with_anothers_rate(general, named, expected):
    assert optimiser_of("scr", protocol_file(f'optimiser = "adam", lr = 0.001{general}', named)) == expected


@pytest.mark.parametrize(("method", "rate"), [("gem", 0.03), ("la-maml", 0.03)])
def test_a_method_defined_by_an_sgd_step_takes_an_sgd_protocols_rate_and_never_adam(method, rate):
    assert optimiser_of(method, protocol_file("lr = 0.2")) == ("sgd", 0.2)
    assert optimiser_of(method, protocol_file('optimiser = "adamw", lr = 0.001, weight_decay = 0.1')) == ("sgd", rate)


@pytest.mark.parametrize(("optimiser", "rate"), [("adam", 5e-4), ("sgd", 0.1)])
def test_a_flag_that_replaces_a_methods_optimiser_takes_its_rate_away_too(optimiser, rate):
    assert values_of("scr", "fairocl", optimiser=optimiser)["lr"] == rate


@pytest.mark.parametrize("protocol", ["pocl", "rar"])
def test_the_fair_defaults_come_with_a_larger_replay_batch_under_any_protocol(protocol):
    def forms(**sizes):
        mir, der = (values_of(name, protocol, **sizes) for name in ("mir", "der++"))
        return mir["retrieved"], mir["mean_over"], der["mean_over"]

    assert forms(batch_size=10, replay_batch=10) == (0, "batches", "batches")
    assert forms(batch_size=32, replay_batch=32) == (10, "batches", "batches")
    assert forms(batch_size=10, replay_batch="64") == (10, "images", "images")


@pytest.mark.parametrize(("dataset", "pair"), [("cifar100", (0.1, 4)), ("tinyimagenet", (0.01, 0.25))])
def test_lpr_has_its_authors_pairs_of_rate_and_strength(dataset, pair):
    assert tuple(map(values_of("lpr", "fairocl", dataset).get, ("lr", "omega"))) == pair


def test_rars_quirk_is_its_tables_alone():
    assert values_of("mir", "rar")["variant"] == "authors"
    assert {each["variant"] for name in ("mir+ncm", "mir+rar+ncm") for each in in_table("rar-1", name)} == {"rar"}


@pytest.mark.parametrize("table", ["1", "2", "mkd-3", "ccl-dc-3", "pocl-2", "pocl-6"])
def test_a_papers_table_keeps_the_published_derpp(table):
    assert {each["mean_over"] for each in in_table(table, "der++")} == {"batches"}


@pytest.mark.parametrize(("dataset", "network"), [("cifar10", "tiny"), ("digits", "resnet18")])
def test_elsewhere_derpp_weighs_each_image_alike_at_ers_rate(dataset, network):
    ours, er = (values_of(name, "fairocl", dataset, network=network) for name in ("der++", "er"))
    assert (ours["mean_over"], ours["lr"]) == ("images", er["lr"])


@pytest.mark.parametrize(
    ("table", "method", "expected"),
    [
        ("ccl-dc-3", "der+++ccl-dc", {"ccl-dc.variant": "der++"}),
        ("ccl-dc-3", "gsa+ccl-dc", {"views": "mirrored", "ccl-dc.own_draw": True}),
        ("ccl-dc-3", "er-ace+ccl-dc", {"plain_first_task": False, "unseen_among": 10, "ccl-dc.variant": "base"}),
        ("mkd-3", "er-ace+mkd", {"plain_first_task": False, "unseen_among": 10}),
        ("mkd-3", "gsa+mkd", {"views": "protocol", "mkd.own_draw": True}),
    ],
)
def test_the_rows_of_ccl_dc_and_mkd_are_their_codes(table, method, expected):
    assert {each.items() >= expected.items() for each in in_table(table, method)} == {True}


def test_tuning_reaches_mers_own_values():
    space = space_of(spec_of("mer").setup, [], {}, {})
    assert all(beta in space["beta"] for beta in (0.01, 0.03))


def test_a_kept_model_loads_though_its_record_is_older_than_an_option(no_process):
    run = {"protocol": "demo", "settings": {"mean_over": "batches", "retrieved": 0}, "keep_model": True}
    oclbench.run("mir", "micro", 20, **run)
    (path,) = Path("results").rglob("*.json")
    record = json.loads(path.read_text())
    del record["options"]["mean_over"], record["options"]["retrieved"]
    path.write_text(json.dumps(record))
    options = oclbench.load_model("mir").method.options
    assert (options.mean_over, options.retrieved) == ("batches", 0)
