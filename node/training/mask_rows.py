"""One patient's scan and masks, as a table names them or as a built cohort holds them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pydicom import Dataset

from handlers.clinical.sites import Site
from handlers.geometry.masks import Mask
from handlers.geometry.volume import Volume
from models.errors import HyoidError
from models.segmenter.settings import Label, Role
from node.cohort import cells
from node.cohort.folder import EncryptedScan, Folder
from node.cohort.outcomes import ContouredMember
from node.cohort.roi_patterns import role_of
from node.cohort.stored_masks import unpacked
from node.cohort.table import TableRow, column_name, parse_rows, read_table
from node.imaging.contours.organs import organ_title
from node.imaging.nifti import is_nifti
from node.training.masks import nifti_mask
from node.training.roi_masks import ABSENT, RoiMatcher, open_reference

log = logging.getLogger(__name__)

UNCLEAR_CELLS = ("none", "nil", "no", "0", "0.0", "n0", "negative", "missing", "false")


@dataclass(frozen=True)
class ListedRow:
    """A row of a table."""

    row: TableRow
    patient_id: str
    path: Path
    site: Site | None
    age: float | None
    masks: Mapping[Label, Path | None]
    """None for a structure that is absent."""
    rois: RoiMatcher

    @property
    def sources(self) -> list[Path | EncryptedScan]:
        return [self.path, *filter(None, self.masks.values())]

    @property
    def recipe(self) -> str:
        return repr(([(label, bool(path)) for label, path in self.masks.items()], self.rois))

    def masks_on(self, volume: Volume, header: Dataset | None) -> dict[str, Mask | None]:
        placed: dict[str, Mask | None] = {}
        opened = cache(open_reference)
        for label, path in self.masks.items():
            try:
                if path is None:
                    placed[label.name] = None
                elif is_nifti(path):
                    is_label_map = list(self.masks.values()).count(path) > 1
                    placed[label.name] = nifti_mask(path, volume, label, is_label_map)
                else:
                    placed[label.name] = self.rois.mask(label, opened(path), volume, header)
            except HyoidError as fault:
                raise HyoidError(f"mask_{label.name}: {fault}") from fault
        return placed


@dataclass(frozen=True)
class BuiltRow:
    """A member of a built cohort. Its masks were checked and placed when it was built."""

    row: TableRow
    patient_id: str
    path: EncryptedScan
    site: None
    age: float | None
    masks: Mapping[Label, str]
    """The cohort's name for each structure that is contoured or absent."""
    folder: Folder
    member: ContouredMember

    @property
    def sources(self) -> list[Path | EncryptedScan]:
        """The masks are written with the scan, and never changed, so its file stands for both."""
        return [self.path]

    @property
    def recipe(self) -> str:
        return repr(self.masks)

    def masks_on(self, volume: Volume, header: Dataset | None) -> dict[str, Mask | None]:
        stored = unpacked(self.folder.masks_of(self.member), volume)
        return {label.name: stored.get(name) for label, name in self.masks.items()}


MaskRow = ListedRow | BuiltRow


def listed_rows(table: Path, rois: RoiMatcher) -> list[MaskRow]:
    rows = read_table(table, ("patient_id", "path"))
    columns = _mask_columns(table, rows, rois.labels)

    def parse(row: TableRow) -> MaskRow:
        masks = {
            label: _mask_in(row, name) for name, label in columns.items() if row.optional(name)
        }
        patient_id, path = cells.patient_id(row), row.path("path")
        return ListedRow(row, patient_id, path, cells.site(row), cells.age(row), masks, rois)

    return parse_rows(rows, parse)


def _mask_in(row: TableRow, column: str) -> Path | None:
    """None if the structure is absent."""
    cell = row.required(column)
    if cell.lower() in UNCLEAR_CELLS:
        raise HyoidError(
            f"{column}: {cell!r} is unclear. Write {ABSENT} if the patient has no such structure, "
            "or leave the cell empty if nobody contoured it"
        )
    return None if cell.lower() == ABSENT else row.path(column)


def _mask_columns(
    table: Path, rows: Sequence[TableRow], labels: Sequence[Label]
) -> dict[str, Label]:
    columns: dict[str, Label] = {}
    for label in labels:
        if (other := columns.setdefault(column_name(f"mask_{label.name}"), label)) != label:
            raise HyoidError(
                f"A table cannot tell the labels {other.name!r} and {label.name!r} apart. Rename "
                "one in the model's files, and import it again."
            )
    filled = {name for row in rows for name in row.cells if row.optional(name)}
    for name in sorted(filled - set(columns)):  # an organ may be spelt in another way
        title = name.startswith("mask_") and organ_title(name.removeprefix("mask_"))
        for own, label in list(columns.items()):
            if title and own not in filled and organ_title(label.name) == title:
                columns[name] = columns.pop(own)
    if not filled & set(columns):
        wanted = ", ".join(f"mask_{each.name}" for each in labels)
        raise HyoidError(f"{table} names no mask of this model's. Give the columns {wanted}.")
    if unused := sorted(name for name in filled - set(columns) if name.startswith("mask_")):
        log.warning("the model reports no structure for these columns: %s", ", ".join(unused))
    return columns


def built_rows(folder: Folder, labels: Sequence[Label]) -> list[MaskRow]:
    members, structures = folder.contoured_members(), list(folder.terms.roi)
    names = {e: name for e in labels if (name := _structure_for(e, labels, structures))}
    if not names:
        wanted = " ".join(f"--roi '{each.name}=...'" for each in labels)
        raise HyoidError(
            f"{folder.path} has {', '.join(structures)}, and the model reports none of these. "
            f"Build a cohort with {wanted}."
        )
    if unused := [each for each in structures if each not in names.values()]:
        log.warning("the model reports none of these structures: %s", ", ".join(unused))
    rows: list[MaskRow] = []
    for number, each in enumerate(members, 1):
        known = {e: name for e, name in names.items() if name in each.contoured + each.absent}
        row, scan = TableRow(folder.path, number, {}), folder.scan_of(each)
        rows.append(BuiltRow(row, each.pseudonym, scan, None, each.age, known, folder, each))
    return rows


def _structure_for(label: Label, labels: Sequence[Label], structures: list[str]) -> str | None:
    """The one with the label's name, or else the one that means the same."""
    found = [each for each in structures if column_name(each) == column_name(label.name)]
    if not found and label.role == Role.ANATOMY and (title := organ_title(label.name)):
        found = [each for each in structures if organ_title(each) == title]
    is_alone = sum(each.role == label.role for each in labels) == 1
    if not found and label.role != Role.ANATOMY and is_alone:
        found = [each for each in structures if role_of(each) == label.role]
    return found[0] if len(found) == 1 else None
