"""Senders that are many, slow, silent or excessive, and instances that are not CT."""

import io
import resource
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from driving import associate, hyoid, studies, wait_for, write_config
from pydicom import Dataset
from pydicom.uid import (
    CTImageStorage,
    MediaStorageDirectoryStorage,
    RTStructureSetStorage,
    XRayRadiationDoseSRStorage,
)
from pynetdicom import _config
from pynetdicom.dsutils import encode
from samples import changed, save_dicom, tiny_scan

from node.base.processes import ManagedProcess
from node.config.settings import load_config
from node.demo.peers import free_port
from node.ingest.listener import listen
from node.report.header import new_uid
from node.storage.queues import jobs

PRIVATE_CLASS = "1.3.12.2.1107.5.9.1"


def another_kind(image, sop_class, modality):
    other = changed([Dataset()], SOPClassUID=sop_class, Modality=modality)[0]
    other.SOPInstanceUID, other.SeriesInstanceUID = new_uid(), new_uid()
    other.StudyInstanceUID, other.PatientID = image.StudyInstanceUID, image.PatientID
    other.ensure_file_meta()
    other.file_meta.TransferSyntaxUID = image.file_meta.TransferSyntaxUID
    return other


def statuses(association, images):
    return [association.send_c_store(each).get("Status") for each in images]


def test_other_kinds_of_file_do_not_spoil_the_ct(lone_node, images, tmp_path, monkeypatch):
    node = lone_node()
    pacs = node.start_pacs()
    kinds = {
        XRayRadiationDoseSRStorage: "SR",
        RTStructureSetStorage: "RTSTRUCT",
        PRIVATE_CLASS: "OT",
    }
    others = [another_kind(images[0], *kind) for kind in kinds.items()]
    directory = another_kind(images[0], MediaStorageDirectoryStorage, "")
    del directory.StudyInstanceUID
    (broken,) = save_dicom(tiny_scan(1), tmp_path / "broken").iterdir()
    content = broken.read_bytes()
    broken.write_bytes(content[: content.index(b"\x08\x00\x08\x00CS")] + b"\xff" * 999)
    monkeypatch.setattr(_config, "STORE_SEND_CHUNKED_DATASET", True)  # sent as it is, unread

    association = associate(node, classes=[CTImageStorage, MediaStorageDirectoryStorage, *kinds])
    assert statuses(association, [*others, directory, broken]) == [0, 0, 0, 0xC000, 0xC000]
    assert set(statuses(association, images)) == {0}
    association.release()
    wait_for(lambda: not node.open_associations())
    node.go_on()
    assert (node.status()["instances"], pacs.modalities) == (len(images) + 3, ["SR", "OT"])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("keyword", ["SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID"])
@pytest.mark.parametrize("uid", ["1." + "2" * 80, "../../escape", ""])
def test_a_bad_uid_fails_alone_and_names_no_file(node, monkeypatch, keyword, uid):
    bad, good = tiny_scan(2)
    setattr(bad, keyword, uid)
    association = associate(node)
    send = association.dimse.send_msg

    def as_it_is(request, context):  # pynetdicom would refuse to send it
        monkeypatch.undo()
        request._affected_sop_instance_uid = uid or "1"
        request.DataSet = io.BytesIO(encode(bad, False, True))
        send(request, context)

    monkeypatch.setattr(association.dimse, "send_msg", as_it_is)
    assert statuses(association, [good, good]) == [0xC000, 0]
    association.release()
    assert len(node.store.spool.segment_sizes()) == node.status()["instances"] == 1


def test_interleaved_studies_and_one_association_a_file_each_make_one_study(node):
    first, second = tiny_scan(), tiny_scan()
    shared = associate(node)
    statuses(shared, [each for pair in zip(first[:6], second[:6], strict=True) for each in pair])
    for image in first[6:]:
        single = associate(node)
        statuses(single, [image])
        single.release()
    assert jobs.claim_settled_study(node.store, 0) is None
    shared.abort()
    wait_for(lambda: not node.open_associations())
    assert sorted(each["instances"] for each in studies(node.config_path)) == [6, 12]
    assert node.worker.work_once() and node.worker.work_once() and not node.worker.work_once()


def test_associations_are_refused_at_the_limit_alone_and_never_for_health_checks(lone_node):
    node = lone_node("[limits]\nassociations = 17")
    address = "127.0.0.1", node.config.node.port
    silent = [socket.create_connection(address) for _ in range(300)]
    with socket.create_connection(address) as web:
        web.sendall(b"GET / HTTP/1.0\r\n\r\n")
    with ThreadPoolExecutor(17) as pool:
        senders = list(pool.map(lambda _: associate(node), range(17)))
    assert all(each.is_established for each in senders)
    refusal = associate(node).acceptor.primitive
    assert (refusal.result_str, refusal.reason_str) == (
        "Rejected Transient",
        "Local limit exceeded",
    )
    assert silent[0].recv(1) == b""
    for each in silent:
        each.close()
    for each in senders:
        each.release()


def test_a_sender_that_falls_silent_is_cut_off_and_its_study_goes_on(lone_node):
    node = lone_node("[limits]\nidle_seconds = 1")
    idle, stalled = associate(node), associate(node)
    statuses(idle, tiny_scan(1))
    statuses(stalled, tiny_scan(1))
    stalled.dul.socket.socket.sendall(struct.pack(">BBL", 4, 0, 5000) + b"half a PDU")
    wait_for(lambda: idle.is_aborted and stalled.is_aborted and not node.open_associations(), 30)
    assert jobs.claim_settled_study(node.store, 0)


def test_an_instance_or_a_study_over_its_limit_is_refused_and_the_rest_is_taken(lone_node):
    node = lone_node("[limits]\ninstance_megabytes = 2\nstudy_instances = 2")
    large, *small = tiny_scan(4)
    association = associate(node)
    for size in (2**21, 2**23):
        large.PixelData = bytes(size)
        assert statuses(association, [large]) == [0xA700]
    assert statuses(association, [*small, small[0]]) == [0, 0, 0xA700, 0]
    association.dul.socket.socket.sendall(struct.pack(">BBL", 4, 0, 2**32 - 1))
    wait_for(lambda: association.is_aborted, 30)
    assert node.status()["instances"] == 2


def test_a_disk_that_is_nearly_full_refuses_until_there_is_room(node):
    association, (image,) = associate(node), tiny_scan(1)
    node.config.limits.free_megabytes = (node.store.free_bytes() >> 20) * 2
    assert (statuses(association, [image]), node.store.spool.segment_sizes()) == ([0xA700], {})
    node.config.limits.free_megabytes = 1
    assert statuses(association, [image]) == [0]
    association.release()


def test_an_endless_instance_is_refused_within_a_memory_cap(tmp_path):
    config = write_config(tmp_path, port := free_port(), extra="[limits]\ninstance_megabytes = 16")
    hyoid("init", tmp_path)
    listener = ManagedProcess(listen, load_config(config))
    try:
        listener.has_answered(None)
        association, (large, small) = associate(None, port=port), tiny_scan(2)
        assert statuses(association, [small]) == [0]
        process = psutil.Process(listener._process.pid)
        cap = process.memory_info().data + 128 * 2**20
        process.rlimit(resource.RLIMIT_DATA, (cap, cap))
        large.PixelData = bytes(400 * 2**20)
        assert statuses(association, [large, small]) == [0xA700, 0]
        association.release()
    finally:
        listener.end()
