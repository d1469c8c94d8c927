"""On a real GPU: the same answers as the CPU, and no answer lost when the GPU fails."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from samples import phantom
from toys import CLASSES, RECIPE, RandomStart, toy_patients, toy_scan

from handlers.clinical.sites import Site
from handlers.contract.case import Case, Indication
from handlers.kinds.locator.locating import locate
from models import device
from models.classifier.anatomy_fitting import KnownCells, fit_anatomy_network
from models.classifier.fitting import fit_network
from models.classifier.reading import build_network, read_images
from models.classifier.recipe import Head, Recipe
from models.scratch import Scratch
from models.shipped import shipped_bundle
from models.weights import load_for_inference, weights_of
from node.analysis.cpu_fallback import FallbackHandler
from node.analysis.loading import load_model

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]


@pytest.fixture
def case(neck):
    return Case(neck, (Indication(Site.OROPHARYNX, "the test"),))


def test_the_locator_finds_what_it_finds_on_the_cpu(neck):
    with device.on_the_cpu():
        twin = locate(phantom().volume(), load_model(shipped_bundle("locator"), None))
    assert neck.anatomy.whole.keys() == twin.whole.keys() == {"larynx", "mandible"}
    for name, structure in twin.whole.items():
        np.testing.assert_allclose(neck.anatomy.whole[name].centre, structure.centre, atol=0.2)


@pytest.mark.parametrize(
    ("head", "backbone"),
    [(Head.ATTENTION, "small"), (Head.SIDES, "small"), (Head.PER_IMAGE, "resnet18")],
)
def test_each_network_is_trained_resumed_and_served(head, backbone, tmp_path):
    recipe = RECIPE.model_copy(update={"head": head, "backbones": (backbone,), "epochs": 3})
    rng = np.random.default_rng(0)
    pairs = [(toy_scan(rng, n % 2, views=4, pixels=64), n % 2) for n in range(24)]
    fit = partial(fit_network, recipe, 2, pairs[:18], pairs[18:], RandomStart())

    def interrupt(epochs):
        if epochs > 1.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "run", interrupt)
    done = []
    (resumed, _), (unbroken, _) = fit(tmp_path / "run", done.append), fit(None, lambda _: None)
    assert done[0] == 1 and next(resumed.parameters()).is_cuda
    assert weights_of(resumed) == weights_of(unbroken)

    pixels = pairs[0][0]
    on_gpu, on_cpu = (build_network(recipe, 2, pixels.shape[1]) for _ in range(2))
    load_for_inference(on_gpu, weights_of(resumed))
    with device.on_the_cpu():
        load_for_inference(on_cpu, weights_of(resumed))
    logits = (torch.from_numpy(read_images(e, recipe, pixels).logits) for e in (on_gpu, on_cpu))
    torch.testing.assert_close(*(each.softmax(1) for each in logits), atol=0.01, rtol=0)


def test_the_default_ct_model_answers_as_on_the_cpu():
    recipe, patients = Recipe(head=Head.ANATOMY, backbones=(), encoder_pixels=24), toy_patients(24)
    on_gpu = fit_anatomy_network(recipe, CLASSES, patients[:20], KnownCells(), Scratch()).network
    on_cpu = build_network(recipe, 2, 24, views=2)
    with device.on_the_cpu():
        load_for_inference(on_cpu, weights_of(on_gpu))
    assert next(on_gpu.parameters()).is_cuda
    for patient in patients[20:]:
        gpu, cpu = (read_images(each, recipe, patient.pixels) for each in (on_gpu, on_cpu))
        np.testing.assert_allclose(gpu.logits, cpu.logits, atol=0.02)
        np.testing.assert_allclose(*(e.grad_cam(1, np.ones(1)) for e in (gpu, cpu)), atol=0.02)


def test_a_gpu_with_no_free_memory_costs_no_answer(demo_bundles, key, case, monkeypatch):
    monkeypatch.setattr(device, "_gpu_faults", [])
    handler = FallbackHandler(partial(load_model, demo_bundles["staging"], key))
    on_gpu = handler.assess(case)
    assert not device.gpu_fault()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-9)
    hoard = []
    try:
        with pytest.raises(torch.OutOfMemoryError):  # what the allocator already holds
            while True:
                hoard.append(torch.empty(2**12, device="cuda"))
        on_cpu = handler.assess(case)
    finally:
        hoard.clear()
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert on_cpu.value.probabilities == pytest.approx(on_gpu.value.probabilities, abs=0.01)
    assert "the GPU cannot be used" in device.gpu_fault() and "memory" in device.gpu_fault()


AFTER_A_CUDA_ERROR = """
import contextlib, torch
from handlers.kinds.locator.locating import locate
from models import device
from models.shipped import shipped_bundle
from node.demo.phantom import Neck
from node.analysis.cpu_fallback import FallbackLocator
from node.analysis.loading import load_model

load = lambda: load_model(shipped_bundle("locator"), None)
before = FallbackLocator(load)
with contextlib.suppress(RuntimeError):  # from here on, CUDA fails whatever it is asked
    torch.ones(2, device="cuda")[torch.tensor([5], device="cuda")].item()
for locator in (before, FallbackLocator(load)):
    print(sorted(locate(Neck(0).with_lesion("T2", "left").volume(), locator).whole))
print(device.gpu_fault())
"""


def test_after_a_cuda_error_models_run_and_load_on_the_cpu():
    run = subprocess.run([sys.executable, "-c", AFTER_A_CUDA_ERROR], capture_output=True, text=True)
    assert run.stdout.count("['larynx', 'mandible']") == 2, run.stderr
    assert "the GPU cannot be used" in run.stdout and "CUDA error" in run.stdout
