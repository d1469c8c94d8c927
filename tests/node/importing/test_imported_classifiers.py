"""An ONNX classifier, from its manifest to a PACS."""

import json
from dataclasses import replace
from datetime import date

import numpy as np
import onnx
import onnxruntime
import pytest
from driving import analyze, hyoid
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from samples import phantom, report_text, save_dicom
from scipy import special
from stepped_node import SteppedNode

from handlers.clinical.sites import Site
from handlers.contract.case import Case, Indication
from handlers.errors import NotAssessedError, OutOfScopeError
from handlers.geometry.images import Endoscopy, Photo
from models.bundle import CARD, Bundle
from models.errors import HyoidError
from node.analysis.loading import load_model
from node.demo.nose import make_frame
from node.demo.scanner import photograph, scan

STAGING = """
question = "staging"
classes = ["T1", "T2", "T3"]
output = "logits"
sites = ["larynx"]

[input]
form = "block"
pixels = 32
field_mm = 144
slices = 8
orientation = "RAS"
window_hu = [-160, 240]
"""
CARTILAGE = """
question = "Cartilage"
classes = ["no", "yes"]
output = "probabilities"

[input]
form = "slices"
pixels = 32
field_mm = 96
slices = 8
orientation = "PL"
pooling = "highest"
window_hu = [[-160, 240], [-1000, 1000], [0, 200]]
mean = [0.4, 0.5, 0.6]
std = 0.25
channels_last = true
"""
RESECTABILITY = """
question = "resectability"
classes = ["borderline", "upfront"]
output = "logits"

[input]
form = "collage"
pixels = 64
field_mm = 176
standardise = true
"""
ENDOSCOPY = """
question = "endoscopy"
classes = ["RHI", "AR", "NPC"]
output = "logits"
performance = "Accuracy 91% in 400 patients of <one> hospital"

[input]
form = "photos"
pixels = 64
mean = 0
std = 1
"""


def save_onnx(path, nodes, shape, outputs, **weights):
    graph = helper.make_graph(
        nodes,
        "classifier",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", *shape])],
        [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, ["batch", outputs])],
        [numpy_helper.from_array(np.float32(value), name) for name, value in weights.items()],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path
    )
    return path


def linear(folder, shape, outputs=3, last=(), weights=None):
    """Each pixel has a weight of its own, so any change of layout changes the answer."""
    if weights is None:
        weights = np.random.default_rng(1).normal(0, np.prod(shape) ** -0.5, (*shape, outputs))
    nodes = [
        helper.make_node("Flatten", ["x"], ["f"]),
        helper.make_node("MatMul", ["f", "w"], ["0"]),
    ]
    nodes += [helper.make_node(each, [str(n)], [str(n + 1)]) for n, each in enumerate(last)]
    return save_onnx(folder / "net.onnx", nodes, shape, outputs, w=weights.reshape(-1, outputs))


def colour_net(folder):
    """Looks for the yellowest, the bluest and the whitest patch."""
    nodes = [
        helper.make_node("AveragePool", ["x"], ["a"], kernel_shape=[8, 8], strides=[2, 2]),
        helper.make_node("Conv", ["a", "w", "b"], ["c"]),
        helper.make_node("GlobalMaxPool", ["c"], ["m"]),
        helper.make_node("Flatten", ["m"], ["y"]),
    ]
    w = 10 * np.array([[0, 1, -1], [0, -1, 1], [0, 0.5, 0.5]])[..., None, None]
    return save_onnx(folder / "net.onnx", nodes, (3, 64, 64), 3, w=w, b=[0, 0, -5.5])


def imported(source, manifest):
    (path := source.with_name("manifest.toml")).write_text(manifest)
    hyoid(
        "models", "import", source, "--manifest", path, "--out", out := source.with_name("theirs")
    )
    return out


def handler_of(source, manifest):
    return load_model(Bundle.read(imported(source, manifest)), None)


def case_of(neck, site=Site.LARYNX):
    return Case(neck, (Indication(site, "the test"),))


def views_of(handler, case):
    return handler.task.prepare(case, handler.trained.settings.plan).pixels.astype(float)


def by_onnxruntime(source, batch):
    return onnxruntime.InferenceSession(source).run(None, {"x": np.float32(batch)})[0]


@pytest.mark.parametrize(
    ("orientation", "shape", "laid_out"),
    [
        ("RAS", (1, 32, 32, 8), lambda hu: hu[::-1, ::-1, ::-1].T[None]),
        ("SPL", (1, 8, 32, 32), lambda hu: hu[::-1][None]),
        ("ALI", (1, 32, 32, 8), lambda hu: hu[:, ::-1].transpose(1, 2, 0)[None]),
        ("IPL", (8, 32, 32), lambda hu: hu),
    ],
)
def test_a_block_gives_onnxruntimes_probabilities(neck, tmp_path, orientation, shape, laid_out):
    source, case = linear(tmp_path, shape), case_of(neck)
    handler = handler_of(source, STAGING.replace("RAS", orientation))
    block = laid_out(((views_of(handler, case) + 160) / 400).clip(0, 1))
    expected = special.softmax(by_onnxruntime(source, block[None])[0])
    finding = handler.assess(case)
    assert list(finding.value.probabilities.values()) == pytest.approx(expected, abs=1e-5)
    assert np.ptp(expected) > 0.02 and finding.value.attention is None
    assert "not calibrated" in finding.performance and "no heatmap" in finding.performance
    assert "does not detect or exclude cancer" in finding.assumptions[0]
    assert "cannot find or rule out T4" in finding.remarks[0]


@pytest.mark.parametrize(("pooling", "pool"), [("highest", np.max), ("mean", np.mean)])
def test_slices_give_onnxruntimes_probabilities(neck, tmp_path, pooling, pool):
    source, case = linear(tmp_path, (32, 32, 3), 1, ["Sigmoid"]), case_of(neck)
    handler = handler_of(source, CARTILAGE.replace("highest", pooling))
    hu = views_of(handler, case)
    windowed = np.stack([(hu + 160) / 400, (hu + 1000) / 2000, hu / 200], -1).clip(0, 1)
    expected = pool(by_onnxruntime(source, (windowed - (0.4, 0.5, 0.6)) / 0.25))
    assert handler.assess(case).value.probabilities["invasion"] == pytest.approx(expected, abs=1e-5)


def test_a_collage_gives_onnxruntimes_probabilities_under_the_right_classes(neck, tmp_path):
    source, case = linear(tmp_path, (1, 64, 64), 2), case_of(neck, Site.ORAL_CAVITY)
    handler = handler_of(source, RESECTABILITY)
    hu = views_of(handler, case)
    picture = np.vstack([np.hstack(hu[:2]), np.hstack(hu[2:])])
    logits = by_onnxruntime(source, ((picture - picture.mean()) / picture.std())[None, None])
    expected = dict(
        zip(("borderline", "resectable upfront"), special.softmax(logits[0]), strict=True)
    )
    assert handler.assess(case).value.probabilities == pytest.approx(expected, abs=1e-5)


def test_a_carcinoma_in_one_photograph_is_not_averaged_away(tmp_path):
    source = colour_net(tmp_path)
    handler = handler_of(source, ENDOSCOPY.replace("std = 1", "std = 1\nbgr = true"))
    looks = "nasopharyngeal carcinoma", "rhinosinusitis", "rhinosinusitis"
    frames = [make_frame(seed, each) for seed, each in enumerate(looks)]
    case = Case(Endoscopy(tuple(Photo(frame.copy) for frame in frames)))
    batch = views_of(handler, case)[..., ::-1].transpose(0, 3, 1, 2) / 255
    expected = special.softmax(by_onnxruntime(source, batch), axis=1)[:, 2].max()
    value = handler.assess(case).value
    assert value.label == looks[0]
    assert value.probabilities[looks[0]] == pytest.approx(expected, abs=1e-5)


def test_outputs_of_one_class_are_added_up(neck, tmp_path):
    source = linear(tmp_path, (1, 32, 32, 8), weights=np.zeros((8192, 3)), last=["Softmax"])
    manifest = STAGING.replace('"T1", "T2", "T3"', '"T4a", "cT3", "T4b"')
    value = (
        handler_of(source, manifest.replace("logits", "probabilities")).assess(case_of(neck)).value
    )
    assert value.probabilities == pytest.approx({"T3": 1 / 3, "T4": 2 / 3})


@pytest.mark.parametrize(("side", "feet_first"), [("left", True), ("right", False)])
def test_left_stays_left_from_dicom(tmp_path, side, feet_first):
    """The network weighs the bright pixels at the start of its first axis against the end's."""
    weights = np.zeros((1, 32, 32, 8, 2))
    weights[0, :16, :, :, 0] = weights[0, 16:, :, :, 1] = 1
    source = linear(tmp_path, weights.shape[:-1], 2, weights=weights)
    manifest = STAGING.replace('["T1", "T2", "T3"]', '["left", "right"]\ntarget = "side"')
    bundle = imported(source, manifest.replace("-160, 240", "2500, 2800"))
    ct = phantom().ct
    x, y, _ = np.moveaxis(ct.positions(), -1, 0)
    has_metal = np.hypot(x - (50 if side == "left" else -50), y) < 9
    marked = ct.with_values(np.where(has_metal, 3000, ct.values).astype(ct.values.dtype))
    study = save_dicom(scan(marked, feet_first=feet_first), tmp_path / "study")
    (result,) = analyze(study, tmp_path / "out", "--model", bundle, "--site", "larynx")
    (finding,) = result["findings"]
    assert finding["probabilities"][side] > 0.99


def test_it_has_its_questions_criteria_and_its_own(neck, tmp_path):
    manifest = "contrast = true" + STAGING.replace("slices = 8", "slices = 8\nslice_mm = 10")
    handler, case = handler_of(linear(tmp_path, (1, 32, 32, 8)), manifest), case_of(neck)
    planes = handler.task.prepare(case, handler.trained.settings.plan).places
    assert np.diff([plane.centre[2] for plane in planes]) == pytest.approx(-10)
    with pytest.raises(OutOfScopeError, match="no head-and-neck cancer is stated"):
        handler.assess(Case(neck))
    with pytest.raises(OutOfScopeError, match="only larynx"):
        handler.assess(case_of(neck, Site.OROPHARYNX))
    with pytest.raises(NotAssessedError, match="without contrast"):
        handler.assess(case_of(replace(neck, has_contrast=False)))
    too_long = handler.trained.settings.plan.model_copy(update={"count": 40})
    with pytest.raises(NotAssessedError, match="does not hold the 390 mm"):
        handler.task.prepare(case, too_long)


@pytest.mark.parametrize(
    ("old", "new", "last", "message"),
    [
        ('"staging"', '"stageing"', [], 'did you mean "staging"'),
        ('"staging"', '"segmentation"', [], "not one of Hyoid's questions"),
        ('sites = ["larynx"]', "", [], "sites: list the known cancers"),
        ('sites = ["larynx"]', 'sites = ["larynx"]\ntarget = "T-cat"', [], 'of "T category"'),
        ('"T1", "T2", "T3"', '"1", "2", "3"', [], "target: is missing"),
        ('"T3"', '"big"', [], "'big' is not a class of T category"),
        ('"T3"', '"T2"', [], "name each once"),
        ('"T3"', '"T3", "T4"', [], "first output is 1 x 3, and the manifest has 4 classes"),
        ('orientation = "RAS"', "", [], "also needs orientation"),
        ('"RAS"', '"SAR"', [], "takes any x 1 x 32 x 32 x 8, which does not fit"),
        ("window_hu = [-160, 240]", "", [], "say how the images were scaled"),
        ("[-160, 240]", "[240, -160]", [], "the lowest and then the highest"),
        ("window_hu = [-160, 240]", "mean = [0, 1]\nstd = 1", [], "one for each channel"),
        ("window_hu", "window", [], "did you mean window_hu"),
        ("slices = 8", "slices = 8\nbgr = true", [], "has no bgr"),
        ("logits", "probabilities", [], "not probabilities that add up to 1"),
        ("logits", "probabilities", ["Sigmoid"], "not probabilities that add up to 1"),
        ("", "", ["Softmax"], "the model gives probabilities"),
        ("", "", ["Softmax", "Abs"], "the model gives probabilities"),
        ("", "", ["Abs", "Neg", "Sqrt"], "not finite"),
    ],
)
def test_a_manifest_that_does_not_fit_is_refused_with_the_cause(tmp_path, old, new, last, message):
    with pytest.raises(HyoidError, match=message):
        imported(linear(tmp_path, (1, 32, 32, 8), last=last), STAGING.replace(old, new))
    assert not (tmp_path / "theirs").exists()


@pytest.mark.slow
def test_it_is_evaluated_approved_monitored_and_withdrawn(nose_cohort, tmp_path):
    bundle = imported(colour_net(tmp_path), ENDOSCOPY)
    card = Bundle.read(bundle).contents[CARD].decode()
    assert r"400 patients of \<one\> hospital" in card and "gives no heatmap" in card
    frame = make_frame(900, "allergic rhinitis")
    Image.fromarray(frame).save(tmp_path / "one.png")
    (result,) = analyze(tmp_path / "one.png", tmp_path / "out", "--model", bundle)
    assert result["findings"][0]["label"] == "allergic rhinitis"

    with SteppedNode(tmp_path / "node", names=["clinical"]) as node:
        assert "state is shadow" in node.run("models", "install", bundle).stdout
        with pytest.raises(HyoidError, match="has not been evaluated"):
            node.run("models", "approve", "theirs", "--by", "the test")
        test = "evaluate", bundle, "--cohort", nose_cohort, "--out", tmp_path / "report"
        with pytest.raises(HyoidError, match="does not know which patients"):
            node.run(*test, "--unseen-only")
        figures = json.loads(node.run(*test, "--json").stdout)
        assert figures["accuracy"]["value"] > 0.9 and figures["robustness"]
        assert "does not know which patients" in (tmp_path / "report/evaluation.html").read_text()
        approval = node.run("models", "approve", "theirs", "--by", "the test").stdout
        assert "is approved" in approval and "override" not in approval.lower()

        images = photograph([frame])
        images[0].StudyDate = f"{date.today():%Y%m%d}"
        node.start_archives()
        assert node.process(images)["state"] == "delivered"
        told = report_text(node.reports("clinical")[0])
        assert "Hyoid has not checked: Accuracy 91%" in told and "Tested at this hospital" in told
        (watched,) = json.loads(node.run("models", "monitor", "--json").stdout)["models"]
        assert (watched["state"], watched["studies"]) == ("approved", 1)
        node.run("withdraw", "--model", watched["version"])
        node.deliver()
        assert node.status()["state"] == "withdrawn"
