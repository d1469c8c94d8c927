"""The SEG, SRs and RTSTRUCT of outlines, read back and laid over the images that they name."""

import copy
import io
import tracemalloc
from dataclasses import replace

import highdicom as hd
import numpy as np
import pytest
import SimpleITK
from contour_files import named_masks
from ct_forms import multi_frame
from dcmrtstruct2nii.adapters.convert.rtstructcontour2mask import DcmPatientCoords2Mask
from driving import analyze
from matplotlib.path import Path
from outlined import outlined_result
from PIL import ImageColor
from pydicom.pixels import pixel_array
from pydicom.uid import BasicTextSRStorage, EnhancedSRStorage, RTStructureSetStorage
from samples import (
    as_files,
    assert_conforms,
    changed,
    report_items,
    report_text,
    save_dicom,
    with_finding,
)
from scipy.spatial.transform import Rotation

from handlers.contract.finding import Question
from handlers.contract.outlines import ContourSource, Drawn
from handlers.geometry.masks import Mask
from handlers.geometry.volume import SourceImage
from handlers.kinds.segmenter.outlining import measured_outlines
from models.grid import Grid
from models.segmenter.settings import Role
from node.analysis.assessor import Assessor
from node.analysis.result import NO_MODEL, Answer, Exam
from node.demo.scanner import scan
from node.dicom.sr_classes import as_class
from node.imaging.parsing import encode, parse
from node.imaging.reading import is_own_result
from node.imaging.rejections import evidence_in
from node.imaging.series_choice import rank_series
from node.registry.model_info import ModelState
from node.report import segmentation
from node.report.evidence import is_report_of
from node.report.outline_codes import codes_of
from node.report.outline_colours import colour_of
from node.report.renderers import Wanted
from node.report.result_set import content_of, to_dicom
from node.report.results_json import study_entry

ALL = Wanted(structure_sets=True)
SOURCE = ContourSource(
    "RTSTRUCT", "1.2.3", RTStructureSetStorage, "1.2.3.4", "1.2.5", "RTSTRUCT series 4"
)


def objects_of(result, wanted=ALL):
    return {name: parse(encode(each)) for name, each in to_dicom(result, [], wanted).items()}


def outlines_in(result):
    return result.findings[0][1].value


def assert_all_conform(objects, folder):
    for path in save_dicom(objects, folder).iterdir():
        assert_conforms(path)


def groups_in(report):
    """Each measurement group's items by their headings, by its tracking identifier."""
    groups = (
        {each.ConceptNameCodeSequence[0].CodeMeaning: each for each in group.ContentSequence}
        for group in report_items(report)
        if group.ConceptNameCodeSequence[0].CodeValue == "125007"
    )
    return {each["Tracking Identifier"].TextValue: each for each in groups}


def number(item):
    return float(item.MeasuredValueSequence[0].NumericValue)


@pytest.fixture(scope="module")
def result():
    return outlined_result()


@pytest.fixture(scope="module")
def made(result):
    return objects_of(result)


def slices(shape=(40, 48), heights=range(0, 36, 3), degrees=(0, 0, 0)):
    images = scan(Grid(np.zeros((len(heights), *shape), np.int16), np.zeros(3), np.ones(3)))
    across, down, _ = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix().T.round(6)
    for image, z in zip(reversed(images), heights, strict=True):
        image.ImagePositionPatient = [-20.5, -31.25, z]
        image.ImageOrientationPatient = [*across.tolist(), *down.tolist()]
    return changed(images, PixelSpacing=[0.8, 1.1], SliceThickness=3)


def drawn_on(result, images, names=("GTVp", "Parotid_L")):
    """A lesion with a hole and an island in the hole, and a structure that overlaps it."""
    (series,), _ = rank_series(as_files(images))
    volume = series.volume
    k, row, column = np.indices((len(volume.origins), *volume.slice_shape))
    radius = np.hypot(row - 17, (column - 14) * 1.3) + abs(k - 5)
    lesion = (radius < 14) & ~((radius > 3) & (radius < 7) & (abs(k - 5) < 2))
    block = (k > 6) & (k != 9) & (row > 20) & (column > 12)
    drawn = [
        Drawn(name, role, Mask.of(volume, values))
        for name, role, values in zip(
            names, (Role.PRIMARY, Role.ANATOMY), (lesion, block), strict=True
        )
    ]
    seen = replace(result.exam.scan, volume=volume)
    outlines = measured_outlines(drawn, {}, seen, None, result.chart)
    exam = Exam(seen, "a test's", series.stack.header)
    result = replace(result, exam=exam, study_uid=exam.header.StudyInstanceUID)
    return with_finding(result, **vars(outlines))


def position_in(image, columns_and_rows):
    """Of pixel centres."""
    steps = np.reshape(image.ImageOrientationPatient, (2, 3)) * np.c_[image.PixelSpacing[::-1]]
    return np.array(image.ImagePositionPatient) + columns_and_rows @ steps


@pytest.mark.parametrize(
    "protocol",
    [
        {"degrees": (0, 180, 0)},
        {"degrees": (18.5, 0, 0), "heights": [0, 4, 8, 12, 14, 16, 18, 20, 25, 30, 35, 40]},
        {"shape": (511, 32)},
        {"shape": (41, 37), "degrees": (-9, 4, 7)},
        {"is_enhanced": True},
    ],
    ids=["feet first", "tilted and uneven", "511 rows", "oblique with 37 columns", "Enhanced CT"],
)
def test_each_object_lies_on_the_source_slices(result, protocol, tmp_path):
    images = slices(**{key: each for key, each in protocol.items() if key != "is_enhanced"})
    named, sent = {(each.SOPInstanceUID, None): each for each in images}, images
    if "is_enhanced" in protocol:
        sent = [multi_frame(images)]
        named = {(sent[0].SOPInstanceUID, n): each for n, each in enumerate(images, 1)}
    result = drawn_on(result, sent)
    made, outlines = objects_of(result), outlines_in(result)
    assert_all_conform(made.values(), tmp_path)
    ks = {(s.sop_instance_uid, s.frame): k for k, s in enumerate(outlines.volume.sources)}
    masks = np.array([[*map(each.mask.on_slice, ks.values())] for each in outlines.structures])

    def source(reference):
        key = reference.ReferencedSOPInstanceUID, reference.get("ReferencedFrameNumber")
        return named[key], ks[key]

    seg, read = made["segmentation-1"], np.zeros_like(masks)
    for frame, groups in zip(pixel_array(seg), seg.PerFrameFunctionalGroupsSequence, strict=True):
        image, k = source(groups.DerivationImageSequence[0].SourceImageSequence[0])
        assert groups.PlanePositionSequence[0].ImagePositionPatient == image.ImagePositionPatient
        read[groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber - 1, k] = frame
    assert np.array_equal(read, masks) and seg.SegmentsOverlap == "YES"

    read = np.zeros(masks.shape, int)
    centres = np.indices(masks.shape[2:])[::-1].reshape(2, -1).T
    for roi in made["rtstruct-1"].ROIContourSequence:
        for contour in roi.ContourSequence:
            image, k = source(contour.ContourImageSequence[0])
            axes = np.reshape(image.ImageOrientationPatient, (2, 3)).T
            points = np.reshape(contour.ContourData, (contour.NumberOfContourPoints, 3))
            assert np.abs((points - image.ImagePositionPatient) @ np.cross(*axes.T)).max() < 0.002
            inside = Path(points @ axes).contains_points(position_in(image, centres) @ axes)
            read[roi.ReferencedROINumber - 1, k] += inside.reshape(masks.shape[2:])
    assert np.array_equal(read, masks)

    for file in as_files([made["segmentation-1"], made["rtstruct-1"]]):
        found = named_masks(file, outlines.volume, images[0].FrameOfReferenceUID)
        assert np.array_equal([[*map(mask.on_slice, ks.values())] for _, mask in found], masks)

    (group,) = groups_in(made["measurements-1"]).values()
    size = outlines.structures[0].size
    for name, caliper in (("Long axis", size.long_axis), ("Short axis", size.short_axis)):
        (line,) = group[name].ContentSequence
        image, _ = source(line.ContentSequence[0].ReferencedSOPSequence[0])
        ends = position_in(image, np.reshape(line.GraphicData, (2, 2)) - 0.5)
        assert ends == pytest.approx(caliper.ends, abs=0.01)
        assert np.linalg.norm(ends[1] - ends[0]) == pytest.approx(number(group[name]), abs=0.051)


def test_another_library_reads_the_structure_set_with_its_holes(result, tmp_path):
    result = drawn_on(result, images := slices())
    names = SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(save_dicom(images, tmp_path))
    rois = objects_of(result)["rtstruct-1"].ROIContourSequence
    for roi, outline in zip(rois, outlines_in(result).structures, strict=True):
        contours = [
            {
                "type": each.ContourGeometricType,
                "points": dict(zip("xyz", np.reshape(each.ContourData, (-1, 3)).T, strict=True)),
            }
            for each in roi.ContourSequence
        ]
        theirs = DcmPatientCoords2Mask().convert(contours, SimpleITK.ReadImage(names), 0, 1)
        ours = [outline.mask.on_slice(k) for k in range(len(images))]
        assert np.array_equal(SimpleITK.GetArrayFromImage(theirs), ours)


def test_analyze_writes_each_object_under_its_name(result, tmp_path, monkeypatch):
    result = with_finding(drawn_on(result, images := slices()), label_map=None)
    monkeypatch.setattr(Assessor, "study", lambda *_: result)
    monkeypatch.setattr("node.jobs.analyze_files.pages_of", lambda _: [])
    source, out = save_dicom(images, tmp_path / "in"), tmp_path / "out"
    names = ["report", "segmentation-1", "measurements-1", "anatomy-measurements-1"]
    for options, expected in ((["--rtstruct"], [*names, "rtstruct-1"]), ([], names)):
        (study,) = analyze(source, out, *options)
        assert study["files"] == [f"{result.study_uid}-{name}.dcm" for name in expected]
        assert {each.name for each in out.iterdir()} == {"results.json", *study["files"]}


def test_all_objects_give_the_same_lesions_and_figures(result, made, tmp_path):
    assert [(name, each.SeriesNumber) for name, each in made.items()] == [
        ("report", 9100),
        ("segmentation-1", 9201),
        ("measurements-1", 9111),
        ("anatomy-measurements-1", 9151),
        ("rtstruct-1", 9301),
    ]
    assert_all_conform(made.values(), tmp_path)
    assert all(map(is_own_result, made.values()))
    seg, in_words = made["segmentation-1"], groups_in(made["report"])
    measured = groups_in(made["measurements-1"]) | groups_in(made["anatomy-measurements-1"])
    entries = study_entry(result).as_json()["findings"][0]["structures"]
    assert list(measured) == [each["title"] for each in entries] and seg.SegmentsOverlap == "NO"
    for entry, segment, outline in zip(
        entries, seg.SegmentSequence, outlines_in(result).structures, strict=True
    ):
        group = measured[entry["title"]]
        (reference,) = group["Referenced Segment"].ReferencedSOPSequence
        assert reference.ReferencedSOPInstanceUID == seg.SOPInstanceUID
        assert reference.ReferencedSegmentNumber == segment.SegmentNumber
        shown = hd.color.CIELabColor.from_dicom_value(segment.RecommendedDisplayCIELabValue)
        assert shown.to_rgb() == pytest.approx(ImageColor.getrgb(colour_of(outline)), abs=1)
        key = group["Illustration of ROI"].ReferencedSOPSequence[0].ReferencedSOPInstanceUID
        assert key == entry["key_image"]["sop_instance_uid"]
        for each in [group] if entry["role"] == "anatomy" else [group, in_words[entry["title"]]]:
            assert segment.TrackingUID == each["Tracking Unique Identifier"].UID
            assert number(each["Long axis"]) == entry["long_axis_mm"]
            assert number(each["Short axis"]) == entry["short_axis_mm"]
            assert number(each["Craniocaudal length"]) == entry["craniocaudal_mm"]
            assert number(each["Greatest dimension in any plane"]) == entry["greatest_mm"]
            assert number(each["Volume"]) == entry["volume_ml"]
            assert (each["Side"].TextValue if "Side" in each else None) == entry["side"]
            for title, mm in entry["distances_mm"].items():
                assert number(each[f"Distance to {title}"]) == mm
    assert len({each.TrackingUID for each in seg.SegmentSequence}) == len(entries)
    assert number(in_words["Tumour and nodes"]["Volume of Mandible"]) == entries[4]["volume_ml"]


def test_highdicom_finds_the_segment_and_the_volume_of_a_lesion(result, made):
    report = hd.sr.srread(io.BytesIO(encode(made["measurements-1"])))
    seg = hd.seg.segread(io.BytesIO(encode(made["segmentation-1"])))
    for group in report.content.get_volumetric_roi_measurement_groups()[:2]:
        numbers = seg.get_segment_numbers(tracking_uid=group.tracking_uid)
        voxels = seg.get_volume(segment_numbers=numbers, combine_segments=True)
        (told,) = (each for each in group.get_measurements() if each.name.meaning == "Volume")
        millilitres = np.count_nonzero(voxels.array) * voxels.voxel_volume / 1000
        assert millilitres == pytest.approx(told.value, rel=0.03)


def test_they_say_what_they_are_and_are_not(made):
    seg, structures = made["segmentation-1"], made["rtstruct-1"]
    assert structures.ApprovalStatus == "UNAPPROVED"
    assert {each.RTROIInterpretedType for each in structures.RTROIObservationsSequence} == {
        "",
        "ORGAN",
    }
    assert all(each.ROIName.startswith("AI ") for each in structures.StructureSetROISequence)
    for told in (
        seg.ImageComments,
        structures.StructureSetDescription,
        report_text(made["report"]),
    ):
        assert "Research use, not for diagnosis" in told and "not for treatment planning" in told
    assert "does not detect or exclude cancer" in report_text(made["measurements-1"])
    primary, *_, right_node = seg.SegmentSequence[:4]
    assert primary.SegmentLabel == "AI Primary tumour, not for planning"
    assert primary.SegmentAlgorithmName == "tumour-and-nodes"
    (region,) = primary.AnatomicRegionSequence
    assert (region.CodeValue, region.AnatomicRegionModifierSequence[0].CodeMeaning) == (
        "31389004",
        "Left",
    )
    (kind,) = right_node.SegmentedPropertyTypeCodeSequence
    assert kind.SegmentedPropertyTypeModifierCodeSequence[0].CodeMeaning == "Right"


@pytest.mark.parametrize(
    ("name", "side", "code", "laterality"),
    [
        ("Parotid_L", "left", "45289007", "Left"),
        ("parotid_gland_right", None, "45289007", "Right"),
        ("Parotid_L", "right", "45289007", None),
        ("Bone_Mandible", "left", "91609006", None),
        ("Parotid_L_PRV", "left", "99HYOID", None),
        ("thyroid_cartilage", "midline", "99HYOID", None),
    ],
)
def test_only_a_whole_known_name_is_coded(result, name, side, code, laterality):
    outline = replace(outlines_in(result).anatomy[0], name=name, title=name, side=side)
    coded = codes_of(outline, None)
    assert code in (coded.kind.value, coded.kind.scheme_designator)
    assert (coded.laterality and coded.laterality.meaning) == laterality


def test_the_main_report_stays_text_that_any_pacs_takes(result, made, tmp_path):
    prompts = ("Over 40 mm: at least T3 by size",)
    told = with_finding(result, prompts=prompts, comparison="The chart says T2.", notes=("Specks",))
    lacking = [Answer(name, Question("X", name), None, None, NO_MODEL) for name in ("One", "Two")]
    report = objects_of(replace(told, answers=(*told.answers, *lacking)))["report"]
    assert {each.ValueType for each in report_items(report)}.isdisjoint({"SCOORD", "IMAGE"})
    basic = as_class(report, BasicTextSRStorage)
    lines = report_text(basic).splitlines()
    assert {*prompts, "The chart says T2.", "Specks", "not assessed: no model (One; Two)"} < {
        *lines
    }
    assert f"{round(outlines_in(result).lesions[0].size.long_axis.length_mm, 1):g} mm" in lines
    assert "One" not in groups_in(report)
    names = {each.ConceptNameCodeSequence[0].CodeValue for each in report_items(report)}
    assert not names & {"399504009", "399534004", "385356007", "21905-5", "21906-3"}
    assert_all_conform([basic, as_class(made["measurements-1"], EnhancedSRStorage)], tmp_path)
    with pytest.raises(ValueError, match="cannot be lowered"):
        as_class(made["measurements-1"], BasicTextSRStorage)


def test_the_caption_of_a_doubtful_lesion_says_so(result):
    lesion = outlines_in(result).lesions[0]
    lesion = replace(lesion, is_implausible=True, size=replace(lesion.size, is_cut_off=True))
    made = objects_of(with_finding(result, structures=(lesion,)), Wanted(segmentations=False))
    caption = groups_in(made["measurements-1"])[lesion.title]["Comment"].TextValue
    assert caption == "Primary tumour (AI, research, implausible, may be larger)"
    assert {"Warning", "Remark"} <= groups_in(made["report"])[lesion.title].keys()


def test_nothing_outlined_gives_only_the_report():
    (report,) = objects_of(outlined_result(names=())).values()
    assert "does not mean that there is none" in report_text(report)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("uid", ["", "not a UID"])
def test_with_no_frame_of_reference_there_is_no_rtstruct(result, uid, tmp_path):
    (header,) = changed([copy.deepcopy(result.header)], FrameOfReferenceUID=uid)
    made = objects_of(replace(result, exam=replace(result.exam, header=header)))
    assert [each.Modality for each in made.values()] == ["SR", "SEG", "SR", "SR"]
    assert "FrameOfReferenceUID" not in made["segmentation-1"]
    assert_all_conform([made["segmentation-1"]], tmp_path)


def test_awkward_names_give_valid_objects(result, tmp_path):
    result = drawn_on(result, slices(), ("GTV\\p\x1b\0" * 200, "Ж\\\t" * 40))
    lesion, organ = outlines_in(result).structures
    twins = [replace(organ, title=f"{organ.name}{ending}") for ending in "ab"]
    made = objects_of(with_finding(result, structures=(lesion, *twins)))
    assert_all_conform(made.values(), tmp_path)
    assert len({each.ROIName for each in made["rtstruct-1"].StructureSetROISequence}) == 3
    labels = [each.SegmentLabel for each in made["segmentation-1"].SegmentSequence]
    assert all(each.endswith(", not for planning") for each in labels)


def test_contours_on_another_series_are_credited_and_not_copied(tmp_path):
    result = outlined_result(state=ModelState.APPROVED)
    planning = changed(slices(), StudyInstanceUID=result.study_uid)
    value = replace(outlines_in(drawn_on(result, planning)), source=SOURCE)
    contoured = with_finding(result, **vars(value))
    made = objects_of(contoured)
    assert {each.Modality for each in made.values()} == {"SR"}
    assert_all_conform(made.values(), tmp_path)
    for each in made.values():
        told = f"{each.SeriesDescription} {report_text(each)}"
        assert SOURCE.credit in told and "AI" not in told
        assert {"1.2.3.4", *(image.SOPInstanceUID for image in planning)} <= {*evidence_in(each)}
    (group,) = groups_in(made["measurements-1"]).values()
    (reference,) = group["Source of Measurement"].ReferencedSOPSequence
    assert reference.ReferencedSOPInstanceUID == "1.2.3.4"

    resent = with_finding(contoured, source=replace(SOURCE, sop_instance_uid="1.2.3.5"))
    assert is_report_of(made["report"], contoured) and not is_report_of(made["report"], resent)
    assert is_report_of(objects_of(replace(result, answers=()))["report"], contoured)
    fewer = replace(value.volume, sources=value.volume.sources[:-1])
    assert content_of(with_finding(contoured, volume=fewer)) != content_of(contoured)


def test_a_large_mask_with_odd_columns_is_packed_across_its_frames(result, monkeypatch):
    result = drawn_on(result, slices((41, 37)))
    small = objects_of(result)["segmentation-1"]
    monkeypatch.setattr(segmentation, "MOST_FRACTIONAL_BYTES", 1000)
    large = objects_of(result)["segmentation-1"]
    assert (small.SegmentationType, large.SegmentationType) == ("FRACTIONAL", "BINARY")
    assert large.NumberOfFrames > 8 and np.array_equal(large.pixel_array, small.pixel_array > 0)


def test_a_long_scan_needs_little_more_memory_than_its_file(result):
    short = outlines_in(result).volume
    sources = tuple(
        SourceImage("1.2", short.sources[0].sop_class_uid, f"1.2.{k}", k) for k in range(600)
    )
    origins = np.outer(range(600), (0, 0, 1.0))
    volume = replace(short, origins=origins, slice_shape=(512, 512), sources=sources)
    masks = [Mask(volume, (20 * n, 9 * n, 9), np.ones((20, 90, 90), bool)) for n in range(30)]
    what = (codes_of(outlines_in(result).anatomy[0], None).kind,) * 2
    segments = [
        segmentation.automatic_segment(n, "a", what, ("a", "1"), "red") for n in range(1, 31)
    ]
    tracemalloc.start()
    try:
        made = segmentation.segmentation_of(result, masks, segments, "a test")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(made.PixelData) == 600 * 512 * 512 // 8
    assert peak < 3 * len(made.PixelData)
