"""Shows outlines: a table of lesions, their key images, and an overview of normal anatomy."""

from collections.abc import Iterator
from typing import Any

import highdicom as hd
from PIL import Image
from pydicom import Dataset
from pydicom.sr.coding import Code

from handlers.contract.finding import Finding
from handlers.contract.outlines import Outlines
from handlers.geometry.volume import SourceImage
from models.segmenter.settings import Role
from node.analysis.result import Exam, StudyResult
from node.registry.model_info import ModelInfo, ModelState
from node.report import outline_wording as words
from node.report import wording
from node.report.drawing import Column, Page
from node.report.fields import FieldGroup, ResultField, field
from node.report.header import InstanceUids
from node.report.key_images import may_be_drawn
from node.report.measurement_groups import (
    OutlineGroups,
    anatomy_volumes,
    evidence_of,
    statements,
)
from node.report.outline_entry import OutlinesEntry, outlines_entry
from node.report.outline_objects import outline_objects
from node.report.outline_pages import OutlinePages
from node.report.outline_summary import draw_briefly, draw_leading
from node.report.renderers import Renderer, Wanted
from node.report.sr_document import Group
from node.report.study_entry import FindingEntry

HOLDS_TEXT = "No outline is drawn, as the images are marked as having burned-in text."


class OutlinesRenderer(Renderer[Outlines]):
    """The renderer of segmenters' findings, and of contours that came with a study."""

    html = '{% include "outlines.html" %}'
    reads_located_views = False

    def json(self, value: Outlines, exam: Exam) -> dict[str, Any]:
        return outlines_entry(value).model_dump(mode="json")

    def html_values(self, entry: FindingEntry) -> dict[str, Any]:
        return {"outlines": _read(entry), "words": words}

    def headline(self, entry: FindingEntry) -> str:
        return words.headline(_read(entry))

    def line(self, entry: FindingEntry) -> str:
        return self.headline(entry)

    def details(self, entry: FindingEntry) -> Iterator[str]:
        told = _read(entry)
        lines = (
            *map(words.lesion_line, told.of(Role.PRIMARY)),
            words.node_count(told),
            *map(words.lesion_line, told.of(Role.NODE)),
            words.absence(told),
            *told.prompts,
            told.comparison,
            words.anatomy_outlined(told),
            words.anatomy_not_outlined(told),
            words.CUT_OFF if any(each.is_cut_off for each in told.lesions) else "",
            words.credit(told),
        )
        return filter(None, lines)

    def statement(self, entry: FindingEntry) -> tuple[str, str]:
        told = _read(entry)
        primaries = told.counted(Role.PRIMARY)[: words.MOST_SHOWN[Role.PRIMARY]]
        parts = [*map(words.lesion_in_a_sentence, primaries), words.node_count(told)]
        if len(told.lesions) > len(primaries) + len(told.counted(Role.NODE)):
            parts.append("further outlines are in the structured report")
        parts += [words.absence(told), "" if told.lesions else words.anatomy_outlined(told)]
        subject = "measurements of the study's contours" if told.source else "outlines"
        return subject, "; ".join(each.rstrip(".") for each in parts if each)

    def comparison(self, entry: FindingEntry) -> str:
        return _read(entry).comparison

    def fields(self, code: str, entry: FindingEntry) -> Iterator[ResultField]:
        told = _read(entry)
        yield field(f"{code}_NODES", "Nodes", words.node_count(told))
        yield field(f"{code}_LACKS", "Not outlined", words.absence(told))
        yield field(f"{code}_SIZE", "What the sizes suggest", " ".join(told.prompts))

    def field_groups(self, entry: FindingEntry) -> Iterator[FieldGroup]:
        told = _read(entry)
        for each in (*told.counted(Role.PRIMARY), *told.counted(Role.NODE)):
            code = each.role.upper()
            # A bare number would hide that an outline which is cut off may be larger.
            sizes = (
                ()
                if each.is_cut_off
                else (
                    field(f"{code}_LONG_AXIS", "Long axis", each.long_axis_mm, "mm"),
                    field(f"{code}_SHORT_AXIS", "Short axis", each.short_axis_mm, "mm"),
                    field(
                        f"{code}_CRANIOCAUDAL", "Craniocaudal extent", each.craniocaudal_mm, "mm"
                    ),
                    field(f"{code}_VOLUME", "Volume", each.volume_ml, "mL"),
                )
            )
            yield FieldGroup.of(
                field(code, words.LESION_NOUNS[each.role].capitalize(), words.lesion_line(each)),
                field(f"{code}_SIDE", "Side", each.side or ""),
                *sizes,
                field(f"{code}_MODEL", "Model", f"{entry.model} {entry.version}"),
            )

    def judged(self, entry: FindingEntry) -> tuple[object, ...]:
        sizes = [[each.volume_ml, each.centre_lps_mm] for each in _read(entry).structures]
        return entry.answer, sizes

    def remarks(self, finding: Finding[Outlines], exam: Exam) -> tuple[str, ...]:
        value = finding.value
        is_hidden = value.structures and not may_be_drawn(value, exam)
        return (*value.notes, *finding.remarks, *([HOLDS_TEXT] if is_hidden else []))

    def prominence(self, value: Outlines) -> int:
        """A primary tumour leads before nodes. Anatomy alone takes a few ordinary lines."""
        ranks = {Role.PRIMARY: 3, Role.NODE: 2}
        return max((1 if e.is_implausible else ranks[e.role] for e in value.lesions), default=0)

    def draw(self, value: Outlines, column: Column) -> None:
        draw_briefly(value, column)

    def draw_first(
        self, value: Outlines, exam: Exam, image: Image.Image, page: Column
    ) -> tuple[SourceImage, ...]:
        return draw_leading(value, exam, image, page)

    def pages(
        self, finding: Finding[Outlines], exam: Exam, state: ModelState, number: int
    ) -> list[Page]:
        if not may_be_drawn(finding.value, exam):
            return []
        return OutlinePages(finding, exam, state, number).all()

    def stamp(self, value: Outlines, state: ModelState) -> str:
        return wording.stamp_text(state, is_ai=value.source is None)

    def sr_items(self, value: Outlines, question: Code, exam: Exam) -> Iterator[hd.sr.ContentItem]:
        yield from statements(value, question)
        yield from anatomy_volumes(value)

    def sr_groups(
        self, finding: Finding[Outlines], model: ModelInfo, result: StudyResult
    ) -> list[Group]:
        return list(map(OutlineGroups(finding, model, result).in_words, finding.value.lesions))

    def evidence(self, value: Outlines) -> list[InstanceUids]:
        return evidence_of(value)

    def dicom_objects(
        self,
        finding: Finding[Outlines],
        model: ModelInfo,
        result: StudyResult,
        number: int,
        wanted: Wanted,
    ) -> dict[str, Dataset]:
        return outline_objects(OutlineGroups(finding, model, result), number, wanted)


RENDERER = OutlinesRenderer()


def _read(entry: FindingEntry) -> OutlinesEntry:
    return OutlinesEntry.model_validate({**(entry.model_extra or {}), "disagrees": entry.disagrees})
