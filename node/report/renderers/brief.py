"""Shows the clinical brief. results.json keeps it apart from the findings, in a `BriefEntry`."""

from collections.abc import Iterator

import highdicom as hd
from PIL import Image
from pydicom.sr.coding import Code

from handlers.contract.brief import Brief
from handlers.geometry.volume import SourceImage
from node.analysis.result import Exam
from node.registry.model_info import ModelState
from node.report import brief_wording as words
from node.report import wording
from node.report.brief_summary import draw_briefly, draw_leading
from node.report.codes import private
from node.report.drawing import Column
from node.report.renderers import Renderer
from node.report.sr_document import text


class BriefRenderer(Renderer[Brief]):
    """It writes plain text in the SR, so that nothing read from a note passes for a coded stage."""

    reads_located_views = False

    def stamp(self, value: Brief, state: ModelState) -> str:
        return wording.BRIEF_STAMPS[state]

    def sr_items(self, value: Brief, question: Code, exam: Exam) -> Iterator[hd.sr.ContentItem]:
        yield text(question, words.in_a_line(value))
        for line in words.lines(value):
            yield text(private(line.heading), line.in_full())
        if value.t_criteria:
            yield text(private("T criteria"), words.criteria_in_full(value))

    def draw(self, value: Brief, column: Column) -> None:
        draw_briefly(value, column)

    def draw_first(
        self, value: Brief, exam: Exam, image: Image.Image, page: Column
    ) -> tuple[SourceImage, ...]:
        draw_leading(value, exam, image, page)
        return exam.sources


RENDERER = BriefRenderer()
