"""Every request ends, and a peer that has just timed out is not asked again for every study."""

import copy
import ssl
import struct
import threading
import time

import pytest
import trustme
from dripping import DRIPS, GIVES_UP_AFTER, dripping
from driving import gives, studies, wait_for
from ehr import IDENTITY, condition, patient, read_from, scripted, searchset, settings
from pacs import Pacs
from pydicom import Dataset
from samples import changed
from stepped_node import SteppedNode

from node.analysis.chart_reader import ChartReader
from node.config.destinations import Destination
from node.config.settings import Config
from node.delivery.worker import DeliveryWorker
from node.demo import peers
from node.dicom import queries
from node.dicom.peer import TimedOutError
from node.dicom.sender import DimsePeer
from node.dicom.web import WebPeer
from node.fhir.signing import create_key_if_new
from node.report.sample_results import sample_results
from node.storage.database.schema import PacsState, ResultSet

FOUND = searchset(patient())


def allow(monkeypatch, seconds):
    for module in ("peer", "sender", "web"):
        monkeypatch.setattr(f"node.dicom.{module}.REPLY_SECONDS", seconds)


def dimse_peer(port):
    return DimsePeer(
        Config(), Destination(name="pacs", ae_title="PACS", host="127.0.0.1", port=port)
    )


@pytest.mark.parametrize("drip", DRIPS)
def test_a_dicomweb_reply_that_drips_is_ended(monkeypatch, drip):
    allow(monkeypatch, 0.3)
    monkeypatch.setattr("node.dicom.web.TRANSFER_SECONDS", 0.3)
    monkeypatch.setattr("node.dicom.peer.SLOWEST_BYTES_A_SECOND", 2**30)
    with dripping(*DRIPS[drip]) as (port, sent):
        peer = WebPeer(Config(), Destination(name="web", url=f"http://127.0.0.1:{port}"))
        with pytest.raises(TimedOutError):
            queries.owners(peer, "1.2")
        with pytest.raises(TimedOutError), peer.storing() as send:
            send(sample_results(False)[0])
        with pytest.raises(TimedOutError):
            peer.series("1.2", "1.3", 2**20)
    assert max(sent) < GIVES_UP_AFTER


@pytest.mark.parametrize("drip", DRIPS)
def test_a_fhir_reply_that_drips_is_an_outage(tmp_path, drip):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(ca_file := tmp_path / "ca.pem")
    with dripping(*DRIPS[drip], tls) as (port, sent):
        chart = read_from(f"https://127.0.0.1:{port}", timeout_seconds=0.2, ca_file=ca_file)
    assert chart.is_in_outage and "did not answer in time" in chart.detail
    assert 0 < max(sent) < GIVES_UP_AFTER


def test_a_token_that_drips_is_an_outage(tmp_path):
    create_key_if_new(tmp_path)
    login = {"method": "smart", "client_id": "hyoid", "private_key": tmp_path / "fhir-login.pem"}
    with dripping(*DRIPS["headers"]) as (port, sent), scripted({}) as (url, seen):
        login["token_url"] = f"http://127.0.0.1:{port}/token"
        chart = read_from(url, login=login, timeout_seconds=0.2)
    assert (chart.is_in_outage, seen, max(sent) < GIVES_UP_AFTER) == (True, [], True)


@pytest.mark.parametrize("kind", ["Condition", "Procedure", "MedicationRequest"])
def test_a_chart_of_endless_prompt_pages_is_an_outage(monkeypatch, kind):
    monkeypatch.setattr("node.analysis.chart_reader.TIMEOUTS_A_CHART", 0.1)

    def next_page(_):
        time.sleep(0.02)
        return searchset(following=kind)

    with scripted({"Patient": FOUND, "Condition": searchset(condition()), kind: next_page}) as (
        url,
        _,
    ):
        chart = read_from(url, max_pages=200)
    assert (chart.status, chart.is_in_outage) == ("unavailable", True)
    assert "the chart took over 1 seconds" in chart.detail


def test_a_timeout_at_a_search_that_may_be_refused_is_still_an_outage():
    done = threading.Event()

    def observations(request):
        return done.wait(5 * ("code:text" in request.query)) or searchset()

    chart = {"Patient": FOUND, "Condition": searchset(condition()), "Observation": observations}
    with scripted(chart) as (url, _):
        chart = read_from(url, timeout_seconds=0.5)
        done.set()
    assert chart.is_in_outage


def test_an_ehr_that_timed_out_is_left_alone_and_then_asked_again():
    is_well = threading.Event()
    with scripted({"Patient": lambda _: is_well.wait(30) and FOUND}) as (url, seen):
        read = ChartReader(settings(url, timeout_seconds=0.5))
        assert ([read(IDENTITY).is_in_outage for _ in range(3)], len(seen)) == ([True] * 3, 1)
        is_well.set()
        wait_for(lambda: read(IDENTITY).status == "matched")


def test_retry_after_outlasts_a_step_of_the_clock(monkeypatch):
    with scripted({"Patient": (429, b"", {"Retry-After": "600"})}) as (url, seen):
        read, tomorrow = ChartReader(settings(url)), time.time() + 86400
        read(IDENTITY)
        monkeypatch.setattr("time.time", lambda: tomorrow)
        assert (read(IDENTITY).is_in_outage, len(seen)) == (True, 1)


def test_endless_pending_responses_are_ended(monkeypatch):
    allow(monkeypatch, 0.3)
    sent = []

    def pending(event):
        while len(sent) < GIVES_UP_AFTER and event.assoc.is_established:
            sent.append(time.sleep(0.02))
            yield 0xFF00, changed([Dataset()], StudyInstanceUID="1.2")[0]

    with Pacs(peers.free_port(), 1, images=[]) as pacs:
        pacs.answers = pending
        with pytest.raises(TimedOutError, match="C-FIND"):
            queries.owners(dimse_peer(pacs.port), "1.2")
        assert len(sent) < GIVES_UP_AFTER


def test_an_acceptance_that_drips_is_ended(monkeypatch):
    monkeypatch.setattr("node.dicom.sender.CONNECT_SECONDS", 0.3)
    is_ended = pytest.raises(TimedOutError, match="no DICOM service answers")
    with dripping(struct.pack(">BxL", 2, 99999), b"\0") as (port, sent), is_ended:
        dimse_peer(port).check()
    assert max(sent) < GIVES_UP_AFTER


def test_a_response_that_drips_is_ended(monkeypatch):
    allow(monkeypatch, 0.3)
    sent = []

    def drip(event):
        connection = event.assoc.dul.socket.socket
        connection.sendall(struct.pack(">BxL", 4, 99999))
        while len(sent) < GIVES_UP_AFTER:
            connection.sendall(b"\0")
            sent.append(time.sleep(0.02))
        yield 0, None

    with Pacs(peers.free_port(), 1, images=[]) as pacs:
        pacs.answers = drip
        with pytest.raises(TimedOutError):
            queries.owners(dimse_peer(pacs.port), "1.2")
        assert len(sent) < GIVES_UP_AFTER


def of_study(images, number):
    return changed(copy.deepcopy(images), StudyInstanceUID=f"1.2.{number}")


def pass_time(node, seconds):
    with node.store.database.writing() as session:
        for row in session.query(PacsState).where(PacsState.ask_again_at > 0):
            row.ask_again_at -= seconds
        for row in session.query(ResultSet):
            row.retry_at -= seconds


def send_what_is_due(node):
    """Without the hurry of `node.deliver`, which ends every pause."""
    for destination in node.config.destinations:
        while DeliveryWorker(node.config, node.store, destination).deliver_once():
            pass
    return {each["study_uid"]: each["state"] for each in studies(node.config_path)}


def test_a_stalled_pacs_is_asked_once_and_holds_up_its_own_studies_alone(
    tmp_path, images, monkeypatch
):
    allow(monkeypatch, 1)
    monkeypatch.setattr("node.delivery.pacs_queries.PAUSE_SECONDS", 600)
    monkeypatch.setattr("node.delivery.pacs_queries.PATIENCE_SECONDS", 0)
    with SteppedNode(tmp_path) as node:
        own, research = node.start_pacs("clinical", images=[]), node.start_pacs("research")
        node.config.sources[0].archive, own.slow_finds = "clinical", 60
        for number in (1, 2):
            node.send(of_study(images, number))
            assert node.worker.work_once()
        assert (set(send_what_is_due(node).values()), own.finds) == ({"sending"}, 1)
        assert gives(studies(node.config_path)[0], "recheck_unreachable", pacs="clinical")

        node.config.sources[0].archive = None  # as for a sender that has another PACS
        node.send(of_study(images, 3))
        node.worker.work_once()
        with node.store.database.writing() as session:
            for row in session.query(ResultSet).where(ResultSet.attempts > 0):
                row.retry_at += 600
        assert (send_what_is_due(node)["1.2.3"], own.finds) == ("delivered", 1)

        node.config.sources[0].archive, own.slow_finds = "clinical", 0
        pass_time(node, 1000)
        wait_for(
            lambda: pass_time(node, 10) or set(send_what_is_due(node).values()) == {"delivered"}
        )
        assert len(research.files) == 6


def test_a_pacs_that_stalls_at_storing_is_not_tried_for_every_study(lone_node, images, monkeypatch):
    node = lone_node()
    pacs = node.start_pacs()
    for number in (1, 2):
        node.send(of_study(images, number))
        node.worker.work_once()
    pacs.slow_stores = 60
    with monkeypatch.context() as patch:
        allow(patch, 0.3)
        send_what_is_due(node)
    reasons = sorted(
        (each["reason"] for each in studies(node.config_path)), key=lambda text: "C-STORE" in text
    )
    assert "will be tried again shortly" in reasons[0]
    assert "did not finish a C-STORE" in reasons[1]
    pacs.slow_stores = 0
    pass_time(node, 31)
    assert set(send_what_is_due(node).values()) == {"delivered"}


def test_a_release_ends_though_a_commitment_report_was_being_served(lone_node):
    node = lone_node()
    node.start_pacs()
    peer = DimsePeer(node.config, node.config.destinations[0])

    def release_after_a_report():
        with peer.associate(()) as link:
            link.association._reactor_checkpoint.clear()
            wait_for(lambda: link.association._is_paused)
            link.association._is_paused = False  # as the report's own thread leaves it

    (releasing := threading.Thread(target=release_after_a_report, daemon=True)).start()
    releasing.join(30)
    assert not releasing.is_alive()
