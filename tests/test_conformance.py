"""docs/reference/conformance.md, against what a node negotiates."""

import re
from pathlib import Path

import pytest
from driving import associate
from pydicom.pixels import get_decoder
from pydicom.uid import UID
from pynetdicom import evt

from node.config.dicom import TlsSection
from node.config.settings import Config
from node.dicom import sender
from node.dicom.admission import Refusal
from node.dicom.peer import CLASS_NOT_SUPPORTED, means_stored
from node.imaging.frames import MULTI_FRAME_CLASSES
from node.ingest import reception

STATEMENT = (Path(__file__).parents[1] / "docs/reference/conformance.md").read_text()


def stated(heading, column, rows=""):
    """The quoted values in one column of the table under a heading."""
    section = STATEMENT.split(f"# {heading}\n")[1].split("\n#")[0]
    lines = (line for line in section.splitlines() if line.startswith("|") and rows in line)
    return [value for line in lines for value in re.findall("`(.+?)`", line.split("|")[column])]


def test_what_it_accepts(lone_node):
    node = lone_node("commitment = true")
    classes, syntaxes = stated("As acceptor", 2), stated("Transfer syntaxes decoded", 2)
    assert set(MULTI_FRAME_CLASSES) < set(stated("As acceptor", 2, "analysed"))
    for first in range(len(syntaxes)):
        offered = syntaxes[first:][::-1]
        association = associate(
            node, classes=["1.2.3.4", sender.STUDY_ROOT_FIND, *classes], syntaxes=offered
        )
        association.release()
        chosen = {e.abstract_syntax: e.transfer_syntax[0] for e in association.accepted_contexts}
        assert chosen["1.2.840.10008.5.1.4.1.1.2"] == syntaxes[first]
        assert first or set(chosen) == {"1.2.3.4", *classes}
        assert get_decoder(syntaxes[first]).is_available

    acceptor, defaults = association.acceptor, Config()
    assert stated("DICOM conformance statement", 2) == [
        acceptor.implementation_class_uid,
        acceptor.implementation_version_name[:6],
        defaults.node.ae_title,
        str(defaults.node.port),
        str(TlsSection.model_fields["port"].default),
        str(acceptor.maximum_length),
        str(defaults.limits.associations),
        str(defaults.limits.idle_seconds),
    ]


def test_what_it_proposes_and_asks(lone_node, images):
    node, proposed, asked = lone_node("commitment = true"), [], {}
    pacs = node.start_pacs(images=images)
    pacs.reports_at_once = True
    pacs.server.bind(
        evt.EVT_ACCEPTED, lambda e: proposed.extend(e.assoc.requestor.requested_contexts)
    )
    find = pacs.find

    def note_the_keys(event):
        asked[event.identifier.QueryRetrieveLevel] = {
            e.keyword for e in event.identifier if e.is_empty
        }
        return find(event)

    pacs.server.bind(evt.EVT_C_FIND, note_the_keys)
    assert node.process(images)["state"] == "delivered"
    assert {each.abstract_syntax for each in proposed} == set(stated("As requestor", 2))
    assert {tuple(e.transfer_syntax) for e in proposed} == {
        tuple(stated("Transfer syntaxes proposed", 2))
    }
    assert asked == {level: set(stated("Query keys", 2, level)) for level in ("STUDY", "SERIES")}


def test_its_statuses_and_refusals():
    def codes(*table):
        return {int(each, 16) for each in stated(*table)}

    given = {reception.SUCCESS, reception.OUT_OF_RESOURCES, reception.CANNOT_UNDERSTAND}
    assert codes("C-STORE statuses that Hyoid returns", 1) == given
    stored = codes("C-STORE statuses that Hyoid receives", 1, "| stored")
    assert {0xB000, 0xBFFF} <= stored  # the ends of a range
    assert stored | set(range(0xB000, 0xC000)) == set(filter(means_stored, range(2**16)))
    assert codes("C-STORE statuses that Hyoid receives", 1, "refused") == {CLASS_NOT_SUPPORTED}
    assert set(stated("Associations refused", 1)) == {str(each.value[1])[1:-1] for each in Refusal}


@pytest.mark.parametrize("heading", ["As acceptor", "As requestor"])
def test_each_class_has_its_own_name(heading):
    for uid in stated(heading, 2):
        (row,) = {line.split("|")[1] for line in STATEMENT.splitlines() if f"`{uid}`" in line}
        assert set(re.findall(r"\w+", row)) <= set(re.findall(r"\w+", UID(uid).name)), uid
