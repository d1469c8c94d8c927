"""Shows outlines: a table of lesions, their key images, and an overview of normal anatomy."""

from typing import Any

from handlers.contract.outlines import Outlines
from node.analysis.result import Exam
from node.report.outline_entry import outlines_entry
from node.report.renderers import Renderer


class OutlinesRenderer(Renderer[Outlines]):
    """The renderer of segmenters' findings, and of contours that came with a study."""

    def json(self, value: Outlines, exam: Exam) -> dict[str, Any]:
        return outlines_entry(value).model_dump(mode="json")


RENDERER = OutlinesRenderer()
