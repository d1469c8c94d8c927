"""How a study's images were made, in words that are compared from study to study."""

from pydicom import Dataset

from node.analysis.result import Exam
from node.imaging.reading import text
from node.imaging.technique import Attributes, Technique, attributes_by_frame

SCANNER = "scanner"
NOT_STATED = "not stated"
LONGEST = 64


def scanner_of(header: Dataset) -> str:
    return f"{text(header, 'Manufacturer')} {text(header, 'ManufacturerModelName')}".strip()


def traits_of(exam: Exam | None) -> dict[str, str]:
    """Nothing, for images that did not come from DICOM."""
    if exam is None or (header := exam.header) is None:
        return {}
    found = {SCANNER: scanner_of(header)}
    if scan := exam.scan:
        technique = Technique.of(next(attributes_by_frame(header), Attributes(header, {})))
        found |= {
            "kernel": technique.kernel.replace("\\", " "),
            "slice thickness": f"{scan.volume.thickness_mm:.1f} mm",
            "tube voltage": f"{technique.kilovolts:.0f} kV" if technique.kilovolts else "",
            "contrast": {True: "given", False: "none", None: ""}[scan.has_contrast],
        }
    return {name: " ".join(value.split())[:LONGEST] or NOT_STATED for name, value in found.items()}
