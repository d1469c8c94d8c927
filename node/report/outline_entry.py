"""Outlines without their masks, as results.json holds them.

Each figure is rounded here, once. The pictures, the console and the command line all read these.
"""

from datetime import date

from pydantic import BaseModel

from handlers.contract.outlines import Outline, Outlines
from handlers.geometry.volume import Volume
from models.segmenter.settings import Role


class KeyImage(BaseModel):
    """The slice that a structure's calipers lie on. A NIfTI file has no UIDs or image numbers."""

    z_mm: float
    series_uid: str | None = None
    sop_instance_uid: str | None = None
    instance_number: int | None = None
    frame: int | None = None


class StructureEntry(BaseModel):
    """One lesion, or one structure of normal anatomy."""

    name: str
    title: str
    role: Role
    side: str | None
    volume_ml: float
    long_axis_mm: float
    short_axis_mm: float
    craniocaudal_mm: float
    greatest_mm: float
    centre_lps_mm: list[float]
    crosses_midline: bool | None
    is_cut_off: bool
    is_implausible: bool
    key_image: KeyImage
    distances_mm: dict[str, float]


class SourceEntry(BaseModel):
    """The RTSTRUCT or SEG that contours came from."""

    modality: str
    series_uid: str
    sop_instance_uid: str
    credit: str
    made_on: date | None


class OutlinesEntry(BaseModel):
    """The keys that a finding of the kind "outlines" adds to its envelope."""

    structures: list[StructureEntry]
    not_outlined: dict[str, Role]
    prompts: list[str]
    comparison: str
    disagrees: bool
    unmeasured: str
    source: SourceEntry | None

    def of(self, role: Role) -> list[StructureEntry]:
        return [each for each in self.structures if each.role == role]

    def counted(self, role: Role) -> list[StructureEntry]:
        return [each for each in self.of(role) if not each.is_implausible]

    @property
    def lesions(self) -> list[StructureEntry]:
        return [each for each in self.structures if each.role != Role.ANATOMY]

    @property
    def anatomy(self) -> list[StructureEntry]:
        return self.of(Role.ANATOMY)


def outlines_entry(value: Outlines) -> OutlinesEntry:
    return OutlinesEntry(
        structures=[structure_entry(each) for each in value.structures],
        not_outlined=dict(value.not_outlined),
        prompts=list(value.prompts),
        comparison=value.comparison,
        disagrees=value.disagrees,
        unmeasured=value.unmeasured,
        source=SourceEntry.model_validate(value.source, from_attributes=True)
        if value.source
        else None,
    )


def structure_entry(outline: Outline) -> StructureEntry:
    size = outline.size
    return StructureEntry(
        name=outline.name,
        title=outline.title,
        role=outline.role,
        side=outline.side,
        volume_ml=rounded_ml(size.volume_ml),
        long_axis_mm=rounded_mm(size.long_axis.length_mm),
        short_axis_mm=rounded_mm(size.short_axis.length_mm),
        craniocaudal_mm=rounded_mm(size.craniocaudal_mm),
        greatest_mm=rounded_mm(size.greatest_mm),
        centre_lps_mm=[rounded_mm(each) for each in size.centre],
        crosses_midline=outline.crosses_midline,
        is_cut_off=size.is_cut_off,
        is_implausible=outline.is_implausible,
        key_image=key_image(outline.mask.volume, size.key_slice, size.long_axis.ends.mean(0)[2]),
        distances_mm={title: rounded_mm(mm) for title, mm in outline.distances_mm.items()},
    )


def key_image(volume: Volume, k: int, z_mm: float) -> KeyImage:
    if not volume.sources:
        return KeyImage(z_mm=rounded_mm(z_mm))
    source = volume.sources[k]
    return KeyImage(
        z_mm=rounded_mm(z_mm),
        series_uid=source.series_uid,
        sop_instance_uid=source.sop_instance_uid,
        instance_number=source.instance_number if volume.has_its_own_number(source) else None,
        frame=source.frame,
    )


def rounded_mm(length: float) -> float:
    return round(float(length), 1) + 0.0  # adding zero turns -0.0 into 0.0


def rounded_ml(volume: float) -> float:
    """To 0.01 mL, and to three figures below 1 mL, so that a small node is never 0 mL."""
    return round(float(volume), 2) if volume >= 1 else float(f"{volume:.3g}")
