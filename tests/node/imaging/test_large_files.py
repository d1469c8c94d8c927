"""A large file is read in parts, from a folder or the spool, and gives what it would give whole."""

import random
from functools import partial

import numpy as np
import pytest
from ct_forms import by_dcmtk, by_pydicom, files_of, multi_frame, saved, slices_in
from pydicom import uid
from samples import phantom

from models.errors import HyoidError
from node.base import limits
from node.demo.scanner import scan
from node.imaging.folders import open_studies
from node.imaging.reading import DicomFile
from node.storage import identities, large_records
from node.storage.holdings import current_header
from node.storage.keys import DecryptionError, SiteKey
from node.storage.spool import Spool, SpoolEntry

ENTRY = SpoolEntry(
    **dict.fromkeys(set(SpoolEntry.model_fields) - {"received_at"}, "a"), received_at=1
)


@pytest.fixture(autouse=True)
def all_are_large(monkeypatch):
    monkeypatch.setattr(limits, "WHOLE_FILE_BYTES", 1000)
    monkeypatch.setattr(large_records, "CHUNK_BYTES", 2**12)


@pytest.fixture(scope="module")
def enhanced():
    return multi_frame(scan(phantom().ct)[30:42])


def never():
    pytest.fail("it was read whole")


def in_parts(content, read=never):
    return DicomFile(read, lambda start, count: content[start : start + count])


@pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.RLELossless]
)
def test_the_frames_are_those_of_the_whole_file(enhanced, syntax, tmp_path, monkeypatch):
    (tmp_path / "ct").write_bytes(by_pydicom(enhanced, syntax))
    monkeypatch.setattr("pathlib.Path.read_bytes", lambda _: never())
    with open_studies(tmp_path) as studies:
        found = slices_in(*studies.values())
    expected = enhanced.pixel_array[::-1].astype(int) - 1024
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    "encoder", [("dcmconv", "+tb"), ("dcmconv", "+td"), ("dcmcjpeg", "+e1", "+fs", "4")]
)
def test_an_unusual_layout_is_read_whole(enhanced, encoder, tmp_path):
    content = by_dcmtk(enhanced, tmp_path, *encoder)
    found = slices_in([in_parts(content, partial(bytes, content))])
    np.testing.assert_array_equal(found, slices_in(files_of([saved(enhanced)])))


def test_a_file_that_is_cut_short_is_refused(enhanced):
    content = saved(enhanced)[:-100]
    with pytest.raises(HyoidError, match="cannot be decoded, so the file may be cut short"):
        slices_in([in_parts(content, partial(bytes, content))])


def test_any_part_of_a_record_is_right_or_is_refused(tmp_path):
    rng, key = random.Random(0), SiteKey(bytes(32))
    spool, content = Spool(tmp_path, key), rng.randbytes(3 * 2**20 + 5)
    location = (writer := spool.new_segment()).append(ENTRY, content)
    read_part = spool.part_reader(location)
    assert spool.read(location) == content and spool.entry(location) == ENTRY
    for start in (0, len(content) - 9, len(content) + 9, *rng.sample(range(len(content)), 50)):
        count = rng.choice((1, 16, 10_000))
        assert read_part(start, count) == content[start : start + count]

    with (tmp_path / writer.name).open("r+b") as file:
        file.seek(2**20)
        file.write(b"damage")
    with pytest.raises(DecryptionError):  # after the record was found to be sound
        read_part(2**20 - 2000, 4000)
    with pytest.raises(DecryptionError):  # far from the damage
        spool.part_reader(location)(0, 1)
    assert [entry for entry, _ in spool.records(writer.name)] == [None]


def test_a_node_never_holds_it_whole_once_it_has_it(lone_node, monkeypatch):
    node = lone_node()
    node.start_archives()
    monkeypatch.setattr(Spool, "read", lambda *_: never())
    file = multi_frame(scan(phantom().ct))
    for _ in range(2):
        assert node.process([file])["state"] == "delivered"
    assert len(node.reports("research")) == 1
    header = current_header(node.store, file.StudyInstanceUID)
    assert header.PatientID == file.PatientID and "PerFrameFunctionalGroupsSequence" not in header
    assert identities.with_accession(node.store, file.AccessionNumber) == [file.StudyInstanceUID]
