"""The default CT classifier, on stacks with one mass whose place or size is the label."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from models.classifier.anatomy_fitting import KnownCells, fit_anatomy_network
from models.classifier.cells import CellEncoder
from models.classifier.patient import TrainingPatient
from models.classifier.reading import build_network, read_images
from models.classifier.recipe import Head, Recipe
from models.classifier.ridge import fit_linear
from models.scratch import Scratch
from models.weights import load_for_inference, weights_of

RECIPE = Recipe(head=Head.ANATOMY, backbones=(), encoder_pixels=24)
SHAPE = (6, 24, 24)


def patient(n, label, column, radius=3.5):
    rng = np.random.default_rng(n)
    _, y, x = np.indices(SHAPE)
    lesion = np.hypot(y - rng.uniform(8, 16), x - column - rng.uniform(-1, 1)) < radius
    hu = np.where(lesion, 60, -80) + rng.normal(0, 25, SHAPE)
    return TrainingPatient(f"p{n}", label, (hu.astype(np.int16),), lesion=lesion)


def fitted(patients, classes, contours=False):
    given = patients if contours else [replace(each, lesion=None) for each in patients]
    return fit_anatomy_network(RECIPE, classes, given, KnownCells(), Scratch())


def logits(network, patients):
    return np.concatenate([read_images(network, RECIPE, each.pixels).logits for each in patients])


@pytest.fixture(scope="module")
def sided():
    return [patient(n, "ab"[n % 2], (6, 17)[n % 2]) for n in range(36)]


def test_it_learns_where_a_mass_lies_and_its_heatmap_shows_that_mass(sided):
    network = fitted(sided[:24], "ab").network
    assert logits(network, sided[24:]).argmax(1).tolist() == [0, 1] * 6
    for each in sided[24:]:
        reading = read_images(network, RECIPE, each.pixels)
        heat = reading.grad_cam("ab".index(each.label), np.ones(1))
        assert heat.shape == SHAPE and each.lesion.flat[heat.argmax()]


def test_it_learns_three_sizes_on_either_side_and_can_choose_the_middle_one():
    sizes = [patient(n, "abc"[n % 3], (6, 17)[n % 2], (2, 3.5, 5)[n % 3]) for n in range(48)]
    chosen = logits(fitted(sizes[:36], "abc").network, sizes[36:]).argmax(1)
    assert (chosen == np.arange(12) % 3).sum() >= 11


def test_contours_teach_it_where_lesions_lie(sided):
    fit = fitted(sided[:24], "ab", contours=True)
    cells = torch.tensor(KnownCells().of(sided[25].pixels, fit.network, RECIPE, Scratch()))[
        None
    ].float()
    own, mirror = fit.network.cpu().lesion_logits(cells)[0, :, 0]
    inside = torch.tensor(sided[25].lesion[:, 1::2, 1::2])
    assert fit.contoured == 24 and fitted(sided[:9], "ab", contours=True).contoured == 0
    assert roc_auc_score(inside.flatten(), own.flatten()) > 0.95
    assert roc_auc_score(inside.flip(-1).flatten(), mirror.flatten()) > 0.95


def test_its_stored_weights_give_the_same_answers(sided):
    network, loaded = fitted(sided[:12], "ab").network, build_network(RECIPE, 2, 24, views=6)
    load_for_inference(loaded, weights_of(network))
    np.testing.assert_allclose(logits(loaded, sided[-2:]), logits(network, sided[-2:]), atol=1e-3)


def test_in_a_mirror_the_sagittal_views_change_places_and_are_not_flipped():
    views = torch.arange(4 * 2 * 2).view(4, 2, 2)
    mirror = CellEncoder(Recipe(head=Head.ANATOMY, sagittal_pair=(2, 3))).mirrored(views)
    assert mirror.tolist() == [*views[:2].flip(-1).tolist(), views[3].tolist(), views[2].tolist()]


def test_the_one_family_that_holds_the_label_is_found_among_noise():
    torch.manual_seed(0)
    truth = torch.arange(400) % 2
    values = [torch.randn(400, 200) for _ in range(6)]
    values[3][:, :20] += 0.6 * truth[:, None]
    families = {(k,): each[:100].clone() for k, each in enumerate(values)}
    weight, bias = fit_linear(
        {name: [each.numpy()] for name, each in families.items()}, truth[:100], 2
    )
    scores = (torch.cat(values, 1)[100:] @ weight.T + bias).diff()
    assert weight[1].view(6, -1).norm(dim=1).argmax() == 3
    assert roc_auc_score(truth[100:], scores) > 0.85


def test_labels_that_mean_nothing_get_no_confident_answer():
    torch.manual_seed(0)
    values = torch.randn(300, 500)
    weight, bias = fit_linear({(0,): [values[:100].numpy()]}, torch.arange(100) % 2, 2)
    probabilities = (values[100:] @ weight.T + bias).softmax(1)
    assert probabilities.max(1).values.mean() < 0.62
