"""A segmenter that outlines fixed HU values, and phantoms with shapes painted in those values."""

from datetime import date
from unittest import mock

import numpy as np
from samples import phantom, save_nifti

from models.bundle import CARD, Bundle, Manifest
from models.segmenter.segmenter import Segmenter
from models.segmenter.settings import SEGMENTATION, Label, SegmenterSettings

ROLES = {"GTVp": "primary", "GTV n": "node", "gland_left": "anatomy"}
HU = {"GTVp": 121, "GTV n": 123, "gland_left": 125}
"""Every other value in a painted phantom is even."""


class Thresholds:
    def __init__(self, is_mirrored):
        self.is_mirrored = is_mirrored

    def patches(self, shape, affine):
        return 1

    def segment(self, ct, affine, box, on_progress):
        labels = np.zeros(ct.shape, np.uint8)
        labels[box] = np.select([ct[box] == hu for hu in HU.values()], range(1, len(HU) + 1))
        on_progress(1.0)
        return labels[::-1] if self.is_mirrored else labels


def threshold_bundle(name="painter", is_mirrored=False, **changes):
    labels = [Label(name=n, role=r, numbers=[k]) for k, (n, r) in enumerate(ROLES.items(), 1)]
    settings = SegmenterSettings(
        title="Tumour and nodes",
        sites=["oropharynx"],
        labels=labels,
        orientation="RAS",
        pipeline="nnunet",
        plan={"is_mirrored": is_mirrored},
    )
    manifest = Manifest(
        name=name,
        task=SEGMENTATION,
        trained_on=date(2026, 1, 1),
        settings=settings.model_dump(mode="json") | changes,
        evaluation={},
    )
    return Bundle.assemble(manifest, {CARD: b"# Model card\n"})


def thresholds_in_place_of_networks():
    def load(bundle):
        settings = SegmenterSettings.model_validate(bundle.manifest.settings)
        return Segmenter(settings, Thresholds(**settings.plan))

    return mock.patch.object(Segmenter, "load", load)


def ball(centre, radius):
    ct = phantom().ct
    z, y, x = (
        ct.origin[axis] + ct.spacing[axis] * index - centre[axis]
        for axis, index in zip((2, 1, 0), np.ogrid[tuple(map(slice, ct.values.shape))], strict=True)
    )
    return x**2 + y**2 + z**2 < radius**2


def usual_shapes(seed):
    return {
        "GTVp": ball((25, 0, 60), 10 + seed / 2),
        "GTV n": ball((42, 16, 20), 6 + seed / 4),
        "gland_left": ball((55, 20, 90), 9),
    }


def painted(shapes):
    """The CT in which the segmenter outlines these shapes."""
    ct = phantom().ct
    values = ct.values // 2 * 2
    for name, shape in shapes.items():
        values[shape] = HU[name]
    return ct.with_values(values)


def save_patient(folder, name, shapes, contours=None, **cells):
    """Gives a row of a table. By default the contours are what the segmenter will outline."""
    save_nifti(ct := painted(shapes), folder / f"{name}.nii")
    row = {"patient_id": name, "path": f"{name}.nii"}
    for label, mask in (shapes if contours is None else contours).items():
        row[f"mask_{label}"] = file = f"{name}-{label}.nii"
        save_nifti(ct.with_values(mask.astype(np.uint8)), folder / file)
    return row | cells


def save_table(path, rows):
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, *([str(row.get(each, "")) for each in columns] for row in rows)]
    path.write_text("\n".join(map(",".join, lines)))
    return path
