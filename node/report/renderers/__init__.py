"""Shows each kind of value. A kind has one module here, named after it, with a `RENDERER`."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from importlib import import_module
from typing import Any, Generic, TypeVar

import highdicom as hd
from PIL import Image
from pydicom import Dataset
from pydicom.sr.coding import Code

from handlers.contract.finding import Finding, Value
from handlers.geometry.images import Photo
from handlers.geometry.volume import SourceImage
from node.analysis.result import Exam, StudyResult
from node.registry.model_info import ModelInfo, ModelState
from node.report import wording
from node.report.drawing import Column, Page
from node.report.fields import FieldGroup, ResultField
from node.report.header import InstanceUids
from node.report.sr_document import Group, text
from node.report.study_entry import FindingEntry

V = TypeVar("V", bound=Value)


@dataclass(frozen=True)
class Wanted:
    """Which optional kinds of object a destination, or `hyoid analyze`, is to get."""

    rough_anatomy: bool = False
    segmentations: bool = True
    structure_sets: bool = False


class Renderer(Generic[V]):
    """Shows a value as its answer in words. A kind of value overrides what it can show better.

    The reports and the console add the envelope: the question, model, inputs and assumptions.
    """

    html = ""
    """A Jinja template of what the console shows under the answer. `entry` is a `FindingEntry`."""
    reads_located_views = True
    """The located anatomy decides what the model reads, so the summary shows it to be checked."""

    def html_values(self, entry: FindingEntry) -> dict[str, Any]:
        """What else `html` is given."""
        return {}

    def headline(self, entry: FindingEntry) -> str:
        """The answer as the console shows it."""
        return entry.answer

    def judged(self, entry: FindingEntry) -> tuple[object, ...]:
        """What a user's feedback is about, as JSON. If this changes, the feedback is not shown."""
        return (entry.answer,)

    def json(self, value: V, exam: Exam) -> dict[str, Any]:
        """The value's own keys in results.json."""
        return asdict(value)  # type: ignore[call-overload]

    def line(self, entry: FindingEntry) -> str:
        """The answer as the command line prints it."""
        return entry.answer

    def details(self, entry: FindingEntry) -> Iterable[str]:
        """What the command line prints under that line."""
        return ()

    def statement(self, entry: FindingEntry) -> tuple[str, str]:
        """What the paragraph says: its subject, such as "prediction of T", and the answer."""
        return f"result for {entry.question}", self.headline(entry)

    def comparison(self, entry: FindingEntry) -> str:
        """How the answer compares with the documented stage. Empty if it was not compared."""
        return ""

    def fields(self, code: str, entry: FindingEntry) -> Iterable[ResultField]:
        """What HL7 and FHIR get beside the answer. `code` is that of the question."""
        return ()

    def field_groups(self, entry: FindingEntry) -> Iterable[FieldGroup]:
        """Further groups for HL7 and FHIR, after the finding's own."""
        return ()

    def remarks(self, finding: Finding[V], exam: Exam) -> tuple[str, ...]:
        return finding.remarks

    def sr_items(self, value: V, question: Code, exam: Exam) -> Iterator[hd.sr.ContentItem]:
        yield text(question, value.answer)

    def stamp(self, value: V, state: ModelState) -> str:
        """How far the value may be trusted, as the SR says it."""
        return wording.STAMPS[state]

    def sr_groups(self, finding: Finding[V], model: ModelInfo, result: StudyResult) -> list[Group]:
        """Further groups of the SR, after the finding's own. They hold no coordinates."""
        return []

    def evidence(self, value: V) -> list[InstanceUids]:
        """The instances that the value was made from, if they may not be the exam's images."""
        return []

    def dicom_objects(
        self,
        finding: Finding[V],
        model: ModelInfo,
        result: StudyResult,
        number: int,
        wanted: Wanted,
    ) -> dict[str, Dataset]:
        """Its objects besides the report and pictures, by file name. A PACS may refuse them."""
        return {}

    def draw(self, value: V, column: Column) -> None:
        """Draws the value on the summary page."""
        column.write(value.answer, 34, bold=True)
        column.y += 8

    def prominence(self, value: V) -> int:
        """Above 0, it is drawn across the top of the summary page. The highest comes first."""
        return 0

    def draw_first(
        self, value: V, exam: Exam, image: Image.Image, page: Column
    ) -> tuple[SourceImage, ...]:
        """Draws the most prominent value. Gives the source images of any picture that it adds."""
        self.draw(value, page)
        return ()

    def key_photo(self, value: V, exam: Exam) -> Photo | None:
        """The photograph that the summary page shows beside the answers."""
        return None

    def pages(self, finding: Finding[V], exam: Exam, state: ModelState, number: int) -> list[Page]:
        """Its own series of pictures. `number` is the finding's place in the report."""
        return []

    def for_clinical_use(self, finding: Finding[V]) -> Finding[V]:
        """The finding without anything that could mislead in a clinical PACS."""
        return finding


def renderer_for(kind: str) -> Renderer[Any]:
    return import_module(f"{__name__}.{kind}").RENDERER
