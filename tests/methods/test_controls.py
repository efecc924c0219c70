"""The controls that take no gradient step, against scikit-learn and hand calculations."""

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.covariance import oas
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics.pairwise import cosine_similarity, rbf_kernel
from sklearn.neighbors import NearestCentroid
from threadpoolctl import threadpool_limits

from oclbench.training.evaluation import predicting
from oclbench.training.registry import network_of
from support import STORE, flat, learner_of, noise, spec_of

DIGITS = STORE.load("digits")
LABELS = DIGITS.train.labels


def images_of(pixels):
    return torch.from_numpy(np.array(pixels)).permute(0, 3, 1, 2) / 255


TRAIN, TEST = (images_of(split.images).flatten(1).double().numpy() for split in (DIGITS.train, DIGITS.test))


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """On a busy machine, NumPy's threads spend longer waiting for one another than working."""
    with threadpool_limits(1):
        yield


def trained(name, until=None, **settings):
    (learner := learner_of(name, **{"network": "pixels", "batch_size": 37} | settings)).train(until=until)
    with predicting(learner.method) as predict:
        return learner, predict(images_of(DIGITS.test.images)).numpy()


@pytest.mark.filterwarnings("ignore:self.within_class_std_dev_")
def test_ncm_is_the_nearest_centroid():
    centroids = NearestCentroid().fit(TRAIN, LABELS)
    assert np.array_equal(trained("ncm")[1].argmax(1), centroids.predict(TEST))
    assert trained("ncm", distance="cosine")[1] == pytest.approx(cosine_similarity(TEST, centroids.centroids_))


def test_slda_is_lda():
    lda = LinearDiscriminantAnalysis(solver="lsqr").fit(TRAIN, LABELS)
    learner, scores = trained("slda", shrinkage=0.01)
    assert np.allclose(learner.method.statistics.scatter / len(TRAIN), lda.covariance_)
    weights = np.linalg.solve(0.99 * lda.covariance_ + 0.01 * np.eye(TRAIN.shape[1]), lda.means_.T)
    assert scores == pytest.approx(TEST @ weights - np.diag(lda.means_ @ weights) / 2)


def test_sldas_own_estimate_is_the_papers_update_for_each_sample():
    learner, _ = trained("slda", until=3, covariance="paper")
    means, counts, covariance = np.zeros((10, TRAIN.shape[1])), np.zeros(10), 0
    for seen, row in enumerate(np.concatenate(learner.stream.phases[0][:3])):
        deviation = TRAIN[row] - means[label := LABELS[row]]
        covariance = (seen * covariance + np.outer(deviation, deviation) * seen / (seen + 1)) / (seen + 1)
        counts[label] += 1
        means[label] += deviation / counts[label]
    assert np.allclose(learner.method.statistics.scatter / counts.sum(), covariance)


def test_randumbs_features_approximate_the_rbf_kernel_of_its_first_batch():
    learner, _ = trained("randumb", until=2, dimension=1500)
    gamma = 1 / (TRAIN.shape[1] * TRAIN[learner.stream.phases[0][0]].var())
    embedded = learner.method._embedded(torch.from_numpy(TEST[::10])).numpy()
    assert np.abs(embedded @ embedded.T - rbf_kernel(TEST[::10], gamma=gamma)).mean() < 0.03


def test_randumb_on_one_class_shrinks_as_scikit_learn_does():
    learner, _ = trained("randumb", until=2, tasks=10, mirror=True)
    images = images_of(DIGITS.train.images[np.concatenate(learner.stream.phases[0][:2])])
    embedded = learner.method._embedded(torch.cat([images, images.flip(3)]).flatten(1)).double().numpy()
    weights, _ = learner.method.statistics.solved(*learner.method._oracle_shrinkage())
    expected = np.linalg.solve(oas(embedded)[0], embedded.mean(0))
    assert weights[:, learner.stream.class_order[0][0]].numpy() == pytest.approx(expected, abs=1e-3 * expected.max())


@pytest.mark.parametrize("name", ["ncm", "slda", "randumb"])
def test_a_control_leaves_the_network_alone_and_predicts_only_classes_that_came(name):
    settings = {"network": "tiny", "width": 4, "frozen": False}
    learner, scores = trained(name, until=2, **settings)
    assert set(np.flatnonzero(np.isfinite(scores).any(0))) == set(learner.stream.class_order[0])
    states = (each.method.network.state_dict().values() for each in (learner, learner_of(name, **settings)))
    assert torch.equal(*map(flat, states))


@pytest.mark.parametrize(("settings", "side"), [({}, 32), ({"input_size": 48}, 48)])
def test_pixels_are_resized_as_pillow_does(settings, side):
    pixels = 64 + noise(1, 64) // 2
    network = network_of(spec_of("randumb", "tinyimagenet", protocol="fairocl", **settings).setup)
    resized = np.array(Image.fromarray(pixels[0]).resize((side, side), Image.Resampling.BICUBIC))
    assert network.features(images_of(pixels)) == pytest.approx(images_of(resized[None]).flatten(1), abs=2 / 255)
