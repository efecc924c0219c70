"""Pretrained backbones, on a small model of timm's with random weights from a local file."""

import io
import shutil
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import oclbench
from oclbench.api.backbones import ready_backbones
from oclbench.data.store import Store
from oclbench.execution.estimate import run_cost
from oclbench.execution.job import Job, JobConfig
from oclbench.execution.slots import Slot
from oclbench.execution.workspace import Workspace
from oclbench.networks.known_images import features_of, known
from oclbench.networks.pretrained import bodies
from oclbench.networks.pretrained.models import described
from oclbench.planning.settings import resolve
from oclbench.specs.runs import RunSpec
from oclbench.support.errors import InputError
from oclbench.support.files import write_json
from oclbench.support.reporter import Reporter
from oclbench.training.features import FeatureCache
from oclbench.training.learner import Learner
from oclbench.training.registry import BUILT_IN, method_of, network_of
from support import CPU, STORE, flat, noise

NAME = "timm:test_resnet.mine"
FROZEN = {"frozen": True, "input_size": 16}


def saved_model(path, architecture="test_resnet", seed=0):
    import timm

    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = timm.create_model(architecture)
        for parameter in model.parameters():  # timm starts each residual branch at zero
            parameter.data += 0.05 * torch.randn_like(parameter)
    torch.save(model.state_dict(), path)
    model.reset_classifier(0)
    return model.eval()


def prepare(name=NAME, source=None, **request):
    return oclbench.prepare(name, source, **request, listener=Reporter())


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbone")
    model = saved_model(folder / "weights.pt")
    prepare(source=folder / "weights.pt", data=folder / "data")
    return model, folder


@pytest.fixture
def model(original):
    shutil.copytree(original[1], ".", dirs_exist_ok=True)
    return original[0]


def setup_of(method="er", dataset="digits", protocol="demo", **settings):
    data, values = STORE.info(dataset), {"network": NAME} | settings
    return resolve(protocol, BUILT_IN.find_method(method), data, 20, values, data_folder=Path("data"))


def featured(setup, must_stop=lambda: False, told=None):
    cache = FeatureCache(setup, STORE.load_for(setup), CPU, Path("data"), Path("spare"))
    return cache.featured(([] if told is None else told).append, must_stop)


def learner_of(setup, dataset=None):
    return Learner(RunSpec(setup, 0), method_of(setup), dataset or STORE.load_for(setup), CPU)


def by_timm(model, pixels, size):
    """Through Pillow and timm's own transform."""
    from timm.data import create_transform, resolve_data_config

    config = resolve_data_config({"input_size": (3, size, size), "crop_pct": 1.0}, model=model)
    with torch.no_grad():
        return model(torch.stack([create_transform(**config)(Image.fromarray(each)) for each in pixels]))


def as_images(pixels):
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255


def smooth(count):
    """Pillow clips between its two passes, which only a sharp edge would show."""
    return 64 + noise(count) // 2


@pytest.mark.parametrize("frozen", [True, False])
def test_the_features_are_timms_whatever_the_protocol_standardises_by(model, frozen):
    network = network_of(setup_of(dataset="cifar10", protocol="pocl", frozen=frozen)).eval()
    with torch.no_grad():
        assert network.features(as_images(smooth(3))) == pytest.approx(by_timm(model, smooth(3), 160), abs=0.01)


def test_the_real_resnet18_gives_timms_features():
    import timm

    try:
        prepare("timm:resnet18.a1_in1k", offline=False)
    except InputError as error:
        pytest.skip(str(error))
    network = network_of(setup_of(network="timm:resnet18.a1_in1k", frozen=True))
    theirs = by_timm(timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval(), smooth(2), 224)
    assert torch.cosine_similarity(network.features(as_images(smooth(2))), theirs).min() > 0.995


def test_a_vit_takes_another_size_and_a_prompt():
    model = saved_model("vit.pt", "test_vit")
    prepare("timm:test_vit.mine", "vit.pt")
    network = network_of(setup_of(network="timm:test_vit.mine", frozen=True, input_size=32))
    model.set_input_size(img_size=(32, 32))
    plain = network.features(images := as_images(smooth(2)))
    assert plain == pytest.approx(by_timm(model, smooth(2), 32), abs=0.05)

    prompt = torch.randn(1, 1, model.embed_dim, requires_grad=True)
    network.pretrained_model().blocks.register_forward_pre_hook(
        lambda _, inputs: torch.cat([inputs[0], prompt.expand(2, -1, -1)], 1)
    )
    network(known(images, plain)).square().sum().backward()
    assert prompt.grad.any()
    assert torch.equal(
        network_of(setup_of(network="timm:test_vit.mine", frozen=True, input_size=32)).features(images), plain
    )


def test_the_id_follows_the_weights_and_not_their_file_or_folder(model):
    from safetensors.torch import save_file

    first = setup_of()
    shutil.rmtree("data")
    save_file({f"module.{key}": value for key, value in model.state_dict().items()}, "headless.safetensors")
    prepare("TIMM:Test_ResNet.Mine", "headless.safetensors")
    assert setup_of(network="Timm:test_resnet.MINE", input_size=160).id == first.id

    saved_model("other.pt", seed=1)
    with pytest.raises(InputError, match="from other weights"):
        prepare(source="other.pt")
    prepare(source="other.pt", replace=True)
    assert setup_of().id != first.id
    with pytest.raises(InputError, match="damaged or replaced"):
        network_of(first)
    with pytest.raises(InputError, match="have the fingerprint"):
        setup_of(weights_fingerprint=first.settings.weights_fingerprint)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["timm:resnet18.a1_in1k"], "huggingface.co/timm/resnet18.a1_in1k"),
        (["timm:resnet81"], "Did you mean"),
        (["timm:resnet18.a9"], "resnet18.a1_in1k"),
        (["timm:../weights.pt"], "cannot name a backbone"),
        (["timm:test_vit.mine", "--from", "weights.pt"], "it lacks"),
        (["timm:test_resnet.x", "--from", "absent.pt"], "no weights file"),
        (["timm:test_resnet.x", "--from", "data/backbones/test_resnet.mine/backbone.json"], "cannot be read as"),
        ([NAME, "--size", "64"], "input_size"),
    ],
)
def test_weights_that_cannot_be_prepared_are_explained(model, bench, arguments, message):
    status, printed = bench("data", "prepare", *arguments)
    assert status == 2 and message in " ".join(printed.split())
    assert [path.name for path in Path("data/backbones").iterdir()] == ["test_resnet.mine"]


def test_damaged_or_absent_weights_are_refused_before_any_run(model):
    setup = setup_of()
    setup.backbone.weights.write_bytes(setup.backbone.weights.read_bytes()[:-4] + b"oops")
    with pytest.raises(InputError, match="damaged"):
        ready_backbones([setup], Reporter(), offline=True)
    with pytest.raises(InputError, match="downloads are off"):
        ready_backbones([setup_of(network="timm:resnet18.a1_in1k")], Reporter(), offline=True)


@pytest.mark.parametrize("frozen", [True, False])
def test_only_a_fine_tuned_backbone_moves_and_is_saved(model, frozen):
    setup = setup_of("er+mkd", frozen=frozen, input_size=40, augmentation="crop-flip")
    (learner := learner_of(setup)).train(until=2)
    torch.save(learner.snapshot(), file := io.BytesIO())
    (resumed := learner_of(setup)).restore(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    learner.train(until=3), resumed.train(until=3)
    network, weights = learner.method.network, flat(model.state_dict().values())
    assert torch.equal(flat(network.state_dict().values()), flat(resumed.method.network.state_dict().values()))
    assert torch.equal(flat(network.pretrained_model().state_dict().values()), weights) == frozen
    assert (len(file.getvalue()) < weights.nbytes / 4) == frozen
    assert network.stage_widths == ([] if frozen else [each["num_chs"] for each in model.feature_info[-4:]])


def test_stored_features_are_the_backbones_and_spare_its_passes(model, monkeypatch):
    setup = setup_of("der++", validation=0.1, **FROZEN)
    dataset = featured(setup)
    assert not list(Path("data/features").rglob("test-*"))
    with torch.no_grad():
        assert torch.allclose(
            dataset.test.features, network_of(setup).features(as_images(dataset.test.images)), atol=1e-5
        )
    (computing := learner_of(setup)).train(until=10)
    reading = learner_of(setup, dataset)
    monkeypatch.setattr(bodies, "_shared", None)
    reading.train(until=10)
    assert reading.method.network.head.weight.data == pytest.approx(computing.method.network.head.weight.data, abs=1e-5)
    assert reading.meter.forward == computing.meter.forward


def test_features_resume_are_mended_and_are_shared_with_the_same_bits(model):
    setup = setup_of(**FROZEN)
    whole = featured(setup).train.features
    shutil.rmtree("data/features")
    batches = iter(range(100))
    assert featured(setup, lambda: next(batches) == 20) is None
    kept, damaged = sorted(Path("data/features").glob("*/*"))
    written = kept.stat().st_mtime_ns
    damaged.write_bytes(damaged.read_bytes()[:-500])
    kept.with_name("train-00000512.begun").touch()  # by a worker that was killed
    with ThreadPoolExecutor(2) as pool:
        assert all(torch.equal(each.train.features, whole) for each in pool.map(featured, [setup] * 2))
    assert kept.stat().st_mtime_ns == written

    featured(setup_of("sgd", lr=0.5, **FROZEN), told=(told := []))
    assert not told
    for other in (setup_of(dataset="micro", **FROZEN), setup_of(mean=(0, 0, 0), **FROZEN), setup_of(frozen=True)):
        assert featured(other, must_stop=lambda: True) is None


def test_a_job_has_the_same_record_cold_and_warm_even_if_the_data_folder_takes_no_features(model):
    Path("data/features").touch()
    config = JobConfig(Store(Path("data")), Workspace(Path("results")))
    job = Job(RunSpec(setup_of(dataset="micro", **FROZEN), 0), config, Slot(None, 1), 0, Path())
    (cold, notes), (warm, no_notes) = job(), job()
    assert "computes the features" in notes[0] and not no_notes
    assert cold.status == "done" and (cold.accuracy, cold.traces) == (warm.accuracy, warm.traces)


def test_shards_weigh_a_backbone_alike_before_it_is_prepared(model, monkeypatch):
    def cost(**settings):
        monkeypatch.setattr("oclbench.execution.estimate._MULTIPLICATIONS", {})
        return run_cost(setup_of(network="timm:test_resnet.r160_in1k", **settings))

    before = cost()
    prepare("timm:test_resnet.r160_in1k", "weights.pt")
    assert cost() == before > 5 * cost(frozen=True)


def test_features_follow_whole_images_and_nothing_else():
    def fresh():
        return known(images := torch.rand(4, 3, 2, 2), images.flatten(1).clone())

    images = fresh()
    chosen = [images[1:3], images[torch.tensor([3, 0])], images[np.array([True, False, True, True])]]
    for each in (
        *chosen,
        torch.cat([images, fresh()]),
        *images.split(3),
        images.contiguous(memory_format=torch.channels_last),
    ):
        assert torch.equal(features_of(each), each.flatten(1))
    changed = [
        images.flip(3),
        images * 2,
        images[0],
        images[:, :2],
        images[None],
        deepcopy(images),
        *images.split(1, 2),
    ]
    joined = [torch.cat([images, images], 1), torch.cat([images, images], dim=3), torch.cat([images, images + 1])]
    assert all(features_of(each) is None for each in (*changed, *joined, fresh().mul_(2), fresh().requires_grad_()))
    images[1:2].zero_()
    assert features_of(images) is None


def test_a_batch_that_a_method_keeps_has_its_features_after_resuming(model):
    setup = setup_of(dataset="micro", **FROZEN)
    first, second = (learner_of(setup, featured(setup)) for _ in range(2))
    first.method.kept = first.feed.batch(np.arange(3))
    torch.save(first.snapshot(), file := io.BytesIO())
    second.restore(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert torch.equal(features_of(second.method.kept.images), featured(setup).train.features[:3])


def test_a_weights_file_never_runs_code(monkeypatch):
    class Trap:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    torch.save({"state_dict": Trap()}, "weights.pt")
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    with pytest.raises(InputError, match="cannot be read as weights"):
        prepare(source=Path("weights.pt"))
    assert not Path("ran").exists()


def test_each_old_name_of_timms_has_the_input_of_the_model_that_it_stands_for():
    import timm

    aliases = {old: new for old, new in timm.models.get_deprecated_models().items() if not new.endswith(".sam")}
    for old, new in aliases.items():
        config = timm.get_pretrained_cfg(new)
        for name in (f"timm:{old}", f"timm:{old}.mine"):
            backbone = described(name, Path("data"), own_weights=True)
            assert (backbone.mean, backbone.input_size) == (tuple(config.mean), config.input_size[1]), name
    with pytest.raises(InputError, match="sam_in1k"):  # timm's alias has a tag that it has since renamed
        described("timm:vit_base_patch16_224_sam", Path("data"), own_weights=True)
    vit = described("timm:vit_base_patch16_224_in21k", Path("data"), own_weights=False)
    assert (vit.model, vit.mean) == ("vit_base_patch16_224.augreg_in21k", (0.5, 0.5, 0.5))


def test_an_alias_that_was_prepared_with_another_normalisation_is_not_trained_on():
    name, root = "timm:vit_base_patch16_224_in21k", Path("data")
    stored = described(name, root, own_weights=True).model_copy(update={"model": name.removeprefix("timm:")})
    write_json(stored.folder / "backbone.json", stored.model_dump(mode="json"))
    assert setup_of(network=name).settings.mean == (0.5, 0.5, 0.5)
    write_json(stored.folder / "backbone.json", stored.model_dump(mode="json") | {"mean": [0.485, 0.456, 0.406]})
    with pytest.raises(InputError, match="--replace"):
        setup_of(network=name)
    assert setup_of(network=name, mean=[0.485, 0.456, 0.406]).backbone  # as a kept model's record gives it


def test_a_backbone_follows_the_working_folder(monkeypatch):
    first = described(NAME, Path("data"), own_weights=True).folder
    Path("other").mkdir()
    monkeypatch.chdir("other")
    assert (
        first
        != described(NAME, Path("data"), own_weights=True).folder
        == Path.cwd() / "data/backbones/test_resnet.mine"
    )
