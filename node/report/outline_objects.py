"""The DICOM objects of one finding's outlines: a SEG, SRs with calipers, and an RTSTRUCT."""

import highdicom as hd
from pydicom import Dataset

from handlers.contract.outlines import Outline
from models.segmenter.settings import Role
from node.report import wording
from node.report.codes import scheme_declaration
from node.report.header import file_with_study, frame_of_reference, printable, within_64_bytes
from node.report.measurement_groups import NOT_FOR_PLANNING, OutlineGroups, tracking_id
from node.report.measurement_report import measurement_reports
from node.report.outline_codes import codes_of
from node.report.outline_colours import colour_of
from node.report.renderers import Wanted
from node.report.segmentation import automatic_segment, segmentation_of
from node.report.structure_set import RegionOfInterest, structure_set


def outline_objects(groups: OutlineGroups, number: int, wanted: Wanted) -> dict[str, Dataset]:
    """By file name. The SEG is sent before the SRs that refer to it.

    Contours that came with the study are measured and not copied: a second set of them, under
    Hyoid's name, could be taken for the one that a clinician approved.
    """
    value, made = groups.finding.value, {}
    if not value.structures:
        return {}
    is_own = value.source is None
    if is_own and wanted.segmentations:
        made["segmentation"] = _segmentation(groups, number)
    made.update(measurement_reports(groups, number, made.get("segmentation")))
    frame_uid = frame_of_reference(groups.result.header)
    if is_own and wanted.structure_sets and frame_uid:
        made["rtstruct"] = _structure_set(groups, number, frame_uid)
    return {f"{name.replace(' ', '-')}-{number}": each for name, each in made.items()}


def _segmentation(groups: OutlineGroups, number: int) -> Dataset:
    outlines = groups.finding.value.structures
    segments = [_segment(groups, n, each) for n, each in enumerate(outlines, 1)]
    masks = [each.mask for each in outlines]
    made = segmentation_of(groups.result, masks, segments, NOT_FOR_PLANNING)
    made.BodyPartExamined = "HEADNECK"
    made.CodingSchemeIdentificationSequence = [scheme_declaration()]
    return _filed(made, groups, number)


def _segment(groups: OutlineGroups, number: int, outline: Outline) -> hd.seg.SegmentDescription:
    coded, model = codes_of(outline, groups.finding.site), groups.model
    # A planning system that imports a segment may keep nothing but its label.
    label = within_64_bytes(f"AI {outline.title}", ", not for planning")
    algorithm = within_64_bytes(model.name), model.version
    made = automatic_segment(
        number, label, (coded.category, coded.kind), algorithm, colour_of(outline)
    )
    made.SegmentDescription = _description(groups, outline)
    made.TrackingID, made.TrackingUID = tracking_id(outline), groups.tracking_uid(outline)
    side = [hd.sr.CodedConcept.from_code(coded.laterality)] if coded.laterality else None
    if coded.site and coded.site != coded.kind:
        region = hd.sr.CodedConcept.from_code(coded.site)
        if side:
            region.AnatomicRegionModifierSequence = side
        made.AnatomicRegionSequence = [region]
    elif side:
        made.SegmentedPropertyTypeCodeSequence[0].SegmentedPropertyTypeModifierCodeSequence = side
    return made


def _structure_set(groups: OutlineGroups, number: int, frame_uid: str) -> Dataset:
    result, regions = groups.result, dict[str, RegionOfInterest]()
    for place, each in enumerate(groups.finding.value.structures, 1):
        name = within_64_bytes(f"AI {each.title}")
        if name in regions:  # two long titles may begin alike
            name = within_64_bytes(name, f" #{place}")
        code, is_organ = codes_of(each, groups.finding.site).kind, each.role == Role.ANATOMY
        told = _description(groups, each)
        regions[name] = RegionOfInterest(name, told, each.mask, colour_of(each), code, is_organ)
    uids = result.header.StudyInstanceUID, frame_uid
    made = structure_set([*regions.values()], *uids, NOT_FOR_PLANNING, result.assessed_at)
    made.StructureSetDescription = f"{wording.STAMPS[result.state]}\r\n{NOT_FOR_PLANNING}"
    return _filed(made, groups, number)


def _description(groups: OutlineGroups, outline: Outline) -> str:
    stamp = wording.STAMPS[groups.result.state].removesuffix(".")
    which = f"{printable(outline.name)[:200]}, outlined by {wording.model_line(groups.model)}"
    return f"{which}. {stamp}. {NOT_FOR_PLANNING}."


def _filed(made: Dataset, groups: OutlineGroups, number: int) -> Dataset:
    made.SeriesNumber += number
    series = f"outlines, not for planning: {groups.finding.question.wording}"
    file_with_study(made, groups.result, series)
    return made
