"""The one-page summary."""

from PIL import Image, ImageDraw, ImageOps

from handlers.clinical.facts import OF_THE_STAGE
from handlers.contract.brief import Brief
from handlers.contract.finding import Finding
from handlers.geometry.images import Collage, Modality, Photo, Scan
from handlers.geometry.volume import SourceImage
from node.analysis.result import Answer, StudyResult
from node.registry.model_info import BRIEF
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
BRIEF_TOP = 112
"""A tall page is shown small, and OHIF's cine bar would otherwise cover its stamp."""
IN_A_BRIEF = ("Indication", "Chart", "Timing", "Metastasis")
TITLES = {Modality.CT: "head and neck CT", Modality.ENDOSCOPY: "nasal endoscopy"}


def summary_page(assessment: StudyResult, replaces: wording.Predecessor | None) -> Page:
    exam = assessment.examined
    image = Image.new("RGB", (WIDTH, TALLEST), BLACK)
    draw = ImageDraw.Draw(image)
    brief = assessment.leading_brief
    page = Column(draw, MARGIN, WIDTH - 2 * MARGIN, BRIEF_TOP if brief else VIEWER_OVERLAY)
    assessed = f"Assessed {wording.moment(assessment.assessed_at)}"
    draw.text((WIDTH - MARGIN, page.y + 10), assessed, QUIET, font(22), "ra")
    page.write(f"Hyoid: {'clinical brief' if brief else TITLES[exam.modality]}", 32, bold=True)
    stamped = wording.stamp_of(assessment)
    stamp(draw, assessment.state, page.y + 14, WIDTH, 48, stamped)
    page.y += 86
    if replaces:
        page.write(replaces.notice, 24, WARNING, True)
        page.rule()

    shown: list[SourceImage] = []
    has_burned_in_text: bool | None = False
    if brief:
        _leading_brief(image, page, assessment, brief)
    else:
        shown, has_burned_in_text = _answers(image, page, assessment)
    page.rule()
    for heading, line in _last_lines(assessment).items():
        draw.text((MARGIN, page.y), heading, QUIET, font(22))
        value = Column(draw, MARGIN + 140, page.width - 140, page.y)
        value.write(line, 22)
        page.y = value.y + 4
    whole = image.crop((0, 0, WIDTH, page.y + VIEWER_OVERLAY))
    sources = tuple(dict.fromkeys((*exam.sources, *shown)))
    return Page(
        "summary",
        "summary",
        whole,
        sources,
        has_burned_in_text=has_burned_in_text,
        is_ai=wording.is_ai(assessment),
        stamp=stamped,
    )


def _last_lines(assessment: StudyResult) -> dict[str, str]:
    lines = wording.provenance(assessment, names_entries=False)
    brief = assessment.leading_brief
    told = [*IN_A_BRIEF] if brief else []
    if brief and any(map(brief.value.is_disputed, OF_THE_STAGE)):
        told.append("TNM")  # the group would rest on one side of the disagreement
    return {heading: line for heading, line in lines.items() if heading not in told}


def _leading_brief(
    image: Image.Image, page: Column, assessment: StudyResult, brief: Finding[Brief]
) -> None:
    """The questions that have no answer take only a line each, so that it stays one page."""
    renderer_for(brief.value.kind).draw_first(brief.value, assessment.examined, image, page)
    page.write(" ".join((brief.inputs, *brief.remarks)), 20, QUIET)
    questions: dict[str, list[str]] = {}
    for each in assessment.answers:
        if each.model and each.finding is None:
            questions.setdefault(each.not_assessed, []).append(each.model.name)
    for why, names in questions.items():
        page.write(f"Not assessed ({', '.join(names)}): {why}.", 20, QUIET)
    if line := wording.without_model(each.handler for each in assessment.answers if not each.model):
        page.write(line, 20, QUIET)


def _answers(
    image: Image.Image, page: Column, assessment: StudyResult
) -> tuple[list[SourceImage], bool | None]:
    """Gives the source images of what it drew, and whether that may have burned-in text."""
    draw, is_ai = page.draw, wording.is_ai(assessment)
    asked = [e for e in assessment.answers if e.model and not (e.finding and e.handler == BRIEF)]
    prominent = sorted(filter(_prominence, asked), key=_prominence, reverse=True)
    if prominent:  # then whatever needs no view beside it is written across the page too
        prominent += [
            each for each in asked if each.finding and not (_prominence(each) or _needs_view(each))
        ]
    shown: list[SourceImage] = []
    for answer in prominent:
        if answer is not prominent[0]:
            page.rule()
        shown += _prominent(image, page, assessment, answer, is_first=answer is prominent[0])

    others = [each for each in asked if not any(each is drawn for drawn in prominent)]
    if prominent and others:
        page.rule()
    # The located anatomy is itself a result of AI, which a page of contours is not stamped as.
    has_view = is_ai and (not prominent or any(map(_needs_view, others)))
    answers = Column(draw, MARGIN, page.width - (VIEW_WIDTH + MARGIN if has_view else 0), page.y)
    for place, answer in enumerate(others):
        if place:
            answers.rule()
        _answer(answers, assessment, answer)
    if line := wording.without_model(each.handler for each in assessment.answers if not each.model):
        answers.y += 14 if asked else 0
        answers.write(line, 20, QUIET)

    beside = Column(draw, WIDTH - MARGIN - VIEW_WIDTH, VIEW_WIDTH, page.y)
    has_burned_in_text = _view(image, beside, assessment) if has_view else False
    page.y = max(answers.y, beside.y)
    if assessment.brief:
        _following_brief(page, assessment.brief[1])
    return shown, has_burned_in_text


def _following_brief(page: Column, brief: Finding[Brief]) -> None:
    page.rule()
    page.write(f"{brief.question.wording}, from the chart", 26, QUIET)
    renderer_for(brief.value.kind).draw(brief.value, page)
    if brief.remarks:
        page.write(" ".join(brief.remarks), 20, QUIET)


def _view(image: Image.Image, column: Column, assessment: StudyResult) -> bool | None:
    """Draws what the models read. Gives whether that may have burned-in text."""
    exam = assessment.examined
    if exam.scan:
        _anatomy(image, column, exam.scan, with_view=not exam.has_burned_in_text)
    elif isinstance(exam.images, Collage):
        whole = ImageOps.contain(Image.fromarray(exam.images.decode()), (VIEW_WIDTH, VIEW_WIDTH))
        image.paste(whole, (column.left, column.y))
        column.y += whole.height + 10
        column.write("The picture, as it was given", 22, QUIET)
        return None
    elif photo := _key_photo(assessment):
        image.paste(without_margins(photo, VIEW_WIDTH), (column.left, column.y))
        column.y += VIEW_WIDTH + 10
        column.write(place_of(exam, photo), 22, QUIET)
        return photo.has_burned_in_text
    return False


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


def _prominence(answer: Answer) -> int:
    value = answer.finding and answer.finding.value
    return renderer_for(value.kind).prominence(value) if value else 0


def _needs_view(answer: Answer) -> bool:
    return bool(answer.finding and renderer_for(answer.finding.value.kind).reads_located_views)


def _prominent(
    image: Image.Image, page: Column, assessment: StudyResult, answer: Answer, is_first: bool
) -> tuple[SourceImage, ...]:
    """Its small print is one paragraph, so that the value itself has the page."""
    finding, exam = answer.finding, assessment.seen_by(answer.model).examined
    assert finding is not None
    renderer = renderer_for(finding.value.kind)
    _question(page, assessment, answer)
    shown: tuple[SourceImage, ...] = ()
    if is_first:
        shown = renderer.draw_first(finding.value, exam, image, page)
    else:
        renderer.draw(finding.value, page)
    if remarks := renderer.remarks(finding, exam):
        page.write(" ".join(remarks), 22)
        page.y += 6
    page.write(" ".join((finding.inputs, *finding.assumptions, finding.performance)), 20, QUIET)
    return shown


def _question(column: Column, assessment: StudyResult, answer: Answer) -> None:
    is_asked_twice = sum(each.handler == answer.handler for each in assessment.answers) > 1
    model = (
        f" ({answer.model.name}, {answer.model.state})" if is_asked_twice and answer.model else ""
    )
    column.write(answer.question.wording + model, 26, QUIET)


def _answer(column: Column, assessment: StudyResult, answer: Answer) -> None:
    _question(column, assessment, answer)
    finding, exam = answer.finding, assessment.seen_by(answer.model).examined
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
