"""Small files that ask for gigabytes, read by a process that has 200 MiB to spare."""

import json
import struct
import subprocess
import sys
import zipfile
import zlib
from functools import partial

import capped
import nibabel
import numpy as np
import pytest
from ct_forms import by_dcmtk, by_pydicom, files_of, multi_frame, saved
from pydicom import uid
from pydicom.encaps import encapsulate
from samples import changed, save_dicom, tiny_scan

from models.errors import HyoidError
from node.demo.scanner import photograph
from node.imaging import folders, parsing, series_choice
from node.imaging.parsing import LimitError, parse

SPARE_MIB = 200
ITEM, UNDEFINED = b"\xfe\xff\x00\xe0", b"\xff" * 4
CONTENT_SEQUENCE = b"\x40\x00\x30\xa7SQ\0\0"
PIXEL_DATA = b"\xe0\x7f\x10\x00OW\0\0"
END_OF_ITEM_AND_SEQUENCE = b"\xfe\xff\x0d\xe0\0\0\0\0\xfe\xff\xdd\xe0\0\0\0\0"


def with_zeros(start, mib, window=-zlib.MAX_WBITS):
    """Deflated. After a full flush a block stands alone, so one can be repeated."""
    deflater = zlib.compressobj(wbits=window)
    head, block = (
        deflater.compress(each) + deflater.flush(zlib.Z_FULL_FLUSH)
        for each in (start, bytes(2**20))
    )
    return head + block * mib + deflater.flush()


def header_only():
    (image,) = tiny_scan(1)
    del image.PixelData
    return image


def deflated(mib):
    content = by_pydicom(header_only(), uid.DeflatedExplicitVRLittleEndian)
    start = 144 + parse(content).file_meta.FileMetaInformationGroupLength
    pixel_data = PIXEL_DATA + struct.pack("<I", mib * 2**20)
    body = zlib.decompress(content[start:], -zlib.MAX_WBITS)
    return content[:start] + with_zeros(body + pixel_data, mib)


def nested(depth, has_lengths):
    body = b""
    for _ in range(depth):
        if has_lengths:
            lengths = [struct.pack("<I", len(body) + more) for more in (8, 0)]
            body = CONTENT_SEQUENCE + lengths[0] + ITEM + lengths[1] + body
        else:
            body = CONTENT_SEQUENCE + UNDEFINED + ITEM + UNDEFINED + body + END_OF_ITEM_AND_SEQUENCE
    return saved(multi_frame(tiny_scan())).replace(PIXEL_DATA, body + PIXEL_DATA)


def many_items():
    items = (ITEM + bytes(4)) * 600_000
    return saved(header_only()) + CONTENT_SEQUENCE + struct.pack("<I", len(items)) + items


def claiming(**attributes):
    return saved(*changed([multi_frame(tiny_scan())], **attributes))


def square_ct():
    images = tiny_scan()
    for image in images:
        image.set_pixel_data(np.zeros((40, 40), np.uint16), "MONOCHROME2", 16)
    return multi_frame(images)


def enlarged(content, before, size):
    """Each codestream says 60,000 x 60,000, and the DICOM header still 40 x 40."""
    stated, huge = (before + struct.pack(size, side, side) for side in (40, 60_000))
    assert content.count(stated) == 12
    return content.replace(stated, huge)


def with_codestream(syntax, codestream):
    file = parse(by_pydicom(square_ct(), syntax))
    file.PixelData = encapsulate([codestream] * 12)
    return saved(file)


def huge_photograph():
    (image,) = photograph([np.zeros((8, 8, 3), np.uint8)])
    image = parse(by_pydicom(image, uid.RLELossless))
    return saved(*changed([image], Rows=60_000, Columns=60_000))


def zipped(path, mib, stated_mib, members=1):
    with zipfile.ZipFile(path, "w") as archive:
        for number in range(members):
            archive.writestr(str(number), with_zeros(b"", mib))
            member = archive.infolist()[-1]  # the directory is written from this, on closing
            member.compress_type, member.file_size = zipfile.ZIP_DEFLATED, stated_mib * 2**20
    return path.read_bytes()


def nifti(shape, mib, dtype=np.int16, extension_mib=0):
    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    header.set_data_dtype(dtype)
    header.set_sform(np.eye(4), code=1)
    header.set_data_offset(352 + extension_mib * 2**20)
    extension = struct.pack("<iii", 1, extension_mib * 2**20, 0) if extension_mib else bytes(4)
    return with_zeros(header.binaryblock + extension, mib, window=16 + zlib.MAX_WBITS)


EXPECTED = {
    "sound": "read (16, 20)",
    "frames": "10,001 frames in a file, and the limit is 10,000",
    "pixels": "pixels in a file, and the limit is 4,000,000,000",
    "side": "the limit is 2048 x 2048",
    "photograph": "over 64 megapixels, the limit",
    "jpeg": "60000 x 60000 x 1 samples, but its header states 40 x 40 x 1",
    "jpeg-ls": "60000 x 60000 x 1 samples",
    "jpeg-2000": "60000 x 60000 x 1 samples",
    "endless-jp2": "cannot be decoded",
    "rle": "over twice its size in RLE data, the limit",
    "deflated": "inflates to over 512 MiB, the limit",
    "nested-to-the-limit": "read (16, 20)",
    "nested-past-the-limit": "nested over 64 deep",
    "nested-with-lengths": "nested over 64 deep",
    "items": "over 500,000 sequence items, the limit",
    "zeros": "over 50,000 fields, the limit",
    "ratio.zip": "over 100 times its size, the limit",
    "total.zip": "over 64 GiB, the limit",
    "file.zip": "over 2 GiB, which is the limit",
    "understated.zip": "is damaged",
    "voxels.nii.gz": "voxels, and the limit is 800,000,000",
    "bytes.nii.gz": "over 4 GiB, the limit",
    "hollow.nii.gz": "shorter than its header says",
    "extension.nii.gz": "read (8, 8)",
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    a_zip = partial(zipped, folder / "scratch")
    contents = {
        "sound": by_pydicom(multi_frame(tiny_scan()), uid.DeflatedExplicitVRLittleEndian),
        "frames": claiming(NumberOfFrames=10_001),
        "pixels": claiming(NumberOfFrames=1000, Rows=2048, Columns=2048),
        "side": claiming(Rows=60_000),
        "photograph": huge_photograph(),
        "jpeg": enlarged(by_dcmtk(square_ct(), folder, "dcmcjpeg"), b"\xc3\0\x0b\x10", ">HH"),
        "jpeg-ls": enlarged(by_pydicom(square_ct(), uid.JPEGLSLossless), b"\xf7\0\x0b\x10", ">HH"),
        "jpeg-2000": enlarged(by_pydicom(square_ct(), uid.JPEG2000Lossless), b"\x29\0\0", ">II"),
        "endless-jp2": with_codestream(uid.JPEG2000Lossless, b"\0\0\0\x0cjP  " + bytes(64)),
        "rle": with_codestream(uid.RLELossless, struct.pack("<3I52x", 2, 64, 66) + b"\x81" * 9000),
        "deflated": deflated(2000),
        "nested-to-the-limit": nested(64, has_lengths=True),
        "nested-past-the-limit": nested(65, has_lengths=True),
        "nested-with-lengths": nested(3000, has_lengths=True),
        "items": many_items(),
        "zeros": saved(header_only()) + CONTENT_SEQUENCE + UNDEFINED + bytes(2**24),
        "ratio.zip": a_zip(1000, 1000),
        "total.zip": a_zip(1, 2000, members=40),
        "file.zip": a_zip(25_000, 2100),
        "understated.zip": a_zip(1000, 1),
        "voxels.nii.gz": nifti((1024, 1024, 1000), 2000),
        "bytes.nii.gz": nifti((1024, 1024, 600), 4800, np.float64),
        "hollow.nii.gz": nifti((512, 512, 2000), 1),
        "extension.nii.gz": nifti((8, 8, 8), 251, extension_mib=250),
    }
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    command = [sys.executable, capped.__file__, str(SPARE_MIB), *contents]
    return json.loads(subprocess.check_output(command, cwd=folder, timeout=300))


@pytest.mark.parametrize("name", EXPECTED)
def test_the_limit_is_named_and_the_memory_never_taken(outcomes, name):
    assert EXPECTED[name] in outcomes[name]


@pytest.mark.parametrize("depth", [65, 3000])
def test_nesting_with_no_lengths_is_refused_too(depth):
    with pytest.raises(LimitError, match="nested over 64 deep"):
        parse(nested(depth, has_lengths=False))


def test_a_header_may_have_more_fields_for_its_items_but_not_without_end(monkeypatch):
    items = (ITEM + UNDEFINED + b"\x08\0\0\1SH\2\0AB" * 20 + END_OF_ITEM_AND_SEQUENCE[:8]) * 1500
    end = END_OF_ITEM_AND_SEQUENCE[8:]
    content = saved(header_only()) + CONTENT_SEQUENCE + UNDEFINED + items + end
    assert len(parse(content).ContentSequence) == 1500
    monkeypatch.setattr(parsing, "MAX_HEADER_FIELDS", 55_000)
    with pytest.raises(LimitError, match="over 55,000 fields"):
        parse(content)


def test_a_file_over_a_limit_is_left_out_alone(tmp_path, caplog):
    (save_dicom(tiny_scan(), tmp_path) / "deep").write_bytes(nested(65, has_lengths=True))
    assert capped.outcome(tmp_path) == "read (16, 20)"
    assert "nested over 64 deep" in caplog.text


@pytest.mark.parametrize("limit", ["MAX_STUDY_INSTANCES", "MAX_ZIP_MEMBERS"])
def test_files_are_counted(limit, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for image in tiny_scan(12):
            archive.writestr(image.SOPInstanceUID, saved(image))
    monkeypatch.setattr(folders, limit, 12)
    assert capped.outcome(tmp_path / "a.zip") == "read (16, 20)"
    monkeypatch.setattr(folders, limit, 11)
    with pytest.raises(HyoidError, match=r"over 11 \w+, the limit"):
        capped.outcome(tmp_path / "a.zip")


def test_slices_are_counted(monkeypatch):
    monkeypatch.setattr(series_choice, "MAX_SLICES", 11)
    _, reasons = series_choice.rank_series(files_of(map(saved, tiny_scan(12))))
    assert reasons == ["series 2: 12 slices, and the limit is 11"]


def test_a_zip_whose_expansion_cannot_be_bounded_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("a", saved(multi_frame(tiny_scan())))
    with pytest.raises(HyoidError, match="unpack it"):
        capped.outcome(tmp_path / "a.zip")
