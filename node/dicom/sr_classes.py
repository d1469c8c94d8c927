"""Converts a report to an older SR class, for a PACS that refuses the newest."""

import copy
from collections.abc import Iterator

from pydicom import Dataset
from pydicom.uid import (
    UID,
    BasicTextSRStorage,
    Comprehensive3DSRStorage,
    ComprehensiveSRStorage,
    EnhancedSRStorage,
)

SR_CLASSES: tuple[UID, ...] = (
    Comprehensive3DSRStorage,
    ComprehensiveSRStorage,
    EnhancedSRStorage,
    BasicTextSRStorage,
)
"""In order of preference."""


def simpler_classes(report: Dataset) -> tuple[UID, ...]:
    """The older classes that can hold the report. Basic Text cannot hold coordinates."""
    older = SR_CLASSES[SR_CLASSES.index(report.SOPClassUID) + 1 :]
    if any(item.ValueType == "SCOORD" for item in content_tree(report)):
        return tuple(each for each in older if each != BasicTextSRStorage)
    return older


def as_class(report: Dataset, sop_class: UID) -> Dataset:
    """Copies one of Hyoid's reports as `sop_class`, with the same instance and series UIDs.

    The reports hold no 3D coordinates or relationships by reference, so only Basic Text changes
    their content.
    """
    if sop_class not in (report.SOPClassUID, *simpler_classes(report)):
        raise ValueError(f"{report.SOPClassUID.name} cannot be lowered to {UID(sop_class).name}")
    lowered = copy.deepcopy(report)
    lowered.SOPClassUID = lowered.file_meta.MediaStorageSOPClassUID = sop_class
    if sop_class == BasicTextSRStorage:
        for item in content_tree(lowered):
            # TID 1500 and its groups give measurements as NUM, which this class lacks.
            item.pop("ContentTemplateSequence", None)
            if item.ValueType == "NUM":
                _spell_out(item)
    return lowered


def _spell_out(number: Dataset) -> None:
    (measured,) = number.MeasuredValueSequence
    (unit,) = measured.MeasurementUnitsCodeSequence
    del number.MeasuredValueSequence
    number.ValueType = "TEXT"
    number.TextValue = f"{float(measured.NumericValue):.15g} {unit.CodeMeaning}"


def content_tree(root: Dataset) -> Iterator[Dataset]:
    yield root
    for child in root.get("ContentSequence", []):
        yield from content_tree(child)
