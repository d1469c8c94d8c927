"""Writes a segmenter's cohort, in clear, in the layout of nnU-Net v2's raw datasets."""

import gzip
import json
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import nibabel
import numpy as np

from handlers.clinical.sites import Site
from handlers.contract.finding import counted
from handlers.geometry.lattice import Lattice
from handlers.geometry.masks import Mask
from handlers.geometry.volume import Volume
from handlers.kinds.common.cards import describe_left_out
from handlers.kinds.common.contoured import StatedPurpose
from handlers.kinds.segmenter.training_set import swapped_sides, why_not_for
from models.errors import HyoidError, listed
from models.grid import Array
from models.segmenter.settings import Label, Role
from node.base.private_files import make_folder, write_file
from node.base.progress import each_with_progress
from node.cohort.table import column_name
from node.storage import audit
from node.training.context import NodeContext
from node.training.mask_table import MaskTable

IMAGES, LABELS, MANIFEST = "imagesTr", "labelsTr", "hyoid-manifest.toml"
READER = "NibabelIOWithReorient"
"""A model that was trained with this reader is imported with no stated orientation."""
RESERVED = ("background", "ignore")
MOST_LABELS = 255
INT16 = np.iinfo(np.int16)


def export_for_nnunet(
    source: Path, out: Path, structures: Sequence[str], manifest: Path | None, context: NodeContext
) -> str:
    """Returns an account of what was written. After a failure, nothing is left in `out`."""
    if not re.fullmatch(r"Dataset\d{3}_\w+", out.name):
        raise HyoidError("nnU-Net needs a folder with a name like Dataset501_Neck. Change --out.")
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise HyoidError(f"{out} is in use. Give --out a new folder.")
    purpose = context.purpose_of(source, manifest)
    labels = _chosen(purpose.labels, structures)
    # Only a table that is read with all its labels shows which of its files are label maps.
    cohort = context.with_masks(source, purpose.labels)
    assert context.store is not None
    details = {"cohort": str(source.resolve()), "folder": str(out.resolve())}
    audit.record_alone(context.store, "cohort exported", by=audit.account(), **details)
    try:
        return _Dataset(out, labels, purpose).write(cohort)
    except BaseException:
        shutil.rmtree(out, ignore_errors=True)
        raise


def _chosen(labels: Sequence[Label], structures: Sequence[str]) -> list[Label]:
    names = [each.name for each in labels]
    wanted = set(map(column_name, structures or names))
    if unknown := wanted - set(map(column_name, names)):
        raise HyoidError(f"--structures: {min(unknown)!r} is not one of {', '.join(names)}.")
    if reserved := wanted.intersection(RESERVED):
        raise HyoidError(f"nnU-Net keeps the name {min(reserved)} for itself. Give another name.")
    if len(wanted) > MOST_LABELS:
        raise HyoidError(f"Choose at most {MOST_LABELS} structures with --structures.")
    return [each for each in labels if column_name(each.name) in wanted]


class _Dataset:
    def __init__(self, folder: Path, labels: Sequence[Label], purpose: StatedPurpose) -> None:
        self._folder, self._purpose = folder, purpose
        self._roles = {each.name: each.role for each in labels}
        self._numbers = {each.name: number for number, each in enumerate(labels, 1)}
        self._overlaps = Counter[str]()

    def write(self, cohort: MaskTable) -> str:
        for each in (self._folder, self._folder / IMAGES, self._folder / LABELS):
            make_folder(each)
        left_out, count = defaultdict(list, cohort.left_out), 0
        for row in each_with_progress("Exporting", cohort.rows):
            if reason := self._add(cohort, row):
                left_out[reason].append(row)
            else:
                count += 1
        if not count:
            raise HyoidError(
                f"No patient can be exported:{listed(describe_left_out(left_out))}\n"
                "If contours are missing, choose fewer structures with --structures."
            )
        write_file(self._folder / MANIFEST, self._manifest())
        write_file(self._folder / "dataset.json", self._description(count))
        return self._account(count, left_out)

    def _add(self, cohort: MaskTable, row: int) -> str:
        """Writes one patient, or says why not. To nnU-Net, what is not labelled is background."""
        if lacking := [name for name in self._numbers if name not in cohort.contoured(row)]:
            return f"not contoured: {', '.join(lacking)}"
        with cohort.open_unlocated(row) as patient:
            volume, drawn = patient.scan.volume, {n: e for n, e in patient.masks.items() if e}
            leftward = {
                n: e.positions(np.argwhere(e.values))[:, 0].mean() for n, e in drawn.items()
            }
            sites = self._purpose.sites or ()
            if fault := why_not_for(patient.site, patient.age, sites) or swapped_sides(leftward):
                return fault
            masks = {name: mask for name, mask in drawn.items() if name in self._roles}
            labels = self._label_map(volume, masks)
            shares = {
                name: (labels[mask.box][mask.values] == self._numbers[name]).mean()
                for name, mask in masks.items()
            }
            if hidden := [name for name, share in shares.items() if not share]:
                return f"wholly covered by another structure: {', '.join(hidden)}"
            self._overlaps.update(name for name, share in shares.items() if share < 1)
            lattice = Lattice(volume)
            hu = np.rint(lattice.read()).clip(INT16.min, INT16.max).astype(np.int16)
        _write_nifti(self._folder / IMAGES / f"row_{row:05}_0000.nii.gz", hu, lattice.affine)
        placed = lattice.from_the_slices(labels)
        _write_nifti(self._folder / LABELS / f"row_{row:05}.nii.gz", placed, lattice.affine)
        return ""

    def _label_map(self, volume: Volume, masks: Mapping[str, Mask]) -> Array:
        """A voxel has one label: a lesion's before an organ's, and then the smaller structure's."""
        labels = np.zeros((len(volume.origins), *volume.slice_shape), np.uint8)
        lesions = {name for name, role in self._roles.items() if role != Role.ANATOMY}
        for name in sorted(masks, key=lambda e: (e in lesions, -masks[e].values.sum())):
            labels[masks[name].box][masks[name].values] = self._numbers[name]
        return labels

    def _description(self, count: int) -> str:
        described = {
            "channel_names": {"0": "CT"},
            "labels": {"background": 0} | self._numbers,
            "numTraining": count,
            "file_ending": ".nii.gz",
            "overwrite_image_reader_writer": READER,
        }
        return json.dumps(described, indent=1) + "\n"

    def _manifest(self) -> str:
        """For `hyoid models import`, which refuses a model of lesions until it has its sites."""
        purpose = self._purpose
        lines = [
            f"title = {_toml(purpose.title or self._folder.name.partition('_')[2])}",
            f"# For a primary or node, list the cancers that it is for: {', '.join(Site)}",
            f"sites = {_toml(purpose.sites or [])}",
            f"region = {_toml(purpose.region)}",
            f"contrast = {_toml(purpose.contrast)}",
            "",
            "[labels]",
            *(f"{_toml(name)} = {_toml(role)}" for name, role in self._roles.items()),
        ]
        return "\n".join(lines) + "\n"

    def _account(self, count: int, left_out: Mapping[str, list[int]]) -> str:
        lines = [f"Wrote {counted(count, 'patient')} to {self._folder}."]
        if left_out:
            lines.append(f"Left out:{listed(describe_left_out(left_out))}")
        if self._overlaps:
            told = [f"{name}, in {counted(n, 'patient')}" for name, n in self._overlaps.items()]
            lines.append(f"These lost the voxels that they share with another:{listed(told)}")
        lines.append(
            "The scans are NOT encrypted, and only you can read them. A CT of the head shows a "
            "face, so treat the folder as patient data, and delete it after training."
        )
        return "\n".join(lines)


def _toml(value: object) -> str:
    """TOML writes text, truth values and lists as JSON does."""
    return json.dumps(value, ensure_ascii=False)


def _write_nifti(path: Path, values: Array, affine: Array) -> None:
    """All files get the same orientation, so that a reader that ignores it does no harm."""
    image = nibabel.as_closest_canonical(nibabel.Nifti1Image(values, affine))
    image.header.set_xyzt_units("mm")
    write_file(path, gzip.compress(image.to_bytes(), compresslevel=1, mtime=0))
