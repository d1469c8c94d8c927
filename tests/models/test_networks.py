import numpy as np
import pytest
import timm
import torch
from monai.visualize import GradCAM
from safetensors.torch import save_file
from toys import RandomStart, toy_scan

from handlers.catalogue import TASKS
from handlers.contract.case import Case
from handlers.kinds.classifier.options import ClassifierOptions
from models.classifier.backbones import Pretrained
from models.classifier.channels import as_input
from models.classifier.collage import tiled
from models.classifier.fitting import fit_network
from models.classifier.reading import build_network, read_images
from models.classifier.recipe import Channels, Head, Recipe
from models.errors import HyoidError
from node.demo.nose import make_frame

CPU, ONE_FRAME = torch.device("cpu"), np.ones(1)
NAMED_IN_PAPERS = [
    *(("staging", [name]) for name in ("vgg16", "vgg19", "resnet50")),
    ("cartilage", []),
    ("resectability", []),
    *(
        ("endoscopy", [name])
        for name in (
            "swin",
            "maxvit",
            "cait",
            "resnet",
            "densenet",
            "xception",
            "poolformer",
            "convnext",
        )
    ),
]


def example(task, plan, k):
    if task == "endoscopy":
        return make_frame(k, ("normal", "rhinosinusitis")[k])[None, 32:256, 80:304], k
    views = 4 if task == "resectability" else 1
    return toy_scan(np.random.default_rng(k), k, views, plan.pixels), k


def assert_trains_predicts_and_maps(task, choices):
    target = TASKS[task].target(None, ["T1"])
    preset = choices.resolved(TASKS[task], target, ["a", "b"])
    recipe, data = preset.recipe, [example(task, preset.plan, k) for k in range(2)]
    torch.manual_seed(recipe.seed)
    untrained = build_network(recipe, 2, preset.plan.pixels).state_dict()
    network, _ = fit_network(recipe, 2, data, data[:1], RandomStart(), None, lambda _: None)
    name, first_layer = next(each for each in network.named_parameters() if each[1].ndim == 4)
    assert not torch.equal(first_layer.cpu(), untrained[name])
    pixels = data[1][0]
    reading = read_images(network, recipe, pixels)
    assert reading.logits.shape == (1, 2) and np.isfinite(reading.features).all()
    maps = np.maximum(*(reading.grad_cam(k, ONE_FRAME) for k in range(2)))
    assert maps.shape == pixels.shape[:3]
    assert maps.max() == 1 and maps.min() < 0.999


@pytest.mark.parametrize(("task", "backbones"), NAMED_IN_PAPERS, ids=str)
def test_each_architecture_that_a_paper_names_trains_predicts_and_maps(task, backbones):
    choices = ClassifierOptions(preset="paper", backbone=backbones, epochs=1, learning_rate=1e-5)
    assert_trains_predicts_and_maps(task, choices)


@pytest.mark.parametrize("backbone", ["resnet18", "swin", "cait"])
def test_attention_takes_convolutional_and_transformer_backbones(backbone):
    assert_trains_predicts_and_maps("staging", ClassifierOptions(backbone=[backbone], epochs=1))


def test_a_plain_vision_transformer_gives_a_map():
    choices = ClassifierOptions(preset="paper", backbone=["vit_tiny_patch16_224"], epochs=1)
    assert_trains_predicts_and_maps("endoscopy", choices)


@pytest.mark.parametrize("name", ["swin_tiny_patch4_window7_224", "cait_xxs24_224"])
def test_a_transformers_tokens_are_laid_out_as_timm_lays_them_out(name):
    (member,) = build_network(Recipe(head=Head.PER_IMAGE, backbones=(name,)), 2, 224).eval().members
    backbone, images = member.backbone, torch.rand(1, 3, 224, 224)
    late = member.read(images).late
    normalised = (images - backbone.mean) / backbone.deviation
    (theirs,) = backbone.body.forward_intermediates(normalised, 1, intermediates_only=True)
    torch.testing.assert_close(backbone.as_maps(late), theirs)


@pytest.fixture(scope="module")
def staging(demo_handlers, neck):
    trained = demo_handlers["staging"].trained
    hu = TASKS["staging"].prepare(Case(neck), trained.settings.plan).pixels
    return trained.classifier.network, trained.settings.recipe, hu


def monais_map(network, layer, images, class_index):
    reference = GradCAM(network.requires_grad_(), layer, postprocessing=lambda maps: maps)
    maps = reference(images, class_idx=class_index)[0, 0].detach().numpy()
    return maps / maps.max()


def test_the_attention_map_equals_monais(staging):
    network, recipe, hu = staging
    twin = build_network(recipe, 3, hu.shape[1]).eval()
    twin.load_state_dict(network.state_dict())
    theirs = monais_map(twin, "evidence", as_input(hu[None], recipe.channels, CPU), 1)
    ours = read_images(network, recipe, hu).grad_cam(1, ONE_FRAME)
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_a_whole_cnns_map_equals_monais():
    torch.manual_seed(0)
    recipe = Recipe(head=Head.PER_IMAGE, backbones=("resnet18",), channels=Channels.COLOUR)
    network, rgb = (
        build_network(recipe, 3, 224).eval(),
        make_frame(0, "normal")[None, :224, :224],
    )
    (member,) = network.members
    for parameter in member.classifier.parameters():  # ours explains the lead over the mean logit
        parameter.data -= parameter.data.mean(0)
    reading = read_images(network, recipe, rgb)
    best = int(reading.logits.argmax())
    ours, images = reading.grad_cam(best, ONE_FRAME), as_input(rgb[None], recipe.channels, CPU)
    theirs = monais_map(member, "backbone.body.layer4", images[:, :, 0], best)
    np.testing.assert_allclose(ours[0], theirs, atol=1e-3)


@pytest.mark.parametrize("head", [Head.ATTENTION, Head.PER_IMAGE])
def test_one_batch_goes_through_the_backbone_and_no_gradient_does(head):
    recipe, calls = Recipe(head=head, backbones=("resnet18",)), []
    network = build_network(recipe, 2, 64).eval()
    layer = next(module for name, module in network.named_modules() if name.endswith("layer3"))
    layer.register_forward_hook(lambda _, __, out: calls.append((len(out), out.requires_grad)))
    read_images(network, recipe, np.zeros((5, 64, 64), np.int16)).grad_cam(0, ONE_FRAME)
    assert calls == [(5, False)]


def test_a_collages_map_falls_on_the_view_that_it_came_from():
    recipe = Recipe(head=Head.COLLAGE, backbones=(), channels=Channels.SOFT_TISSUE)
    hu = np.full((4, 64, 64), -1000, np.int16)
    hu[2, 8:24, 40:56] = 200
    assert tiled(as_input(hu[None], recipe.channels, CPU))[0, 0, 64 + 16, 48] > 0.8
    network = build_network(recipe, 2, 64).eval()
    for block in network.blocks:
        block[0].bias.data.zero_()
    reading = read_images(network, recipe, hu)
    maps = reading.grad_cam(0, ONE_FRAME) + reading.grad_cam(1, ONE_FRAME)
    view, row, column = np.unravel_index(maps.argmax(), maps.shape)
    assert (view, row < 32, column > 32) == (2, True, True)


@pytest.mark.parametrize("pixels", [48, 52])
def test_a_mirrored_scan_gets_the_other_side_and_a_mirrored_map(pixels):
    recipe, hu = Recipe(head=Head.SIDES), toy_scan(np.random.default_rng(0), True, 4, pixels)
    network = build_network(recipe, 2, pixels).eval()
    direct, mirrored = (read_images(network, recipe, each.copy()) for each in (hu, hu[..., ::-1]))
    np.testing.assert_allclose(direct.logits, mirrored.logits[:, ::-1], atol=1e-5)
    left = direct.grad_cam(0, ONE_FRAME)
    np.testing.assert_allclose(left, mirrored.grad_cam(1, ONE_FRAME)[..., ::-1], atol=1e-4)
    assert not left[..., : pixels // 3].any()  # the patient's left is on the image's right


@pytest.mark.parametrize("backbone", ["no-such-network", "resnet18.no_such_weights"])
def test_weights_that_cannot_be_had_are_an_error(backbone):
    with pytest.raises(HyoidError, match=backbone):
        Pretrained().require(backbone, 224)


def test_weights_come_from_a_folder_and_must_be_the_right_ones(tmp_path):
    start, saved = Pretrained(tmp_path), timm.create_model("resnet18").state_dict()
    with pytest.raises(HyoidError, match="does not exist"):
        start.require("resnet18", 224)
    for name in ("resnet18", "mobilenetv2_100"):
        save_file(saved, tmp_path / f"{name}.safetensors")
    with pytest.raises(HyoidError, match="cannot be loaded"):
        start.require("mobilenetv2_100", 224)
    start.require("resnet18", 224)
    network = build_network(Recipe(backbones=("resnet18",)), 2, 224, start)
    assert torch.equal(network.backbone.body.conv1.weight, saved["conv1.weight"])


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_is_used_and_agrees_with_the_cpu(staging):
    network, recipe, hu = staging
    assert next(network.parameters()).is_cuda
    twin = build_network(recipe, 3, hu.shape[1]).eval()
    twin.load_state_dict(network.state_dict())
    on_gpu, on_cpu = (read_images(each, recipe, hu) for each in (network, twin))
    np.testing.assert_allclose(on_gpu.logits, on_cpu.logits, atol=0.05)
    np.testing.assert_allclose(*(r.grad_cam(1, ONE_FRAME) for r in (on_gpu, on_cpu)), atol=0.05)
