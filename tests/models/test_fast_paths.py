"""What is done for speed gives the answers of the plain way."""

import copy

import numpy as np
import pytest
import torch
from samples import phantom
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder
from torch import nn
from toys import toy_scan

from handlers.kinds.locator.locating import locate
from models.classifier.channels import as_input
from models.classifier.network import each_view, moments, summarised
from models.classifier.reading import build_network, read_images
from models.classifier.recipe import Head, Recipe
from models.classifier.records import KnownPatients, Learner, RecordModels, RecordRow
from models.errors import HyoidError
from models.fast_convolutions import Dense, Winograd, speed_up_convolutions
from models.locator.locator import Locator
from models.shipped import shipped_bundle
from models.weights import load_for_inference, weights_of

ONE_FRAME, CPU = np.ones(1), torch.device("cpu")


@pytest.mark.parametrize("size", [(1, 1), (7, 7), (14, 9), (8, 20), (90, 85)])
@pytest.mark.parametrize("bias", [True, False])
def test_a_winograd_convolution_is_the_convolution(size, bias):
    torch.manual_seed(0)
    layer, images = nn.Conv2d(5, 6, 3, padding=1, bias=bias), torch.randn(3, 5, *size)
    with torch.no_grad():
        torch.testing.assert_close(Winograd(layer)(images), layer(images), atol=1e-4, rtol=0)


def test_other_convolutions_are_left_as_they_are():
    others = [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding_mode": "reflect"}]
    network = nn.Sequential(*(nn.Conv2d(128, 128, 3, padding=1, **o) for o in ({}, *others)))
    speed_up_convolutions(network.append(nn.Conv2d(128, 128, 3)))
    assert [type(each) for each in network] == [Winograd, *[nn.Conv2d] * 5]


@pytest.mark.parametrize("size", [(3, 2), (5, 4)])
def test_a_dense_layer_is_the_convolution(size):
    torch.manual_seed(0)
    layer = nn.Conv2d(5, 6, (3, 2))
    images = torch.randn(4, 5, *size).contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(Dense(layer)(images), layer(images))


def lively(network, images):
    """Fresh weights give every image the same answer, and any two ways would agree on that."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.constant_(layer.weight, 0.5)
            layer.momentum = 1.0
    with torch.no_grad():
        for member in network.train().members:
            member(images)
        for member in network.eval().members:
            logits = member(images)
            member.classifier.weight /= logits.std(0).mean()
            member.classifier.bias -= member(images).mean(0)
    return network


@pytest.mark.parametrize("backbones", [("vgg19",), ("resnet50", "mobilenetv1_100")], ids=str)
def test_a_loaded_model_answers_as_plain_float32_does_slice_by_slice(backbones):
    torch.manual_seed(0)
    recipe = Recipe(head=Head.PER_IMAGE, backbones=backbones)
    hu = toy_scan(np.random.default_rng(0), True, 10, 64)
    images = each_view(as_input(hu[None], recipe.channels, CPU))
    plain = lively(build_network(recipe, 3, 64), images)
    with torch.no_grad():
        by_slice = torch.cat([m(i[None].contiguous()) for m in plain.members for i in images])
    assert by_slice.softmax(1).std(0).min() > 0.1
    before = read_images(plain, recipe, hu)
    maps = before.grad_cam(1, ONE_FRAME)

    load_for_inference(plain, weights_of(plain))  # onto a GPU, where there is one
    after = read_images(plain, recipe, hu)
    is_on_cpu = not torch.cuda.is_available()
    assert any(isinstance(each, Winograd) for each in plain.modules()) == is_on_cpu
    dense = sum(isinstance(each, Dense) for each in plain.modules())
    assert dense == (2 if is_on_cpu and "vgg19" in backbones else 0)
    most = 1e-3 if is_on_cpu else 0.01
    np.testing.assert_allclose(np.exp(after.logits[0]), by_slice.softmax(1).mean(0), atol=most)
    np.testing.assert_allclose(after.features, before.features, rtol=0.01, atol=0.01)
    np.testing.assert_allclose(after.grad_cam(1, ONE_FRAME), maps, atol=0.05)


def test_a_summary_is_each_channels_mean_and_spread_over_its_stack():
    maps = torch.randn(6, 4, 5, 7) + 100 * torch.rand(6, 4, 1, 1)
    by_channel = maps.view(2, 3, 4, -1).transpose(1, 2).flatten(2)
    expected = torch.cat([by_channel.mean(2), by_channel.std(2, correction=0)], 1)
    torch.testing.assert_close(summarised(moments(maps), 2), expected)


def with_room_for(most, layer, axis=0):
    tried = []

    def allocate(_, inputs):
        tried.append(inputs[0].shape[axis])
        if tried[-1] > most:
            raise torch.OutOfMemoryError

    layer.register_forward_pre_hook(allocate)
    return tried


@pytest.mark.parametrize("head", [Head.ATTENTION, Head.PER_IMAGE, Head.SIDES])
def test_running_out_of_memory_shrinks_the_batch_and_loses_nothing(head):
    torch.manual_seed(0)
    recipe = Recipe(head=head, backbones=("resnet18",))
    network, hu = build_network(recipe, 2, 64).eval(), toy_scan(np.random.default_rng(0), 1, 7, 64)
    tight = copy.deepcopy(network)
    layer = next(module for name, module in tight.named_modules() if name.endswith("layer3"))
    tried = with_room_for(2, layer)
    roomy, shrunk = (read_images(each, recipe, hu) for each in (network, tight))
    assert tried[0] > 2 >= tried[-1]
    np.testing.assert_allclose(shrunk.logits, roomy.logits, atol=1e-5)
    np.testing.assert_allclose(shrunk.features, roomy.features, atol=1e-5)
    np.testing.assert_allclose(*(r.grad_cam(0, ONE_FRAME) for r in (shrunk, roomy)), atol=1e-3)

    with_room_for(0, layer)
    with pytest.raises(HyoidError, match="too little free memory"):
        read_images(tight, recipe, hu)


def test_the_locator_takes_thinner_slabs_when_it_runs_out_of_memory():
    locator, volume = Locator.load(shipped_bundle("locator")), phantom().volume()
    roomy = locate(volume, locator)
    tried = with_room_for(64, locator._network, axis=2)
    shrunk = locate(volume, locator)
    assert tried[0] > 64 and shrunk.whole.keys() == {"larynx", "mandible"}
    for name, structure in shrunk.whole.items():
        np.testing.assert_allclose(structure.centre, roomy.whole[name].centre, atol=0.5)


def random_rows(rng, count, words):
    return [
        RecordRow(
            notes=" ".join(f"Wört{k}" for k in rng.integers(0, words, rng.integers(0, 8))),
            age=rng.choice([None, 30, 55, 70.5, 20 + count]),
            sex=rng.choice([None, "male", "female"]),
            site=rng.choice(["larynx", f"site {count}"]),
        )
        for _ in range(count)
    ]


@pytest.mark.parametrize(
    ("classes", "words"), [([0, 2], 60), ([0, 1, 3], 200), ([0, 1], 12), ([0, 1], 2)]
)
def test_the_record_models_answer_as_scikit_learns_pipeline_does(classes, words):
    rng = np.random.default_rng(0)
    rows, new = random_rows(rng, 60, words), random_rows(rng, 90, words + 5)
    rows += rows[:20]  # equally near, and of other classes
    truth = rng.choice(classes, len(rows))
    ours = RecordModels(KnownPatients(rows=rows, classes=truth, class_count=4, neighbours=5))

    def table(rows):
        cells = [[r.notes, r.age or np.nan, r.sex or "", r.site] for r in rows]
        return np.array(cells, object)

    features = make_column_transformer(
        (TfidfVectorizer(sublinear_tf=True, strip_accents="unicode"), 0),
        (make_pipeline(SimpleImputer(), MinMaxScaler(clip=True)), [1]),
        (OneHotEncoder(handle_unknown="ignore"), [2, 3]),
    ).set_params(transformer_weights={"pipeline": 0.3, "onehotencoder": 0.3})
    known = features.fit_transform(table(rows))
    for learner, model, evidence in (
        (Learner.KNN, KNeighborsClassifier(5), 5),
        (Learner.LOGISTIC, LogisticRegression(max_iter=1000, tol=1e-6), len(rows)),
    ):
        votes = np.full((len(new), 4), 0.5)
        shares = model.fit(known, truth).predict_proba(features.transform(table(new)))
        votes[:, classes] += evidence * shares
        expected = votes / votes.sum(1, keepdims=True)
        np.testing.assert_allclose(ours.predict(new, learner), expected, atol=1e-4)
