"""The listener parses a series' first slice, and skims the rest. Both must file a slice alike."""

import io
import random
from dataclasses import replace

import pytest
from ct_forms import saved
from pydicom import Dataset, uid
from samples import changed, tiny_scan

from node.ingest.reception import Filing
from node.ingest.skimming import skim

SYNTAXES = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
MARKERS = [b"\xfe\xff\x00\xe0", b"\xfe\xff\x0d\xe0", b"\xfe\xff\xdd\xe0", b"\xff" * 4, bytes(4)]


def nested(depth, is_undefined):
    item = changed([Dataset()], PatientID="another")[0]
    item.is_undefined_length_sequence_item = is_undefined
    if depth:
        item.ReferencedImageSequence = [nested(depth - 1, not is_undefined)]
        item["ReferencedImageSequence"].is_undefined_length = True
    return item


def encoded(syntax, depth=2, **attributes):
    (image,) = changed(tiny_scan(1), SpecificCharacterSet="ISO_IR 100", PatientID="Ü1")
    changed([image], StudyInstanceUID="1.2", SeriesInstanceUID="1.2.3", SOPInstanceUID="1.2.3.45")
    changed([image], **attributes)
    image.ReferencedStudySequence = [nested(depth, True), nested(0, False)]
    image["ReferencedStudySequence"].is_undefined_length = True
    image.OtherPatientIDsSequence = [nested(1, False)]
    image.private_block(0x19, "MAKER", create=True).add_new(1, "SQ", [nested(0, True)])
    image[0x00191001].is_undefined_length = True
    image.file_meta.TransferSyntaxUID = syntax
    image.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_slices_look_alike_unless_they_are_filed_apart(syntax):
    first, second = (skim(encoded(syntax, SOPInstanceUID=f"1.2.{k}")) for k in (7, 89))
    assert (first.sop_instance_uid, second.sop_instance_uid) == ("1.2.7", "1.2.89")
    assert first.filing == second.filing
    for keyword, other in {
        "PatientID": "Ü2",
        "SpecificCharacterSet": "ISO_IR 148",
        "StudyInstanceUID": "1.3",
        "SeriesInstanceUID": "",
        "Manufacturer": "Hyoid",
        "Modality": "OT",
    }.items():
        assert skim(encoded(syntax, **{keyword: other})).filing != first.filing, keyword


@pytest.mark.filterwarnings("ignore")
def test_what_is_unusual_is_left_to_the_parser():
    assert skim(encoded(uid.ExplicitVRLittleEndian, depth=70)) is None
    assert skim(encoded(uid.DeflatedExplicitVRLittleEndian)) is None
    assert skim(encoded(uid.ExplicitVRLittleEndian, SOPInstanceUID="1/../2")) is None
    assert skim(saved(tiny_scan(1)[0])[:600]) is None


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("syntax", SYNTAXES)
def test_however_a_slice_is_damaged_the_parser_agrees_with_what_is_skimmed(syntax):
    rng, sound = random.Random(0), encoded(syntax)
    looks, filing, passed = skim(sound).filing, Filing.of(sound), 0
    # The listener itself writes what comes before the data set.
    start, end = sound.index(b"\x08\x00\x05\x00"), sound.index(b"\xe0\x7f\x10\x00") + 12
    for _ in range(4000):
        content = bytearray(sound)
        for _ in range(rng.choice([1, 1, 2, 3])):
            at = rng.randrange(start, end)
            new = rng.choice([rng.randbytes(1), rng.randbytes(2), b"UN", b"SQ", *MARKERS])
            content[at : at + rng.choice([len(new), len(new), 0, 8])] = new
        if (skimmed := skim(bytes(content))) and skimmed.filing == looks:
            passed += 1
            expected = replace(filing, sop_instance_uid=skimmed.sop_instance_uid)
            assert Filing.of(bytes(content)) == expected
    assert 200 < passed < 3000
