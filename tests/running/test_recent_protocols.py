"""The protocols of CCL-DC, MKD, MOSE and RAR."""

from pathlib import Path

import pytest

from oclbench.api.preflight import Preflight
from oclbench.execution.resources import Resources
from oclbench.specs.selection import Selection
from oclbench.specs.tables import table_ids
from oclbench.support.reporter import Reporter
from oclbench.training.registry import BUILT_IN
from support import spec_of


@pytest.mark.parametrize(("protocol", "tasks"), [("ccl-dc", 100), ("mkd", 100), ("mose", 100), ("rar", 20)])
def test_every_method_resolves(protocol, tasks):
    for name in BUILT_IN.methods:
        assert spec_of(name, "tinyimagenet", 2000, protocol=protocol).setup.settings.tasks == tasks


@pytest.mark.parametrize("name", ["er", "der++", "dvc", "gsa", "pcr", "ocm", "er-mkd", "gsa+mkd"])
def test_mkd_shares_fairocls_runs_except_on_tinyimagenet(name):
    for dataset in ("cifar10", "cifar100", "tinyimagenet", "imagenet100"):
        ids = {spec_of(name, dataset, 2000, protocol=protocol).id for protocol in ("mkd", "fairocl")}
        assert len(ids) == (2 if dataset == "tinyimagenet" else 1)


@pytest.mark.parametrize(
    ("host", "weights"),
    [("er", (0.5, 0.5, 2)), ("der++", (1, 0.5, 1)), ("ocm", (1, 0.25, 4)), ("onpro", (1, 0.25, 1))],
)
def test_ccl_dcs_weights_depend_on_its_host(host, weights):
    options = dict(spec_of(f"{host}+ccl-dc", "cifar100", 2000, protocol="ccl-dc").setup.options)
    assert tuple(options[f"ccl-dc.{each}_weight"] for each in ("host", "ce", "kd")) == weights


def test_only_der_with_rar_is_cropped():
    kinds = [
        spec_of(name, "cifar100", 2000, protocol="rar").setup.settings.augmentation
        for name in ("der+ncm", "der+rar+ncm", "er+rar+ncm")
    ]
    assert kinds == ["none", "crop-flip", "none"]


def test_all_leaves_their_tables_out():
    asked = Preflight(Selection(tables=["all"]), Resources(), Reporter(), Path("results")).selection.tables
    assert set(table_ids()) - set(asked) == {
        "ccl-dc-3",
        "mkd-3",
        "mose-1",
        "rar-1",
        "si-blurry",
        "survey-logs",
        "leaderboard",
    }
