"""Shows the toy kind's value: a number in the SR, and a meter in the console."""

import highdicom as hd
from pydicom.sr.coding import Code

from node.report.renderers import Renderer
from node.report.sr_document import CONTAINS


class PowerRenderer(Renderer):
    html = '<meter max="100" value="{{ entry.watts }}"></meter>'

    def sr_items(self, value, question, exam):
        unit = Code("W", "UCUM", "W")
        yield hd.sr.NumContentItem(question, round(value.watts), unit, None, CONTAINS)


RENDERER = PowerRenderer()
