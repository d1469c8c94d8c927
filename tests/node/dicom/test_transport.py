"""What Hyoid changes in pynetdicom gives the same bytes as pynetdicom itself."""

import hashlib
import io
import socket
import struct
import threading
from contextlib import closing
from pathlib import Path
from unittest import mock

import psutil
import pynetdicom
import pytest
from driving import associate, wait_for
from pydicom import Dataset
from pydicom.uid import CTImageStorage
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.dsutils import decode, encode
from pynetdicom.events import Event
from samples import changed, tiny_scan
from stepped_node import SteppedNode

from node.dicom.sender import DimsePeer
from node.dicom.transport import provider
from node.dicom.transport.commands import StoreRequest
from node.storage.database.schema import Instance
from node.storage.holdings import location_of

RELIED_ON = ("acse", "association", "dimse", "dimse_messages", "dsutils", "dul", "fsm", "transport")
RELIED_ON += ("pdu", "presentation", "service_class")
ABORT = 7


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with SteppedNode(tmp_path_factory.mktemp("node")) as stepped:
        yield stepped


@pytest.fixture(scope="module")
def request_pdu(node):
    sent = []
    associate(node, evt_handlers=[(evt.EVT_DATA_SENT, lambda e: sent.append(e.data))]).release()
    return sent[0]


class Sender:
    """Packs its PDUs as it is told to."""

    def __init__(self, node, request_pdu, source="127.0.0.1"):
        address = "127.0.0.1", node.config.node.port
        self.link = socket.create_connection(address, 30, (source, 0))
        self.close = self.link.close
        self.greeting = self.exchange(request_pdu)

    def exchange(self, sent):
        self.link.sendall(sent)
        with self.link.makefile("rb") as answer:
            header = answer.read(6)
            return header + answer.read(int.from_bytes(header[2:]))


def pdu(*values):
    body = b"".join(struct.pack(">LBB", len(each) + 2, 1, kind) + each for kind, each in values)
    return struct.pack(">BxL", 4, len(body)) + body


def command_for(image, **changes):
    fields = {
        "CommandGroupLength": 0,
        "AffectedSOPClassUID": CTImageStorage,
        "CommandField": 1,
        "MessageID": 0x0A07,
        "Priority": 0,
        "CommandDataSetType": 1,
        "AffectedSOPInstanceUID": image.SOPInstanceUID,
    }
    return encode(changed([Dataset()], **fields | changes)[0], True, True)


def status_in(answer):
    return decode(io.BytesIO(answer[12:]), True, True).Status


def spooled(node, image):
    with node.store.database.reading() as session:
        held = session.get(Instance, (image.StudyInstanceUID, image.SOPInstanceUID))
    return held and node.store.spool.read(location_of(held))


def test_the_internals_are_those_that_the_changes_were_written_for():
    folder = Path(pynetdicom.__file__).parent
    sources = b"".join((folder / f"{name}.py").read_bytes() for name in RELIED_ON)
    found = pynetdicom.__version__, hashlib.sha256(sources).hexdigest()[:16]
    assert found == ("3.0.4", "7eff60e9fc7c5314"), (
        "read node/dicom/transport against the new source"
    )


@pytest.mark.parametrize("uid", ["1.2.34", "1.2.345"])
def test_however_an_instance_is_packed_it_is_kept_and_answered_alike(node, request_pdu, uid):
    (image,) = tiny_scan(1, SOPInstanceUID=uid)
    command, data = command_for(image), encode(image, False, True)
    moved = command_for(image, MoveOriginatorApplicationEntityTitle="A", MoveOriginatorMessageID=1)
    a, b, c = data[:100], data[100:500], data[500:]
    by_pynetdicom = [
        pdu((1, command[:20])) + pdu((3, command[20:])) + pdu((2, data)),
        pdu((3, command)) + pdu((0, a)) + pdu((0, b), (2, c)),
        pdu((3, command), (0, a)) + pdu((0, b), (2, c)),
    ]
    by_the_shortcut = [
        pdu((3, command)) + pdu((0, a)) + pdu((0, b)) + pdu((2, c)),
        pdu((3, command), (0, a)) + pdu((2, b + c)),
        pdu((3, moved), (2, data)),
    ]
    outcomes = set()
    with (
        closing(Sender(node, request_pdu)) as sender,
        mock.patch.object(
            Event, "encoded_dataset", autospec=True, side_effect=Event.encoded_dataset
        ) as long_way,
    ):
        for each in by_the_shortcut + by_pynetdicom:
            long_way.reset_mock()
            outcomes.add((sender.exchange(each), spooled(node, image)))
            assert long_way.called == (each in by_pynetdicom)
    ((answer, kept),) = outcomes
    assert status_in(answer) == 0 and kept.endswith(data)


def test_a_command_that_is_at_all_unusual_is_left_to_pynetdicom():
    (image,) = tiny_scan(1)
    usual = command_for(image)
    assert StoreRequest.read(usual).sop_instance == image.SOPInstanceUID.encode()
    changes = {"CommandField": 0x30, "CommandDataSetType": 0x101, "Priority": 3, "Status": 0}
    unusual = [command_for(image, **{keyword: value}) for keyword, value in changes.items()]
    unusual += [usual[:cut] for cut in range(len(usual))]
    unusual += [usual + b"\0", usual + usual[:12], b"\x08" + usual[1:]]
    assert not any(map(StoreRequest.read, unusual))


@pytest.mark.parametrize("ending", [pdu((2, b"abcd"))[:-1], struct.pack(">BxL", 9, 0)])
def test_nothing_is_kept_of_an_instance_that_ends_in_a_broken_pdu(node, request_pdu, ending):
    (image,) = tiny_scan(1)
    begun = pdu((3, command_for(image))) + pdu((0, encode(image, False, True)))
    ending = ending[:2] + (len(ending) - 6).to_bytes(4) + ending[6:]
    with closing(Sender(node, request_pdu)) as sender:
        assert sender.exchange(begun + ending)[0] == ABORT
    assert spooled(node, image) is None


def test_an_unexpected_error_fails_its_instance_alone_and_is_not_quoted(node, caplog):
    association, (first, second) = associate(node), tiny_scan(2)
    with mock.patch("node.ingest.reception.parse", side_effect=KeyError("a patient's name")):
        assert association.send_c_store(first).Status == 0xC211
    assert association.send_c_store(second).Status == 0
    association.release()
    assert "KeyError" in caplog.text and "a patient's name" not in caplog.text


def test_a_request_that_was_accepted_before_is_still_refused_from_elsewhere(node, request_pdu):
    senders = [Sender(node, request_pdu, f"127.0.0.{host}") for host in (1, 2, 1)]
    for each in senders:
        each.close()
    first, stranger, again = (each.greeting for each in senders)
    assert (first[0], stranger[0], again) == (2, 3, first)


@pytest.mark.slow
def test_no_step_waits_for_a_tick_and_nothing_is_left_open(node, monkeypatch):
    monkeypatch.setattr(provider, "TICK_SECONDS", 3600)
    node.start_archives("research")
    (image,) = tiny_scan(1, SOPClassUID="1.2.840.10008.5.1.4.1.1.7", PixelData=bytes(2**21))
    wait_for(lambda: not pynetdicom_threads(), 30)
    sockets = len(psutil.Process().net_connections("unix"))
    with DimsePeer(node.config, node.config.destinations[0]).storing() as send:
        send(image)
    for ending in ("release", "abort"):
        association = associate(node)
        assert association.send_c_echo().Status == 0
        getattr(association, ending)()
    wait_for(lambda: not pynetdicom_threads(), 30)
    assert len(psutil.Process().net_connections("unix")) <= sockets
    assert node.received("research")[0].PixelData == image.PixelData


def pynetdicom_threads():
    return [each for each in threading.enumerate() if isinstance(each, Association)]
