"""What a radiologist sees of outlines: the key images, the summary, results.json and the text."""

from dataclasses import replace

import numpy as np
import pytest
from outline_cases import SOURCE, crowded_result, ellipsoid, with_outlines
from outlined import outlined_result
from PIL import ImageColor, ImageDraw
from samples import assert_conforms, save_dicom
from scipy.spatial.transform import Rotation
from skimage.color import rgb2lab

from handlers.catalogue import TASKS
from handlers.contract.outlines import Outline, Outlines
from handlers.geometry.images import Orientation
from handlers.geometry.measurements import measure
from handlers.geometry.volume import Volume
from models.segmenter.settings import Role
from node.analysis.result import NO_MODEL, Answer
from node.registry.model_info import ModelState
from node.report.capture import secondary_captures
from node.report.key_images import AROUND_MM, TIMES_THE_LESION, key_image, upright_view
from node.report.outline_colours import ANATOMY_COLOURS, LESION_COLOURS
from node.report.outline_pages import MOST_LEVELS
from node.report.outline_views import View
from node.report.result_set import content_of, pages_of
from node.report.results_json import as_text, study_entry
from node.report.summary import summary_page


@pytest.fixture
def written(monkeypatch):
    """Every text that is drawn in a picture."""
    texts, draw = [], ImageDraw.ImageDraw.text

    def spy(self, place, text, *rest, **options):
        texts.append(text)
        return draw(self, place, text, *rest, **options)

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", spy)
    return texts


def value_of(result):
    return result.answers[0].finding.value


def printed(result):
    return "\n".join(as_text(study_entry(result)))


CENTRE, RADII = np.array([12.0, -6.0, 4.0]), np.array([16.0, 9.0, 12.0])
MARK = np.array([26.0, -20.0, 0.0])
"""From the lesion to a dense mark, which is to the patient's left of it and in front."""
SCANS = {
    "supine": {},
    "prone": {"turn": (0, 0, 180)},
    "feet first": {"turn": (0, 180, 0)},
    "on one side": {"turn": (0, 0, 90)},
    "tilted": {"turn": (20, 0, 0)},
    "oblique": {"turn": (8, 6, 30)},
    "oblong pixels": {"spacing": (0.6, 1.2)},
    "uneven gaps": {"heights": np.concatenate([np.arange(-40, 0, 3.0), np.arange(0, 44, 1.5)])},
}


def scanned(turn=(0, 0, 0), spacing=(1.0, 1.0), heights=tuple(range(-40, 44, 2))):
    """The lesion, with the mark as a rod, in slices that lie in this way."""
    across, down, _ = Rotation.from_euler("xyz", turn, degrees=True).as_matrix().T
    shape = round(130 / spacing[0]), round(130 / spacing[1])
    origins = np.outer(heights, (0, 0, 1)) - 65 * (across + down)
    rows, columns = np.indices(shape)[..., None]

    def decode(k):
        at = origins[k] + rows * down * spacing[0] + columns * across * spacing[1] - CENTRE
        is_mark = np.linalg.norm((at - MARK)[..., :2], axis=-1) < 4
        is_lesion = np.linalg.norm(at / RADII, axis=-1) < 1
        return np.select([is_mark, is_lesion], [900, 50], -1000).astype(np.float32)

    volume = Volume(origins, down * spacing[0], across * spacing[1], shape, 2.0, decode)
    mask = ellipsoid(volume, CENTRE, RADII)
    lesion = Outline("GTVp", "Primary tumour", Role.PRIMARY, mask, measure(mask))
    return Outlines(volume, (lesion,)), lesion


def box_of(is_there):
    """The least and greatest x and y."""
    places = np.argwhere(is_there)[:, ::-1]
    return np.array([places.min(0), places.max(0) + 1])


def in_colour(image, colour):
    return np.abs(np.asarray(image, int) - ImageColor.getrgb(colour)).max(-1) < 40


@pytest.mark.parametrize("how", SCANS)
def test_the_outline_lies_on_the_lesion_and_left_is_on_the_right(how):
    value, lesion = scanned(**SCANS[how])
    size, pixels = lesion.size, 600
    field_mm = AROUND_MM + TIMES_THE_LESION * size.long_axis.length_mm
    per_mm, middle = pixels / field_mm, size.long_axis.ends.mean(0)
    view = View.of_slice(value.volume, size.key_slice, middle, field_mm, pixels)
    grey = np.asarray(view.ct())[..., 0]
    mark = np.argwhere(grey > 250).mean(0)[::-1]
    around = box_of(in_colour(key_image(value, lesion, pixels), LESION_COLOURS[Role.PRIMARY]))
    assert (mark - around.mean(0)) / per_mm == pytest.approx(MARK[:2], abs=3)
    assert np.ptp(around, axis=0) / per_mm == pytest.approx(2 * RADII[:2], abs=2)
    tissue = grey > 20
    tissue[: int(mark[1] + 7 * per_mm)] = False
    assert around / per_mm == pytest.approx(box_of(tissue) / per_mm, abs=1.2)
    # The calipers lie in the picture's plane, so they are drawn at their true length.
    for caliper in (size.long_axis, size.short_axis):
        drawn = np.linalg.norm(np.subtract(*view.place_of(caliper.ends))) / per_mm
        assert drawn == pytest.approx(caliper.length_mm)


@pytest.mark.parametrize("how", ["prone", "feet first", "tilted", "uneven gaps"])
def test_upright_views_are_in_the_patients_axes(how):
    value, lesion = scanned(**SCANS[how])
    for orientation, width in ((Orientation.CORONAL, 32), (Orientation.SAGITTAL, 18)):
        image = upright_view(value, lesion, orientation, 400)
        across, down = np.ptp(box_of(in_colour(image, LESION_COLOURS[Role.PRIMARY])), axis=0)
        assert across / down == pytest.approx(width / 24, rel=0.15)
        # The lesion is to the left of this view's centre, in front of it and above it.
        view = View.upright(value.volume, orientation, CENTRE - (6, -3, 5), 100, 400)
        (border,) = view.borders_of(lesion.mask)
        offset = ((border.min(0) + border.max(0)) / 2 - 200) / view.pixels_per_mm
        sideways = 6 if orientation == Orientation.CORONAL else -3
        assert offset == pytest.approx((sideways, -5), abs=1.5)


def test_json_text_and_pictures_give_the_same_figures(written):
    result = outlined_result()
    (finding,) = study_entry(result).as_json()["findings"]
    assert finding["kind"] == "outlines" and finding["source"] is None
    primary, *_ = finding["structures"]
    assert [primary[key] for key in ("name", "role", "side")] == ["GTVp", "primary", "left"]
    size = value_of(result).structures[0].size
    assert primary["centre_lps_mm"] == pytest.approx(size.centre, abs=0.051)
    assert primary["volume_ml"] == pytest.approx(size.volume_ml, abs=0.051)
    source = result.exam.sources[size.key_slice]
    assert primary["key_image"]["sop_instance_uid"] == source.sop_instance_uid
    summary_page(result, None)
    for text in (printed(result), " ".join(written)):
        assert f"image {source.instance_number}" in text
        for each in finding["structures"][:4]:
            assert f"{each['long_axis_mm']} × {each['short_axis_mm']} mm" in text  # noqa: RUF001
    assert f"{primary['long_axis_mm']} mm" in written  # at the caliper
    assert content_of(outlined_result()) == content_of(result)


def test_an_image_number_that_slices_share_is_not_given():
    result = outlined_result(names=("GTVp",))
    volume, (lesion,) = value_of(result).volume, value_of(result).structures
    volume = replace(volume, sources=tuple(replace(s, instance_number=1) for s in volume.sources))
    lesion = replace(lesion, mask=replace(lesion.mask, volume=volume))
    text = printed(with_outlines(result, volume=volume, structures=(lesion,)))
    assert "image 1" not in text and f"z = {lesion.size.long_axis.ends[0, 2]:.1f} mm" in text


@pytest.mark.slow
def test_a_crowded_study_has_few_pages_and_says_what_is_left_out(written, tmp_path):
    result = crowded_result(8, 40, "superior_pharyngeal_constrictor_muscle_{}_deep")
    summary, *pages = pages_of(result)
    names = [page.name.split("-")[2] for page in pages]
    assert names.count("lesion") == 6 and 1 < names.count("anatomy") <= MOST_LEVELS + 1
    assert summary.image.height < 1.6 * summary.image.width
    assert "3 more nodes" in " ".join(written) and "Node 8" in printed(result)
    assert all(text.endswith("_deep") for text in written if "…" in text)
    captures = list(secondary_captures(result, [pages[0], pages[-1]]))
    key = result.exam.sources[value_of(result).structures[0].size.key_slice]
    assert captures[0].SourceImageSequence[0].ReferencedSOPInstanceUID == key.sop_instance_uid
    assert len(captures[1].SourceImageSequence) == 1
    for path in save_dicom(captures, tmp_path).iterdir():
        assert_conforms(path)


def on_another_series(result, **changes):
    """Its primary as a contour, on a copy of the CT that has other UIDs."""
    volume, lesion = value_of(result).volume, value_of(result).structures[0]
    sources = (
        replace(each, series_uid="1.2.9", sop_instance_uid=f"1.2.9.{k}", **changes)
        for k, each in enumerate(volume.sources)
    )
    volume = replace(volume, sources=tuple(sources))
    lesion = replace(lesion, name="GTVp Mr Quill", mask=replace(lesion.mask, volume=volume))
    return with_outlines(result, volume=volume, structures=(lesion,), source=SOURCE)


def test_contours_are_credited_and_neither_called_ai_nor_drawn_with_their_typed_name(written):
    result = on_another_series(outlined_result(names=("GTVp",), state=ModelState.APPROVED))
    captures = list(secondary_captures(result, pages_of(result)))
    told = [*written, *(f"{c.SeriesDescription} {c.ImageComments}" for c in captures)]
    words = " ".join([*told, printed(result)])
    assert "Quill" not in words and "AI" not in words.split()
    assert " ".join(written).count(SOURCE.credit) == 2
    assert "The contoured series, image" in words
    for capture in captures:
        assert "1.2.9" in [each.SeriesInstanceUID for each in capture.ReferencedSeriesSequence]

    own = outlined_result(names=("GTVp",), state=ModelState.APPROVED)
    both = replace(result, answers=(*result.answers, *own.answers))
    captures = secondary_captures(both, pages_of(both))
    assert [each.ImageComments.startswith("AI ") for each in captures] == [True, False, True]


def test_no_pixel_is_drawn_of_a_contoured_series_that_declares_text(written):
    result = on_another_series(outlined_result(names=("GTVp",)), has_burned_in_text=True)
    object.__setattr__(value_of(result).volume, "decode", None)  # so that drawing it would raise
    assert [page.name for page in pages_of(result)] == ["summary"]
    assert "burned-in text" in " ".join(written) and "Primary tumour" in written


@pytest.mark.parametrize(
    ("names", "missing"),
    [((), "primary tumour or node"), (("GTVp",), "node"), (("GTVn", "Mandible"), "primary tumour")],
)
def test_a_lesion_that_was_not_outlined_is_not_excluded(written, names, missing):
    result = outlined_result(names=names)
    summary_page(result, None)
    for text in (" ".join(written), printed(result)):
        assert f"No {missing} was outlined. That does not mean that there is none." in text


def test_an_implausible_outline_is_marked_and_neither_leads_nor_counts(written):
    result = outlined_result(names=("GTVp", "GTVn"))
    primary, *nodes = value_of(result).structures
    marked = [replace(each, is_implausible=True) for each in (primary, nodes.pop())]
    result = with_outlines(result, structures=(marked[0], *nodes, marked[1]))
    summary_page(result, None)
    assert "Node 1, left" in written and "Primary tumour (implausible)" in written
    assert "2 nodes; 2 implausible outlines" in printed(result)
    assert "No primary tumour was outlined" in printed(result)


def test_a_disagreement_with_the_documented_stage_stands_out():
    def amber(disagrees):
        result = outlined_result(names=("GTVp", "GTVn"), state=ModelState.APPROVED)
        result = with_outlines(result, comparison="Larger than cT2 allows.", disagrees=disagrees)
        assert "Larger than cT2 allows." in printed(result)
        return in_colour(summary_page(result, None).image, "#ffc247").sum()

    assert amber(True) > 15_000 > 1000 > amber(False)


def test_questions_with_no_model_share_one_line(written):
    names = ["staging", "cartilage", "resectability"]
    answers = tuple(Answer(n, TASKS[n].question, None, not_assessed=NO_MODEL) for n in names)
    result = outlined_result(names=("GTVp",))
    result = replace(result, answers=result.answers + answers)
    summary_page(result, None)
    for lines in (written, printed(result).splitlines()):
        (line,) = (each for each in lines if any(name in each for name in names))
        assert line == "Not assessed, as no model is installed: staging, cartilage, resectability."
    listed = study_entry(result).as_json()["not_assessed"]
    assert listed == [{"handler": name, "reason": "no model"} for name in names]


def test_a_name_cannot_add_a_line_or_a_control_code_to_the_text():
    text = printed(crowded_result(0, 1, "a\x1b[2J\nb{}"))
    assert "Anatomy outlined: a [2J b1." in text and "\x1b" not in text


@pytest.mark.parametrize("red_share", [0.11, 0.29])
def test_roles_are_told_apart_without_telling_red_from_green(red_share):
    """Red and green are replaced by one mixture of the two, weighted for protans or deutans."""

    def seen(colour):
        linear = (np.array(ImageColor.getrgb(colour)) / 255) ** 2.2
        linear[:2] = linear[:2] @ (red_share, 1 - red_share)
        return rgb2lab(linear ** (1 / 2.2))

    primary, node = map(seen, LESION_COLOURS.values())
    assert np.linalg.norm(primary - node) > 60
    for anatomy in map(seen, ANATOMY_COLOURS):
        assert min(np.linalg.norm(anatomy - each) for each in (primary, node)) > 20
