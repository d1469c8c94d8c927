"""Files that bend the standard are read rightly, or refused in one line that names the cause."""

import io
import re
import subprocess
import sys

import imagecodecs
import numpy as np
import pydicom
import pytest
from ct_forms import by_dcmtk, by_pydicom, files_of, multi_frame, saved, slices_in, stored_as
from driving import analyze
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset
from samples import as_files, assert_conforms, changed, phantom, tiny_scan

from models.errors import HyoidError
from node.cohort.pseudonyms import pseudonymised
from node.demo.scanner import scan
from node.imaging.folders import NoStudyError, open_studies, studies_in
from node.imaging.parsing import parse
from node.imaging.reading import pixels
from node.imaging.series_choice import rank_series

LOSSLESS = [
    *(uid.ExplicitVRLittleEndian, uid.RLELossless, uid.JPEGLosslessSV1),
    *(uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.JPEG2000),
]


def write(contents, folder):
    folder.mkdir()
    for number, content in enumerate(contents):
        (folder / f"{number}.dcm").write_bytes(content)
    return folder


def encoded_in_16_bits(image, words, syntax, **options):
    """All 16 bits go through the codec, whatever the header says is stored."""
    if syntax in (uid.JPEG2000Lossless, uid.JPEG2000):
        options = options or {"reversible": True, "level": 0}
        stream = imagecodecs.jpeg2k_encode(words, codecformat="j2k", bitspersample=16, **options)
    elif syntax == uid.JPEGLosslessSV1:
        stream = imagecodecs.jpeg8_encode(words.view("u2"), lossless=True, bitspersample=16)
    else:
        plain = changed(tiny_scan(1), PixelData=words.tobytes(), Rows=64, Columns=64)[0]
        stream = None
        image.PixelData = parse(by_pydicom(plain, syntax)).PixelData
    if stream:
        image.PixelData = encapsulate([stream])
    image.file_meta.TransferSyntaxUID, image.Rows, image.Columns = syntax, *words.shape
    return parse(saved(image))


@pytest.mark.parametrize("syntax", LOSSLESS, ids=lambda each: each.keyword)
@pytest.mark.parametrize("is_signed", [False, True])
@pytest.mark.parametrize("bits", [12, 14])
def test_bits_above_those_stored_are_ignored(syntax, is_signed, bits):
    values = (np.arange(64 * 64).reshape(64, 64) - 2048 * is_signed).astype("i2")
    words = values.view("u2") & (2**bits - 1)
    words[::8] |= 1 << bits
    words[:, ::8] |= 0x8000
    (image,) = stored_as(tiny_scan(1), bits, is_signed)
    image = encoded_in_16_bits(image, words.view("i2" if is_signed else "u2"), syntax)
    np.testing.assert_array_equal(pixels(image, raw=True), values)


def test_an_overshoot_of_lossy_compression_does_not_turn_metal_into_air():
    values = np.random.default_rng(0).integers(1000, 1100, (64, 64)).astype("u2")
    values[20:40, 20:40] = 4095
    (image,) = stored_as(tiny_scan(1), 12, False)
    image = encoded_in_16_bits(image, values, uid.JPEG2000, reversible=False, level=70)
    assert pydicom.pixels.pixel_array(image).max() > 4095
    assert np.abs(pixels(image, raw=True).astype(int) - values).max() < 200


def test_padding_that_is_written_in_unused_bits_is_air():
    images = stored_as(tiny_scan(), 12, False)
    for image in images:
        words = image.pixel_array.copy()
        words[0] = 63536
        image.PixelData = words.tobytes()
        image.add_new("PixelPaddingValue", "US", 63536)
    assert (slices_in(as_files(images))[:, 0] == -1000).all()


def with_commas(image):
    """In every decimal string, nested ones too."""
    content = saved(image)
    for element in image.iterall():
        if element.VR == "DS":
            values = element.value if element.VM > 1 else [element.value]
            tag = element.tag.group.to_bytes(2, "little") + element.tag.elem.to_bytes(2, "little")
            written = "\\".join(map(str, values)).encode()
            pattern = re.escape(tag) + b"DS.." + re.escape(written)
            for found in re.findall(pattern, content, re.DOTALL):
                content = content.replace(found, found[:8] + found[8:].replace(b".", b","))
    assert b"," in content[: content.index(b"\xe0\x7f\x10\x00")]
    return content


@pytest.mark.parametrize("is_enhanced", [False, True])
def test_decimal_commas_are_read_and_a_cohort_gets_points(is_enhanced, key):
    images = tiny_scan(RescaleSlope="0.5", RescaleIntercept="-1024.000", KVP="100.0")
    images = [multi_frame(images)] if is_enhanced else images
    files = files_of(map(with_commas, images))
    kept = [pseudonymised(file, "someone", key) for file in files]
    assert all(b"1,5" not in each and b"1.5" in each for each in kept)
    (expected,), _ = rank_series(as_files(images))
    for each in (files, files_of(kept)):
        (candidate,), _ = rank_series(each)
        assert candidate.rank()[:-2] == expected.rank()[:-2] and candidate.kilovolts == 100
        np.testing.assert_array_equal(candidate.volume.bounds, expected.volume.bounds)
        np.testing.assert_array_equal(slices_in(each), slices_in(as_files(images)))


def test_results_from_decimal_commas_are_valid(tmp_path):
    images = changed(scan(phantom().ct), PatientWeight="70.5", PatientSize="1.75")
    folder = write(map(with_commas, images), tmp_path / "in")
    (entry,) = analyze(folder, tmp_path / "out", "--segmentation")
    written = [name for name in entry["files"] if name.endswith(".dcm")]
    assert entry["anatomy"]["larynx"] and len(written) == 3
    for name in written:
        assert_conforms(tmp_path / "out" / name)


def test_an_intercept_whose_comma_may_mark_thousands_is_not_guessed():
    usable, (why,) = rank_series(files_of(map(with_commas, tiny_scan(RescaleIntercept="-1.024"))))
    assert not usable and "decimals or thousands" in why


@pytest.mark.parametrize(
    ("spellings", "is_used"),
    [
        ("Hounsfield Units|HOUNSFIELD_UNIT|Houndsfield|H.U.|hu|HU (Hounsfield)|CT number", True),
        ("Unspecified|Hounsfield-Einheiten", True),
        ("HU_MOD|Modified Hounsfield Unit|HU*|mg/ml|Z_EFF|EDW|100ug/cm3", False),
    ],
)
def test_a_rescale_type_in_words(spellings, is_used):
    for spelling in spellings.split("|"):
        usable, _ = rank_series(as_files(tiny_scan(RescaleType=spelling)))
        assert bool(usable) == is_used, spelling


def emptied(keyword):
    for image in tiny_scan():
        image, buffer = parse(saved(image)), io.BytesIO()
        setattr(image, keyword, "")
        pydicom.dcmwrite(buffer, image)
        yield buffer.getvalue()


@pytest.mark.parametrize("keyword", ["StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"])
def test_an_emptied_uid_is_named_as_the_cause(keyword, tmp_path, caplog):
    folder = write(emptied(keyword), tmp_path / "in")
    cause = f"12 DICOM images whose {keyword} is missing"
    with pytest.raises(HyoidError, match=f"{cause}.*anonymiser"), open_studies(folder):
        pass
    with pytest.raises(HyoidError, match=keyword) as raised:
        studies_in(next(emptied(keyword)), "The upload", 2**20)
    assert not isinstance(raised.value, NoStudyError)  # whose message an upload replaces

    (folder / "whole").write_bytes(saved(tiny_scan(1)[0]))
    with open_studies(folder) as studies:
        assert len(studies) == len(caplog.messages) == 1 and cause in caplog.text


def test_an_emptied_class_is_named_as_the_cause():
    _, why = rank_series(files_of(emptied("SOPClassUID")))
    assert why == ["series 2: SOPClassUID is missing or empty"]


def with_implicit_meta(image):
    content, meta = saved(image), DicomBytesIO()
    meta.is_implicit_VR = meta.is_little_endian = True
    read = parse(content).file_meta
    write_dataset(meta, read)
    return content[:132] + meta.getvalue() + content[144 + read.FileMetaInformationGroupLength :]


@pytest.mark.slow
def test_the_command_gives_one_line_for_each_study_and_no_flood(tmp_path):
    """In a process of its own, as what matters is that pydicom is imported after logging is set."""
    twelve_bit = multi_frame(stored_as(tiny_scan(), 12, False))
    misspelt = map(saved, tiny_scan(SpecificCharacterSet="ISO_IR 100"))
    contents = [
        *map(with_implicit_meta, tiny_scan()),
        by_dcmtk(twelve_bit, tmp_path, "dcmcjpeg", "+ee", "+un", "+bt"),
        *(each.replace(b"ISO_IR 100", b"LATIN ONE ") for each in misspelt),
        *map(with_commas, tiny_scan()),
        *map(saved, tiny_scan(PixelData=bytes(16 * 20 * 2 + 6))),
    ]
    command = "from node.cli.main import run; run()"
    arguments = "analyze", write(contents, tmp_path / "in"), "--out", tmp_path / "out"
    ran = subprocess.run(
        [sys.executable, "-c", command, *arguments], capture_output=True, text=True
    )
    assert (ran.returncode, ran.stderr) == (0, "")
    assert ran.stdout.count("no anatomy") == 4 and ran.stdout.count("JPEG Extended") == 1
