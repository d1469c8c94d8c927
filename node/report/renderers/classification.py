"""Shows a classification: its answer, the probability of each class, and its heatmaps."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import highdicom as hd
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from handlers.clinical.tnm import with_usual_stages
from handlers.contract.classification import Classification
from handlers.contract.finding import Finding, percent
from handlers.geometry.images import Photo
from node.analysis.result import Exam
from node.registry.model_info import ModelState
from node.report.chart_wording import stage_line
from node.report.codes import private
from node.report.drawing import ACCENT, PANEL, QUIET, TEXT, WARNING, Column, Page, font, shortened
from node.report.fields import ResultField, field
from node.report.header import new_uid
from node.report.heatmap import ATTENTION, drawable_views, heatmap_pages, key_views, place_of
from node.report.renderers import Renderer
from node.report.sr_document import CONTAINS, percentage, text
from node.report.study_entry import FindingEntry

MOST_BARS, LONGEST_LABEL = 7, 320
HOLDS_TEXT = "No heatmap is given, as the images are marked as having burned-in text."
NONE_RULED_OUT = "No heatmap is given, as no class is ruled out."


class ClassificationRenderer(Renderer[Classification]):
    """The renderer of every classifier's findings."""

    html = """
    <dl class="bars">
      {% for name, chance in entry.probabilities.items() %}
      <div class="{{ 'chosen' if name in (entry.possible or [entry.label]) else '' }}">
        <dt>{{ name }}</dt>
        <dd><progress value="{{ chance }}" aria-hidden="true"></progress></dd>
        <dd class="number">{{ chance | percent }}</dd>
      </div>
      {% endfor %}
    </dl>
    {% if entry.documented | default(none) %}<p>Documented {{ entry.documented }}</p>{% endif %}
    """

    def json(self, value: Classification, exam: Exam) -> dict[str, Any]:
        peak = value.attention.peak if value.attention and drawable_views(exam, value) else None
        return {
            "indeterminate": value.is_indeterminate,
            "possible": value.possible,
            "probabilities": {name: round(float(p), 6) for name, p in value.probabilities.items()},
            "documented": _documented(value),
            "disagrees": value.disagrees,
            "heatmap_peak_lps_mm": None if peak is None else peak.round(1).tolist(),
        }

    def line(self, entry: FindingEntry) -> str:
        leaning = f"leans to {entry.label}, " if len(entry.possible) > 1 else ""
        return f"{entry.answer} ({leaning}probability {percent(entry.probabilities[entry.label])})"

    def statement(self, entry: FindingEntry) -> tuple[str, str]:
        chance = f" (probability {percent(entry.probabilities[entry.label])})"
        subject = f"prediction of {entry.question.removeprefix('Predicted ')}"
        told = entry.answer + (chance if len(entry.possible) <= 1 else "")
        if len(with_usual_stages(classes := entry.probabilities)) > len(classes):
            told += f", from a model that chooses only among {', '.join(classes)}"
        return subject, told

    def comparison(self, entry: FindingEntry) -> str:
        documented = getattr(entry, "documented", None)
        return f"Documented {documented}" if documented else ""

    def fields(self, code: str, entry: FindingEntry) -> Iterator[ResultField]:
        if len(entry.possible) <= 1:
            chance = round(100 * entry.probabilities[entry.label], 1)
            yield field(f"{code}_PROB", "Probability", chance, "%")

    def remarks(self, finding: Finding[Classification], exam: Exam) -> tuple[str, ...]:
        if finding.value.attention and not drawable_views(exam, finding.value):
            return (*finding.remarks, HOLDS_TEXT)
        return finding.remarks

    def sr_items(
        self, value: Classification, question: Code, exam: Exam
    ) -> Iterator[hd.sr.ContentItem]:
        is_firm = not value.is_indeterminate
        coded = private(value.label if is_firm else "indeterminate")
        answer = hd.sr.CodeContentItem(question, coded, CONTAINS)
        answer.add_new("ObservationUID", "UI", new_uid())
        yield answer
        if is_firm:
            yield percentage(codes.DCM.Probability, value.probabilities[value.label])
        else:
            yield text(private("Answer"), value.answer)
            for label in value.possible:
                yield hd.sr.CodeContentItem(private("Not ruled out"), private(label), CONTAINS)
        for label, probability in value.probabilities.items():
            if label != value.label or not is_firm:
                yield percentage(private(f"Probability of {label}"), probability)
        if documented := _documented(value):
            yield text(private("Documented"), documented)
        if (attention := value.attention) and drawable_views(exam, value):
            strongest = place_of(exam, attention.places[key_views(attention)[0]])
            pointer = f"Strongest: {strongest}. See the AI heatmap series. {ATTENTION}."
            yield text(codes.DCM.GradientWeightedClassActivation, pointer)

    def draw(self, value: Classification, column: Column) -> None:
        line, colour = value.answer, WARNING
        if not value.is_indeterminate:
            probability = percent(value.probabilities[value.label])
            line, colour = f"{value.label} (probability {probability})", TEXT
        column.write(line, 44 if len(line) < 28 else 34, colour, bold=True)
        column.y += 8
        _draw_bars(value, column)
        if documented := _documented(value):
            colour = WARNING if value.disagrees else TEXT
            column.write(f"Documented {documented}", 24, colour, bold=value.disagrees)
            column.y += 10

    def key_photo(self, value: Classification, exam: Exam) -> Photo | None:
        places = value.attention.places if value.attention else ()
        drawable = (places[k] for k in drawable_views(exam, value))
        return next((place for place in drawable if isinstance(place, Photo)), None)

    def pages(
        self, finding: Finding[Classification], exam: Exam, state: ModelState, number: int
    ) -> list[Page]:
        return heatmap_pages(exam, finding, state, number)

    def for_clinical_use(self, finding: Finding[Classification]) -> Finding[Classification]:
        """A heatmap is for one class. If no class is ruled out, it would pass for evidence."""
        value = finding.value
        rules_out_none = value.is_indeterminate and set(value.possible) >= set(value.probabilities)
        if not (value.attention and rules_out_none):
            return finding
        remarks = (*finding.remarks, NONE_RULED_OUT)
        return replace(finding, value=replace(value, attention=None), remarks=remarks)


RENDERER = ClassificationRenderer()


def _documented(value: Classification) -> str | None:
    return f"{stage_line(value.documented)}: {value.comparison}" if value.documented else None


def _draw_bars(value: Classification, column: Column) -> None:
    draw, face, probabilities = column.draw, font(22), value.probabilities
    likeliest = sorted(probabilities, key=probabilities.__getitem__)[-MOST_BARS:]
    indent = min(max(map(face.getlength, likeliest)), LONGEST_LABEL) + 18
    left, length = column.left + indent, column.width - indent - 100
    for label in (each for each in probabilities if each in likeliest):
        y, chosen = column.y, label in value.possible
        colour = TEXT if chosen else QUIET
        draw.text((column.left, y + 11), shortened(label, face, LONGEST_LABEL), colour, face, "lm")
        draw.rectangle((left, y, left + length, y + 22), PANEL)
        end = left + length * probabilities[label]
        draw.rectangle((left, y, end, y + 22), ACCENT if chosen else "#5b6672")
        draw.text((left + length + 84, y + 11), percent(probabilities[label]), colour, face, "rm")
        column.y += 32
    column.y += 12
