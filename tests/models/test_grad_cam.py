import numpy as np
import pytest
import torch
from monai.visualize import GradCAM
from samples import phantom

from handlers.locating import locate
from handlers.staging.preparation import cut_slices
from models.bundle import WEIGHTS
from models.errors import HyoidError
from models.slices.inference import read_slices, windowed
from models.slices.network import SliceNetwork
from models.weights import load_for_inference
from node.demo.model import PLAN


def assert_equals_monai(network, hu):
    reading = read_slices(network, hu)
    best = int(reading.probabilities.argmax())
    ours = reading.grad_cam(best)
    reference = GradCAM(network.requires_grad_(), "evidence", postprocessing=lambda maps: maps)
    images = windowed(torch.from_numpy(hu).float()[None]).to(reading.evidence.device)
    theirs = reference(images, class_idx=best)[0, 0].detach().cpu().numpy()
    assert ours.max() == 1
    np.testing.assert_allclose(ours, theirs / theirs.max(), atol=1e-3)


@pytest.fixture(scope="module")
def hu(locator):
    volume = phantom().volume()
    return cut_slices(volume, locate(volume, locator), PLAN).hu


@pytest.fixture
def trained(demo_bundle):
    network = SliceNetwork("small", 3)
    load_for_inference(network, demo_bundle.contents[WEIGHTS])
    return network


def test_the_trained_map_equals_monais(trained, hu):
    assert_equals_monai(trained, hu)


@pytest.mark.parametrize("backbone", ["resnet18", "vgg11"])
def test_a_timm_backbones_map_equals_monais(backbone, hu):
    torch.manual_seed(0)
    assert_equals_monai(SliceNetwork(backbone, 4).eval(), hu[:4])


def test_one_batch_goes_through_the_backbone_and_no_gradient_does(trained, hu):
    calls = []
    trained.requires_grad_().backbone.register_forward_hook(
        lambda _, inputs, outputs: calls.append((len(inputs[0]), outputs[1].requires_grad))
    )
    read_slices(trained, hu).grad_cam(0)
    assert calls == [(len(hu), False)]


@pytest.mark.parametrize("backbone", ["no-such-network", "resnet18.no_such_weights"])
def test_weights_that_cannot_be_had_are_an_error(backbone):
    with pytest.raises(HyoidError, match=backbone):
        SliceNetwork(backbone, 2, pretrained=True)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_is_used_and_agrees_with_the_cpu(trained, hu):
    on_gpu = read_slices(trained, hu)
    assert on_gpu.evidence.is_cuda
    probabilities, maps = on_gpu.probabilities, on_gpu.grad_cam(1)
    on_cpu = read_slices(trained.cpu(), hu)
    np.testing.assert_allclose(probabilities, on_cpu.probabilities, atol=0.01)
    np.testing.assert_allclose(maps, on_cpu.grad_cam(1), atol=0.05)
