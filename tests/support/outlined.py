"""A phantom with measured outlines, as a segmenter would give them. No network is run."""

from dataclasses import replace
from datetime import datetime
from functools import cache

import numpy as np
from samples import as_files

from handlers.clinical.sites import Site
from handlers.contract.case import NOT_READ, Indication
from handlers.contract.criteria import known_cancer
from handlers.contract.finding import Finding, Question
from handlers.contract.outlines import Drawn
from handlers.geometry.images import Scan
from handlers.geometry.masks import Mask
from handlers.kinds.common.imported import makers_performance
from handlers.kinds.segmenter import TASK
from handlers.kinds.segmenter.handler import CHECK_THEM
from handlers.kinds.segmenter.outlining import measured_outlines
from models.grid import Grid
from models.locator.anatomy import Anatomy, Structure
from models.segmenter.settings import Role
from node.analysis.result import Answer, Exam, StudyResult
from node.demo import scanner
from node.demo.phantom import BONE, LESION, Neck
from node.imaging.series_choice import rank_series
from node.registry.model_info import ModelInfo, ModelState

QUESTION = Question(TASK.question.code, "Tumour and nodes")
NODES = [((41, 14, 22), (7, 10, 12)), ((44, 30, -12), (5, 7, 8)), ((-42, 16, 26), (4, 6, 7))]
"""The centre and the radii of each. Two are on the left, and the smallest is on the right."""
ROLES = {
    "GTVp": Role.PRIMARY,
    "GTVn": Role.NODE,
    "Mandible": Role.ANATOMY,
    "Carotid_L": Role.ANATOMY,
    "Carotid_R": Role.ANATOMY,
    "SpinalCord": Role.ANATOMY,
}
"""In the order of their numbers in the label map, from 1."""


@cache
def labelled_phantom(label="T3", side="left"):
    """A phantom with nodes painted into it, and its label map."""
    phantom = Neck(500).with_lesion(label, side)
    hu, at = phantom.ct.values.copy(), phantom.ct.positions()
    x, y, z = np.moveaxis(at, -1, 0)
    nodes = np.any([np.linalg.norm((at - c) / radii, axis=-1) < 1 for c, radii in NODES], axis=0)
    nodes &= hu > -200
    hu[nodes] = LESION + np.random.default_rng(0).normal(0, 8, nodes.sum())
    ball = np.linalg.norm(at - phantom.lesion.centre, axis=-1) < phantom.lesion.diameter_mm / 2
    jaw = (z > 30) & (z < 112) & (y < 16) & (y > -72) & (hu > BONE / 2) & (np.abs(x) < 56)
    jaw &= ((z < 62) & (z > 42 + y / 6)) | ((np.abs(x) > 35) & (y > -24))
    path = np.interp(z, (-90, 20, 110), (22, 25, 27)), np.interp(z, (20, 110), (22, 28))
    carotids = (np.hypot(np.abs(x) - path[0], y - path[1]) < 3.5) & (z > -60) & (z < 100)
    cord = (np.hypot(x, y - 50 - 0.002 * np.minimum(z - 15, 0) ** 2) < 4.5) & (z < 100)
    masks = [
        ball & (hu > -200) & (hu < 300),
        nodes,
        jaw,
        carotids & (x > 0),
        carotids & (x < 0),
        cord,
    ]
    labels = np.select(masks, range(1, len(masks) + 1)).astype(np.uint8)
    return replace(phantom, ct=phantom.ct.with_values(hu)), labels


@cache
def outlined_images(label="T3", side="left", feet_first=False):
    """The DICOM slices of that phantom. They are shared, so copy one before you change it."""
    return scanner.scan(labelled_phantom(label, side)[0].ct, feet_first)


@cache
def outlined_exam(label="T3", side="left", feet_first=False):
    """Those slices as the node reads them, with the larynx and the mandible located."""
    phantom, labels = labelled_phantom(label, side)
    (series,), _ = rank_series(as_files(outlined_images(label, side, feet_first)))
    larynx = np.linalg.norm(phantom.ct.positions() / (20, 18, 24), axis=-1) < 1
    whole = {
        name: Structure(Grid(mask.astype(np.float32), phantom.ct.origin, phantom.ct.spacing))
        for name, mask in (("larynx", larynx), ("mandible", labels == 3))
    }
    scan = Scan(series.volume, Anatomy(whole, {}), has_contrast=True)
    return Exam(scan, series.describe(), series.stack.header)


def outlined_finding(label="T3", side="left", feet_first=False, chart=NOT_READ, names=tuple(ROLES)):
    """A primary of the oropharynx, three nodes and some anatomy. Only `names` are drawn."""
    scan = outlined_exam(label, side, feet_first).scan
    labels = labelled_phantom(label, side)[1]
    labels = labels[..., ::-1] if scan.volume.column_step[0] < 0 else labels
    numbers = {name: number for number, name in enumerate(ROLES, 1) if name in names}
    drawn = [
        Drawn(name, ROLES[name], Mask.of(scan.volume, labels == n)) for name, n in numbers.items()
    ]
    absent = {name: role for name, role in ROLES.items() if name not in names}
    outlines = measured_outlines(drawn, absent, scan, Site.OROPHARYNX, chart)
    return Finding(
        question=QUESTION,
        site=Site.OROPHARYNX,
        value=replace(outlines, label_map=labels * np.isin(labels, list(numbers.values()))),
        inputs=f"Outlined in the whole scan ({len(labels)} slices).",
        assumptions=(known_cancer(Site.OROPHARYNX),),
        performance=makers_performance(""),
        remarks=(CHECK_THEM,),
    )


def outlined_result(
    label="T3",
    side="left",
    feet_first=False,
    chart=NOT_READ,
    names=tuple(ROLES),
    state=ModelState.SHADOW,
):
    """A study whose only answer is that finding."""
    exam, now = outlined_exam(label, side, feet_first), datetime.now().astimezone()
    model = ModelInfo("tumour-and-nodes", TASK.name, "5e" * 32, state)
    finding = outlined_finding(label, side, feet_first, chart, names)
    return StudyResult(
        study_uid=exam.header.StudyInstanceUID,
        assessed_at=now,
        locator=ModelInfo("locator", "locator", "10" * 32, ModelState.APPROVED),
        chart=chart,
        answers=(Answer(TASK.name, QUESTION, model, finding, target=model.name),),
        exam=exam,
        indications=(Indication(Site.OROPHARYNX, "the command line"),),
        scanned_at=now,
    )
