"""Lossy, damaged and unusual encodings. tests/interop/test_dcmtk.py has the lossless ones."""

import io
import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
from ct_forms import by_dcmtk, by_pydicom, files_of, multi_frame, saved, slices_in, stored_as
from driving import analyze
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames
from samples import changed, phantom, tiny_scan

from models.errors import HyoidError
from node.analysis.exams import NoSeriesError, exam_in_study
from node.demo.scanner import scan
from node.imaging.parsing import UnreadableError, parse
from node.imaging.reading import pixels
from node.imaging.series_choice import rank_series
from node.jobs import analyze_files as pipeline


def small_ct():
    ct = phantom().ct
    return scan(ct.with_values(ct.values[30:40, 40:104, 30:110]))


@pytest.mark.parametrize(
    ("syntax", "options"),
    [(uid.JPEG2000, {"j2k_cr": [5]}), (uid.JPEGLSNearLossless, {"jls_error": 2})],
)
def test_lossy_ct_says_so_and_ranks_after_its_lossless_twin(syntax, options):
    lossy = changed(small_ct(), SeriesNumber=1, SeriesInstanceUID="1.1")
    files = files_of(by_pydicom(image, syntax, **options) for image in lossy)
    plain = files_of(map(saved, small_ct()))
    usable, _ = rank_series(files + plain)
    assert [each.describe() for each in usable] == [
        "series 2: 10 slices 3 mm apart, contrast",
        "series 1: 10 slices 3 mm apart, contrast, lossy compression",
    ]
    assert 0 < np.abs(slices_in(files) - slices_in(plain)).mean() < 10


@pytest.mark.parametrize("syntax", [uid.MPEG2MPML, uid.JPEGExtended12Bit, "1.2.840.113619.5.2"])
def test_a_syntax_with_no_decoder_gives_one_line(syntax, locator, tmp_path):
    encoded = by_dcmtk(multi_frame(tiny_scan()), tmp_path, "dcmcjpeg", "+ee", "+un")
    image, buffer = parse(encoded), io.BytesIO()
    image.file_meta.TransferSyntaxUID = syntax
    image.save_as(buffer, implicit_vr=False, little_endian=True)
    with pytest.raises(NoSeriesError, match="cannot be decoded") as raised:
        exam_in_study(files_of([buffer.getvalue()]), locator)
    assert uid.UID(syntax).name in str(raised.value) and "\n" not in str(raised.value)


@pytest.mark.parametrize("damage", ["a stray byte", "a later JFIF", "32 bits", "cut short"])
def test_a_damaged_jpeg_does_not_end_the_process(damage, tmp_path):
    image = parse(by_dcmtk(tiny_scan(1)[0], tmp_path, "dcmcjpeg", "+e1"))
    (stream,) = generate_frames(image.PixelData, number_of_frames=1)
    if damage == "32 bits":
        image.BitsAllocated = 32
    else:
        damaged = {
            "a stray byte": stream.replace(b"\xff\xc4", b"\x01\xff\xc4", 1),
            "a later JFIF": stream.replace(b"JFIF\0\1", b"JFIF\0\2"),
            "cut short": stream[:-100],
        }
        image.PixelData = encapsulate([damaged[damage]])
    with pytest.raises(UnreadableError):
        pixels(image)


@pytest.mark.parametrize("process", ["+e1", "+el"])
def test_a_jpeg_that_has_lost_a_part_is_refused_and_a_grey_row_is_not(process, tmp_path):
    image = small_ct()[0]
    stored = image.pixel_array.copy()
    stored[-1] = 2**15
    changed([image], PixelData=stored.tobytes(), BitsStored=16, HighBit=15)
    image = parse(by_dcmtk(image, tmp_path, "dcmcjpeg", process))
    np.testing.assert_array_equal(pixels(image, raw=True), stored)
    (stream,) = generate_frames(image.PixelData, number_of_frames=1)
    image.PixelData = encapsulate([stream[:1000] + stream[1500:]])
    with pytest.raises(UnreadableError):
        pixels(image)


def test_a_header_that_understates_the_columns_gives_no_sheared_image():
    with pytest.raises(UnreadableError):
        slices_in(files_of(map(saved, tiny_scan(Columns=19))))


def test_frames_are_found_with_no_offset_table_and_never_miscounted():
    images = stored_as(small_ct(), 12, is_signed=True)
    file = parse(by_pydicom(multi_frame(images), uid.JPEGLSLossless))
    streams = list(generate_frames(file.PixelData, number_of_frames=10))
    file.PixelData = encapsulate(streams, fragments_per_frame=3, has_bot=False)
    expected = slices_in(files_of(map(saved, images)))
    np.testing.assert_array_equal(slices_in(files_of([saved(file)])), expected)
    file.PixelData = encapsulate(streams[1:])
    with pytest.raises(UnreadableError):
        pixels(file, 0)


@pytest.mark.parametrize("is_implicit", [True, False])
def test_a_file_with_no_preamble_or_meta_header_is_read(is_implicit):
    def bare(image):
        buffer = io.BytesIO()
        del image.file_meta
        image.save_as(buffer, implicit_vr=is_implicit, little_endian=True)
        assert b"DICM" not in buffer.getvalue()
        return buffer.getvalue()

    expected = slices_in(files_of(map(saved, tiny_scan())))
    np.testing.assert_array_equal(slices_in(files_of(map(bare, tiny_scan()))), expected)


PYDICOM_DATA = Path(pydicom.__file__).parent / "data"


@pytest.mark.filterwarnings("ignore")
def test_each_file_that_pydicom_ships_gets_a_result_or_one_line(tmp_path):
    assessor, studies = pipeline.make_assessor(None, [], None, None), 0
    for path in PYDICOM_DATA.glob("*_files/**/*"):
        try:
            entries = pipeline.analyze(path, tmp_path, assessor)
        except HyoidError as error:
            reasons = [str(error)]
        else:
            reasons, studies = [entry.reason for entry in entries], studies + len(entries)
        assert all(reason and "\n" not in reason for reason in reasons), path
    assert studies > 100


@pytest.mark.filterwarnings("ignore")
def test_a_scan_is_found_among_all_the_files_that_pydicom_ships(tmp_path):
    folder = shutil.copytree(PYDICOM_DATA, tmp_path / "in")
    (folder / "neck").write_bytes(saved(multi_frame(scan(phantom().ct))))
    entries = analyze(folder, tmp_path / "out")
    (reported,) = (entry for entry in entries if not entry["reason"])
    assert reported["anatomy"]["larynx"] and len(entries) > 20
