"""Phantom planning CTs, and the structure sets that a planning system would save for them."""

from dataclasses import dataclass

import numpy as np
from contour_files import Egg, rtstruct
from ct_forms import multi_frame
from hospital import FIELD_MM, PIXEL_MM, SLICE_MM
from samples import changed

from models.grid import AIR_HU
from node.demo.phantom import Neck
from node.demo.scanner import scan


@dataclass(frozen=True)
class PlanningCt:
    slices: list
    files: list
    """The same images as one multi-frame file, which is far quicker to store and fetch."""
    tumour: Egg

    def structure_set(self, rois, **attributes):
        made = rtstruct(self.slices, rois, names_images=False, **attributes)
        series = made.ReferencedFrameOfReferenceSequence[0]
        (named,) = rtstruct(self.files, {}).ReferencedFrameOfReferenceSequence
        series.RTReferencedStudySequence = named.RTReferencedStudySequence
        return made


def planning_ct(seed, patient_id, day, label="T2", bottom_mm=FIELD_MM[0][2], **attributes):
    phantom = Neck(seed, PIXEL_MM, SLICE_MM).with_lesion(label, ("left", "right")[seed % 2])
    corners = (*FIELD_MM[0][:2], bottom_mm), FIELD_MM[1]
    low, high = (np.rint(phantom.ct.index(np.array(each))).astype(int) for each in corners)
    slices = scan(phantom.ct.window(low, high - low, AIR_HU), patient_id=patient_id)
    slices = changed(slices, **{"StudyDate": f"{day:%Y%m%d}"} | attributes)
    files = changed([multi_frame(slices, legacy=True)], SliceThickness=SLICE_MM, **attributes)
    tumour = Egg(phantom.lesion.centre, (phantom.lesion.diameter_mm / 2,) * 3)
    return PlanningCt(slices, files, tumour)
