"""A finding's outlines as the content of an SR: its statements, and a group for each outline."""

import json
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from handlers.contract.finding import Finding
from handlers.contract.outlines import Outline, Outlines
from handlers.geometry.measurements import Caliper
from models.segmenter.settings import Role
from node.analysis.result import StudyResult
from node.registry.model_info import ModelInfo, ModelState
from node.report import outline_wording as words
from node.report.codes import MILLILITRE, MILLIMETRE, private
from node.report.header import InstanceUids, instances_in, new_uid, printable
from node.report.outline_codes import codes_of
from node.report.outline_entry import outlines_entry, rounded_ml, structure_entry
from node.report.sr_document import CONTAINS, Group, text

NOT_FOR_PLANNING = "AI outlines, not for treatment planning"
CUT_OFF = "The outline reaches the edge of what was read, so it may be larger than measured."
CRANIOCAUDAL = private("Craniocaudal length")
LONG_AXIS, SHORT_AXIS = codes.cid218.LongAxis, codes.cid218.ShortAxis


def evidence_of(value: Outlines) -> list[InstanceUids]:
    used = instances_in(value.volume.sources)
    if source := value.source:
        used.append(InstanceUids(source.series_uid, source.sop_class_uid, source.sop_instance_uid))
    return used


def statements(value: Outlines, question: Code) -> Iterator[hd.sr.ContentItem]:
    """What holds for the whole finding. Sizes against T and N are text, and never a coded stage."""
    entry = outlines_entry(value)
    yield text(question, words.headline(entry))
    lines = [
        ("Source", words.credit(entry)),
        ("Remark", words.absence(entry)),
        *(("Size prompt", each) for each in value.prompts),
        ("Comparison with the chart", value.comparison),
    ]
    if value.source is None:
        missed = (name for name, role in value.not_outlined.items() if role == Role.ANATOMY)
        lines += [("Not outlined", ", ".join(missed)), ("Use", NOT_FOR_PLANNING)]
    yield from (text(private(heading), line) for heading, line in lines if line)


def anatomy_volumes(value: Outlines) -> Iterator[hd.sr.ContentItem]:
    """One line for each structure, so that thirty of them do not bury the lesions."""
    for each in value.anatomy:
        heading = f"{'Least volume' if each.size.is_cut_off else 'Volume'} of {each.title}"
        millilitres = rounded_ml(each.size.volume_ml)
        yield hd.sr.NumContentItem(private(heading), millilitres, MILLILITRE, None, CONTAINS)


@dataclass(frozen=True)
class OutlineGroups:
    """Makes the measurement groups of one finding."""

    finding: Finding[Outlines]
    model: ModelInfo
    result: StudyResult

    def tracking_uid(self, outline: Outline) -> str:
        """The same in every object that shows this outline, and new in each analysis."""
        result, source = self.result, self.finding.value.source
        analysis = result.study_uid, result.assessed_at.isoformat(), self.model.sha256
        which = self.finding.question.wording, source and source.sop_instance_uid, outline.title
        return hd.UID.from_uuid(str(uuid.uuid5(uuid.NAMESPACE_OID, json.dumps([analysis, which]))))

    def in_words(self, outline: Outline) -> Group:
        """For the main report. Every class of SR can hold it, and it refers to no other result."""
        made = Group(**self._heading(outline))
        made[0].ContentSequence.extend([*_measurements(outline, False), *_remarks(outline)])
        made[0].ObservationUID = new_uid()
        return made

    def with_calipers(self, outline: Outline, segmentation: Dataset | None) -> Group:
        """It refers to its segment (TID 1411), or else to the contours that it was made from."""
        value, arguments = self.finding.value, self._heading(outline)
        key = value.volume.sources[outline.size.key_slice]
        if segmentation is None:
            made = Group(**arguments)
        else:
            segment = hd.sr.ReferencedSegment(
                segmentation.SOPClassUID,
                segmentation.SOPInstanceUID,
                segment_number=value.structures.index(outline) + 1,
                source_series=hd.sr.SourceSeriesForSegmentation(key.series_uid),
            )
            made = hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
                referenced_segment=segment, **arguments
            )
        items, frames = made[0].ContentSequence, key.frame and [key.frame]
        # TID 1411 has no row for a measurement's coordinates, so this extends it, as it allows.
        items.extend([*_measurements(outline, True), *_remarks(outline)])
        image = key.sop_class_uid, key.sop_instance_uid, frames or None
        items.append(hd.sr.ImageContentItem(codes.DCM.IllustrationOfROI, *image, None, CONTAINS))
        if source := value.source:
            uids = source.sop_class_uid, source.sop_instance_uid
            items.append(hd.sr.CompositeContentItem(codes.DCM.SourceOfMeasurement, *uids, CONTAINS))
        # OHIF writes the comment beside the calipers, and shows no other text of this report.
        items.append(text(codes.DCM.Comment, self._label(outline)))
        made[0].ObservationUID = new_uid()
        return made

    def _label(self, outline: Outline) -> str:
        source, state = self.finding.value.source, self.result.state
        remarks = [f"from {source.modality}" if source else "AI"]
        if state != ModelState.APPROVED:
            remarks.append("DEMO" if state == ModelState.DEMO else "research")
        if outline.size.is_cut_off:
            remarks.append("may be larger")
        return f"{words.plain(outline.title)} ({', '.join(remarks)})"

    def _heading(self, outline: Outline) -> dict[str, Any]:
        coded = codes_of(outline, self.finding.site)
        identifier = hd.sr.TrackingIdentifier(self.tracking_uid(outline), tracking_id(outline))
        return {
            "tracking_identifier": identifier,
            "finding_type": coded.kind,
            "finding_sites": coded.site and [hd.sr.FindingSite(coded.site, coded.laterality)],
            "algorithm_id": hd.sr.AlgorithmIdentification(self.model.name, self.model.version),
        }


def tracking_id(outline: Outline) -> str:
    return printable(outline.title)


def _measurements(outline: Outline, with_calipers: bool) -> Iterator[hd.sr.ContentItem]:
    """OHIF shows the first four beside the calipers."""
    figures, size = structure_entry(outline), outline.size
    for name, mm, caliper in (
        (LONG_AXIS, figures.long_axis_mm, size.long_axis),
        (SHORT_AXIS, figures.short_axis_mm, size.short_axis),
    ):
        line = [_line(outline, caliper)] if with_calipers else None
        yield from hd.sr.Measurement(name, mm, MILLIMETRE, referenced_coordinates=line)
    yield from hd.sr.Measurement(CRANIOCAUDAL, figures.craniocaudal_mm, MILLIMETRE)
    yield from hd.sr.Measurement(codes.SCT.Volume, figures.volume_ml, MILLILITRE)
    for title, mm in figures.distances_mm.items():
        yield from hd.sr.Measurement(private(f"Distance to {title}"), mm, MILLIMETRE)


def _remarks(outline: Outline) -> Iterator[hd.sr.ContentItem]:
    figures, is_lesion = structure_entry(outline), outline.role != Role.ANATOMY
    lines = {
        "Remark": CUT_OFF if outline.size.is_cut_off else "",
        "Side": outline.side or ("unknown" if is_lesion else ""),
        "Midline": words.midline(figures) if is_lesion else "",
        "Key image": words.image_of(figures.key_image),
        "Label": "" if outline.name == outline.title else outline.name,
    }
    return (text(private(heading), line) for heading, line in lines.items() if line)


def _line(outline: Outline, caliper: Caliper) -> hd.sr.CoordinatesForMeasurement:
    volume, k = outline.mask.volume, outline.size.key_slice
    source, steps = volume.sources[k], np.array([volume.column_step, volume.row_step])
    # SCOORD counts columns and rows from the corner of the first pixel, not from its centre.
    points = (caliper.ends - volume.origins[k]) @ np.linalg.pinv(steps) + 0.5
    frames = None if source.frame is None else [source.frame]
    image = hd.sr.SourceImageForRegion(source.sop_class_uid, source.sop_instance_uid, frames)
    return hd.sr.CoordinatesForMeasurement(hd.sr.GraphicTypeValues.POLYLINE, points, image)
