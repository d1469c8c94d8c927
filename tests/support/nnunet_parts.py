"""Tiny untrained nnU-Net models, and a way to run an imported one as the node does.

`python nnunet_parts.py MIB FOLDER...` imports and runs each with little memory to spare.
"""

import json
import resource
import sys
from pathlib import Path

import nibabel
import numpy as np
import psutil
import scipy
from nibabel import orientations

from handlers.geometry.images import Scan
from handlers.kinds.segmenter.segmenting import Segmenting
from models.errors import HyoidError
from models.locator.anatomy import Anatomy
from models.segmenter.nnunet.pipeline import load
from models.segmenter.segmenter import Segmenter, TooLargeError
from models.segmenter.settings import SegmenterSettings
from node.importing.nnunet import NnUnetOptions, convert
from scripts.benchmarks.nnunet_folder import default_dataset, default_plans, write_results

WHOLE = (slice(None),) * 3


class Tiny:
    """Its parts can be changed before it is written."""

    def __init__(self, patch=(12, 16, 20)):
        self.plans, self.dataset = default_plans((4, 8, 8), patch), default_dataset()
        (self.configuration,) = self.plans["configurations"].values()
        self.configuration["spacing"] = [2.4, 1.7, 1.9][-len(patch) :]
        self.architecture = self.configuration["architecture"]
        self.network = self.architecture["arch_kwargs"]
        self.training, self.options, self.ct = {}, {}, {}

    def write(self, folder):
        return write_results(folder, self.plans, self.dataset, **self.training)

    def rewrite(self, folder):
        """Changes the JSON files, and leaves the weights."""
        (folder / "plans.json").write_text(json.dumps(self.plans))
        (folder / "dataset.json").write_text(json.dumps(self.dataset))


def blobs(shape=(34, 30, 21), mm=(1.5, 1.5, 2.0), letters="RAS", border=0):
    """A CT of seeded blobs with sharp edges, in a border of zeros."""
    random = np.random.default_rng(0)
    smooth = scipy.ndimage.gaussian_filter(random.normal(size=shape), 2)
    hu = np.choose(np.digitize(smooth / smooth.std(), (-0.7, 0.9)), (-1000, 40, 700))
    hu = np.pad(hu + random.normal(0, 20, shape), border).astype(np.int16)
    if border:
        hu[: border + 5, : border + 7] = 0
    return turned(nibabel.Nifti1Image(hu, np.diag([*mm, 1])), letters)


def turned(image, letters):
    now = orientations.io_orientation(image.affine)
    return image.as_reoriented(orientations.ornt_transform(now, orientations.axcodes2ornt(letters)))


def pipeline_of(folder, **options):
    converted = convert(folder, NnUnetOptions(**options))
    return load(converted.plan, converted.files)


def labels_of(pipeline, image, box=WHOLE, on_progress=lambda _: None):
    return pipeline.segment(image.get_fdata(dtype=np.float32), image.affine, box, on_progress)


def segmenter_of(converted, orientation=None):
    settings = SegmenterSettings(
        title="Test",
        sites=(),
        labels=(),
        orientation=converted.orientation or orientation,
        pipeline=converted.pipeline,
        plan=converted.plan,
    )
    return Segmenter(settings, load(json.loads(json.dumps(converted.plan)), converted.files))


def segmented(segmenter, volume):
    """The label map, placed by the positions of the slices and turned to RAS."""
    labels = Segmenting(segmenter, Scan(volume, Anatomy({}, {}))).run().label_map
    steps = volume.origins[1] - volume.origins[0], volume.row_step, volume.column_step
    to_lps = np.vstack([np.column_stack([*steps, volume.origins[0]]), [0, 0, 0, 1]])
    return turned(nibabel.Nifti1Image(labels, np.diag([-1, -1, 1, 1]) @ to_lps), "RAS")


def outcome(folder):
    ct = np.broadcast_to(np.float32(40), (512, 512, 300))
    try:
        pipeline_of(folder).segment(ct, np.eye(4), WHOLE, lambda _: None)
    except (HyoidError, TooLargeError) as error:
        return str(error)
    return "it ran"


if __name__ == "__main__":
    cap = psutil.Process().memory_info().vms + int(sys.argv[1]) * 2**20
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    print(json.dumps({each.name: outcome(each) for each in map(Path, sys.argv[2:])}))
