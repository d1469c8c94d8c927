"""Inputs that tests build, and readings of what comes back."""

import subprocess
from functools import cache, partial

import needs
import nibabel
import numpy as np

from models.grid import Grid
from node.demo.phantom import make_phantom
from node.demo.scanner import scan
from node.dicom.reading import DicomFile
from node.report.result_set import encode


@cache
def phantom(seed=500, t_category="T2", side="left"):
    return make_phantom(seed, t_category, side)


def tiny_scan(slices=12, **attributes):
    """A block of seeded noise: a valid CT with no anatomy."""
    values = np.random.default_rng(0).integers(-900, 900, (slices, 16, 20)).astype(np.int16)
    grid = Grid(values, np.array([-10.0, 5.0, 30.0]), np.array([1.0, 1.5, 2.0]))
    return changed(scan(grid), **attributes)


def changed(images, **attributes):
    for image in images:
        for keyword, value in attributes.items():
            setattr(image, keyword, value)
    return images


def as_files(images):
    return [DicomFile(partial(bytes, encode(image))) for image in images]


def save_dicom(images, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for image in images:
        (folder / f"{image.SOPInstanceUID}.dcm").write_bytes(encode(image))
    return folder


def save_nifti(grid, path):
    affine = np.diag([*(grid.spacing * (-1, -1, 1)), 1])
    affine[:3, 3] = grid.origin * (-1, -1, 1)
    nibabel.save(nibabel.Nifti1Image(grid.values.transpose(2, 1, 0), affine), path)
    return path


def report_items(item):
    for child in item.get("ContentSequence", []):
        yield child
        yield from report_items(child)


def report_text(report):
    return "\n".join(item.TextValue for item in report_items(report) if item.ValueType == "TEXT")


def assert_conforms(path):
    checked = subprocess.run([needs.program("dciodvfy"), path], capture_output=True)
    remarks = checked.stderr.decode(errors="replace")
    assert checked.returncode == 0 and "Error" not in remarks, remarks
    if "Comprehensive3DSR" in remarks:
        rendered = subprocess.run([needs.program("dsr2html"), path], capture_output=True)
        assert rendered.returncode == 0 and b"E:" not in rendered.stderr, rendered.stderr
        assert b"Oncology Measurement Report" in rendered.stdout
