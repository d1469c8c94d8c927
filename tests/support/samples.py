"""Inputs that tests build, and readings of what comes back."""

import re
import subprocess
from dataclasses import replace
from datetime import date, timedelta
from functools import cache, partial

import needs
import nibabel
import numpy as np
from PIL import Image

from models.bundle import MANIFEST, Bundle
from models.grid import Grid
from node.demo.nose import make_frame
from node.demo.phantom import Neck
from node.demo.scanner import scan
from node.imaging.parsing import encode
from node.imaging.reading import DicomFile


@cache
def phantom(seed=500, label="T2", side="left"):
    return Neck(seed).with_lesion(label, side)


def renamed(bundle, name, **more):
    files = {file: content for file, content in bundle.contents.items() if file != MANIFEST}
    return Bundle.assemble(bundle.manifest.model_copy(update={"name": name, **more}), files)


def not_a_demo(bundle):
    """One of the demo's models, which a site can then install."""
    return renamed(bundle, bundle.manifest.name.replace("demo", "site"), demo=False)


def nose_table(folder, patients):
    conditions = {
        "NPC": "nasopharyngeal carcinoma",
        "AR": "allergic rhinitis",
        "RHI": "rhinosinusitis",
    }
    rows = ["patient_id,path,label,site_id,study_date,sex,age,reader_a"]
    for patient in patients:
        short = list(conditions)[patient % 3]
        for view in range(2):
            name = f"{patient}-{view}.{('png', 'jpg')[view]}"
            Image.fromarray(make_frame(2 * patient + view, conditions[short])).save(folder / name)
            site, day = f"<b>site {patient // 3 % 3}", date(2024, 1, 1) + timedelta(patient)
            read = "AR" if patient % 6 == 0 else short
            sex, age = "MF"[patient % 2], patient % 90
            rows.append(f"mrn{patient},{name},{short},{site},{day},{sex},{age},{read}")
    (folder / "cohort.csv").write_text("\n".join(rows))
    return folder / "cohort.csv"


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
    if re.search(r"(?m)^\w+SR$", remarks):
        rendered = subprocess.run([needs.program("dsr2html"), path], capture_output=True)
        assert rendered.returncode == 0 and b"E:" not in rendered.stderr, rendered.stderr
        # OHIF shows only the coordinates of a report with the general title.
        has_coordinates = b"SCOORD" in path.read_bytes()
        title = b"Imaging" if has_coordinates else b"Oncology"
        assert title + b" Measurement Report" in rendered.stdout


def flip_a_byte(path, at=-50):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


def changed_finding(finding, **changes):
    """Each change is to the envelope or to the value, whichever has that field."""
    of_value = {name: changes.pop(name) for name in list(changes) if name in vars(finding.value)}
    return replace(finding, value=replace(finding.value, **of_value), **changes)


def with_finding(result, **changes):
    answer, *rest = result.answers
    answer = replace(answer, finding=changed_finding(answer.finding, **changes))
    return replace(result, answers=(answer, *rest))
