"""Models of bundle formats 4 and 5 still open. They are synthetic, and never regenerated."""

import json
from dataclasses import replace

import numpy as np
import pytest
from paths import ROOT
from toys import toy_patients

from handlers.clinical.sites import Site
from handlers.contract.case import Case, Indication
from handlers.geometry.images import Scan
from handlers.geometry.volume import Volume
from handlers.kinds.common.seen import Seen
from handlers.kinds.segmenter.segmenting import Segmenting
from models.bundle import Bundle
from models.grid import Grid
from models.locator.anatomy import Anatomy, Structure
from models.segmenter.segmenter import Segmenter
from node.analysis.loading import load_model
from node.cohort.images import fingerprint_of

STORED = ROOT / "tests/stored/0.10.0"
TRAINED = ROOT / "tests/stored/0.11.0/segmenter"


def waves():
    """A CT with no symmetry, and with a larynx and a mandible at fixed places."""

    def cube(*corner):
        return Structure(Grid(np.ones((5, 4, 4)), np.array(corner, float), np.full(3, 4.0)))

    z, y, x = np.indices((24, 30, 28))
    hu = (300 + 900 * np.sin(x / 3 + 1) * np.cos(y / 4 + z / 5)).astype(np.float32)
    origins = np.array([(0, 0, 3.0 * k) for k in range(len(hu))])
    steps = np.array([0, 2.0, 0]), np.array([2.0, 0, 0])
    anatomy = Anatomy({"larynx": cube(20, 24, 24), "mandible": cube(20, 12, 50)}, {})
    return Scan(Volume(origins, *steps, hu.shape[1:], 3, hu.__getitem__), anatomy)


def labels_of(folder):
    return Segmenting(Segmenter.load(Bundle.read(folder)), waves()).run().label_map


def probabilities():
    handler = load_model(Bundle.read(STORED / "classifier"), None)
    return handler.assess(Case(waves(), (Indication(Site.LARYNX, "the test"),))).value.probabilities


@pytest.mark.parametrize("folder", [STORED / "nnunet", STORED / "monai", STORED / "onnx", TRAINED])
def test_a_segmenter_gives_the_labels_that_it_gave(folder):
    then = np.load(folder.with_name("labels.npz"))[folder.name]
    assert len(np.unique(then)) > 2
    assert (labels_of(folder) == then).mean() > 0.999  # rounding differs between processors


def test_a_trained_segmenter_knows_its_patients_by_their_ids_and_scans():
    seen, volume = Seen.read(Bundle.read(TRAINED), None), waves().volume
    assert len(seen.has_id(["p0", "p1", "p2", "p3", "p4"], None)) == 3
    copies = (replace(volume, decode=lambda k, n=n: volume.decode(k).round() + n) for n in range(5))
    assert sum(fingerprint_of(each) in seen.images for each in copies) == 3


def test_a_classifier_gives_the_probabilities_that_it_gave():
    then = json.loads((STORED / "answers.json").read_text())["classifier"]
    assert probabilities() == pytest.approx(then, abs=1e-4)


def default_model_answers():
    model = load_model(Bundle.read(TRAINED.with_name("classifier")), None).trained.classifier
    verdicts = (model.predict(each.pixels, None).verdict for each in toy_patients(4, seed=9))
    return [float(each.probabilities[1]) for each in verdicts]


def test_a_default_ct_model_gives_the_probabilities_that_it_gave():
    then = json.loads(TRAINED.with_name("answers.json").read_text())["classifier"]
    assert max(then) - min(then) > 0.3
    assert default_model_answers() == pytest.approx(then, abs=1e-3)
