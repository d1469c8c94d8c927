"""The one-page summary."""

from PIL import Image, ImageDraw, ImageOps

from handlers.geometry.images import Collage, Modality, Photo, Scan
from node.analysis.result import Answer, Exam, StudyResult
from node.report import wording
from node.report.drawing import (
    BLACK,
    QUIET,
    VIEWER_OVERLAY,
    WARNING,
    Column,
    Page,
    font,
    stamp,
)
from node.report.heatmap import place_of, without_margins
from node.report.renderers import renderer_for
from node.report.sagittal import COLOURS, sagittal_view

WIDTH, MARGIN = 1280, 36
VIEW_WIDTH, VIEW_HEIGHT = 420, 480
TALLEST = 8000
TITLES = {Modality.CT: "head and neck CT", Modality.ENDOSCOPY: "nasal endoscopy"}


def summary_page(assessment: StudyResult, replaces: wording.Predecessor | None) -> Page:
    exam = assessment.examined
    image = Image.new("RGB", (WIDTH, TALLEST), BLACK)
    draw = ImageDraw.Draw(image)
    page = Column(draw, MARGIN, WIDTH - 2 * MARGIN, VIEWER_OVERLAY)
    assessed = f"Assessed {wording.moment(assessment.assessed_at)}"
    draw.text((WIDTH - MARGIN, page.y + 10), assessed, QUIET, font(22), "ra")
    page.write(f"Hyoid: {TITLES[exam.modality]}", 32, bold=True)
    stamp(draw, assessment.state, page.y + 14, WIDTH, 48)
    page.y += 86
    if replaces:
        page.write(replaces.notice, 24, WARNING, True)
        page.rule()

    answers = Column(draw, MARGIN, page.width - VIEW_WIDTH - MARGIN, page.y)
    for place, answer in enumerate(assessment.answers):
        if place:
            answers.rule()
        is_asked_twice = sum(each.handler == answer.handler for each in assessment.answers) > 1
        _answer(answers, exam, answer, name_model=is_asked_twice)

    beside = Column(draw, WIDTH - MARGIN - VIEW_WIDTH, VIEW_WIDTH, page.y)
    has_burned_in_text: bool | None = False
    if exam.scan:
        _anatomy(image, beside, exam.scan, with_view=not exam.has_burned_in_text)
    elif isinstance(exam.images, Collage):
        whole = ImageOps.contain(Image.fromarray(exam.images.decode()), (VIEW_WIDTH, VIEW_WIDTH))
        image.paste(whole, (beside.left, beside.y))
        beside.y += whole.height + 10
        beside.write("The picture, as it was given", 22, QUIET)
        has_burned_in_text = None
    elif photo := _key_photo(assessment):
        image.paste(without_margins(photo, VIEW_WIDTH), (beside.left, beside.y))
        beside.y += VIEW_WIDTH + 10
        beside.write(place_of(exam, photo), 22, QUIET)
        has_burned_in_text = photo.has_burned_in_text

    page.y = max(answers.y, beside.y)
    page.rule()
    for heading, line in wording.provenance(assessment, names_entries=False).items():
        draw.text((MARGIN, page.y), heading, QUIET, font(22))
        value = Column(draw, MARGIN + 140, page.width - 140, page.y)
        value.write(line, 22)
        page.y = value.y + 4
    whole = image.crop((0, 0, WIDTH, page.y + VIEWER_OVERLAY))
    return Page("summary", "summary", whole, exam.sources, has_burned_in_text=has_burned_in_text)


def _anatomy(image: Image.Image, column: Column, scan: Scan, with_view: bool) -> None:
    if with_view:
        image.paste(sagittal_view(scan, VIEW_WIDTH, VIEW_HEIGHT), (column.left, column.y))
        column.y += VIEW_HEIGHT + 10
    for name, line in wording.anatomy_lines(scan.anatomy).items():
        colour = COLOURS[name] if name in scan.anatomy.whole else QUIET
        column.write(f"{name.capitalize()}: {line}", 22, colour)
    if with_view:
        column.write("Outlines are projected on this plane.", 20, QUIET)


def _key_photo(assessment: StudyResult) -> Photo | None:
    for _, finding in assessment.findings:
        if photo := renderer_for(finding.value.kind).key_photo(finding.value, assessment.examined):
            return photo
    return None


def _answer(column: Column, exam: Exam, answer: Answer, name_model: bool) -> None:
    model = f" ({answer.model.name}, {answer.model.state})" if name_model and answer.model else ""
    column.write(answer.question.wording + model, 26, QUIET)
    finding = answer.finding
    if finding is None:
        column.write(f"not assessed: {answer.not_assessed}", 24, bold=True)
        return
    renderer = renderer_for(finding.value.kind)
    renderer.draw(finding.value, column)
    for remark in renderer.remarks(finding, exam):
        column.write(remark, 24)
        column.y += 10
    column.write(finding.inputs, 22)
    column.y += 10
    for sentence in (*finding.assumptions, finding.performance):
        column.write(sentence, 22, QUIET)
        column.y += 4
