"""What DICOMweb servers really answer, and which statuses mean that a result is stored."""

from contextlib import nullcontext

import pytest
from driving import gives
from ehr import scripted
from pacs import Pacs
from pydicom import Dataset
from samples import changed
from stepped_node import SteppedNode

from node.config.destinations import Destination
from node.config.settings import Config
from node.demo.peers import free_port
from node.dicom import queries
from node.dicom.peer import RefusedError, SendError
from node.dicom.sender import DimsePeer
from node.dicom.web import DICOM_JSON, WebPeer
from node.report.sample_results import sample_results

JSON = {"Content-Type": DICOM_JSON}
MORE = "299 pacs: There are 7 additional results that can be requested"
FORMERLY = '299 pacs: "The number of results exceeded the maximum supported by the server."'
FUZZY = "299 pacs: The fuzzymatching parameter is not supported."


def item(**attributes):
    return changed([Dataset()], **attributes)[0]


def web_peer(url):
    return WebPeer(Config(), Destination(name="web", url=url))


SERIES = [item(SeriesInstanceUID=f"1.3.{n}").to_json_dict() for n in range(25)]


def paging(usual=99, most=99, offset="kept", warning=None, past_the_end=204):
    """A server of `SERIES` that gives `usual` matches unless it is asked for more."""

    def reply(request):
        asked = {key: int(request.query[key][0]) for key in {"offset", "limit"} & {*request.query}}
        if offset == "refused" and "offset" in asked:
            return 400
        start = asked.get("offset", 0) * (offset == "kept")
        end = start + min(asked.get("limit", usual), most)
        if not SERIES[start:end]:
            return past_the_end
        return (
            200,
            SERIES[start:end],
            JSON | ({"Warning": warning} if warning and SERIES[end:] else {}),
        )

    return reply


@pytest.mark.parametrize(
    "server",
    [
        paging(),
        paging(usual=10, most=10),
        paging(usual=5, past_the_end=404),
        paging(usual=1, most=1, warning=MORE),
        paging(offset="ignored"),
        paging(offset="refused"),
        paging(usual=4, offset="ignored"),
        paging(usual=4, offset="refused", warning=MORE),
        lambda _: (200, SERIES, JSON | {"Warning": FUZZY}),
    ],
)
def test_a_search_gives_every_match_once(server):
    with scripted({}, otherwise=server) as (url, _):
        assert len(queries.series_sizes(web_peer(url), "1.2")) == len(SERIES)


def after_the_first(first, then):
    return lambda request: then if "offset" in request.query else first


@pytest.mark.parametrize(
    ("server", "fault"),
    [
        (paging(usual=10, most=10, offset="ignored", warning=MORE), "only a part"),
        (paging(usual=10, most=20, offset="refused", warning=FORMERLY), "only a part"),
        (after_the_first((200, SERIES, JSON | {"Warning": MORE}), 204), "only a part"),
        (after_the_first((200, SERIES, JSON), 503), "HTTP 503"),
        (after_the_first((200, SERIES[:9], JSON), (200, SERIES[5:], JSON)), "changed between"),
    ],
)
def test_a_part_of_a_search_is_an_error(server, fault):
    with scripted({}, otherwise=server) as (url, _), pytest.raises(SendError, match=fault):
        queries.series_sizes(web_peer(url), "1.2")


@pytest.mark.parametrize(
    ("reason", "is_ours", "is_stored"),
    [(45070, True, True), (0x0111, True, True), (45070, False, False), (45071, True, False)],
)
def test_already_stored_means_stored(reason, is_ours, is_stored):
    result = sample_results(False)[0]
    named = result.SOPInstanceUID if is_ours else "1.2"
    answer = item(FailedSOPSequence=[item(ReferencedSOPInstanceUID=named, FailureReason=reason)])
    with (
        scripted({"studies": (409, answer.to_json_dict(), JSON)}) as (url, seen),
        web_peer(url).storing() as send,
        nullcontext() if is_stored else pytest.raises(RefusedError),
    ):
        send(result)
    assert len(seen) == 1


def test_every_warning_to_a_c_store_means_stored():
    result = sample_results(False)[0]
    with Pacs(free_port(), 1) as pacs:
        there = Destination(name="pacs", ae_title="PACS", host="127.0.0.1", port=pacs.port)
        statuses = [0xB000, 0xB001, 0xB00E, 0xBFFF, 0xC000]
        pacs.status_for = lambda _: statuses.pop(0)
        with DimsePeer(Config(), there).storing() as send:
            for _ in range(4):
                send(result)
            with pytest.raises(RefusedError, match="0xC000"):
                send(result)


def test_only_a_server_with_no_search_service_goes_without_the_recheck(tmp_path, images):
    replies, posts = {}, []

    def studies(request):
        if "StudyInstanceUID" in request.query:
            return replies["search"]
        posts.append(request)
        return 409, item(FailedSOPSequence=[item(FailureReason=45070)]).to_json_dict(), JSON

    with scripted({"studies": studies}) as (url, _):
        web = f'[[destinations]]\nname = "web"\nurl = "{url}"\nresearch = true'
        with SteppedNode(tmp_path, web, names=[]) as node:
            node.send(images)
            node.worker.work_once()
            for replies["search"] in (
                *(302, 400, 401, 403, 408, 429, 500, 502, 503),
                (200, b"<html>", {"Content-Type": "text/html"}),
                (200, b"", {"Content-Type": "text/html"}),
                (200, b'[{"0020', JSON),
                (200, {}, JSON),
                (200, [], JSON | {"Content-Length": "99"}),
            ):
                node.deliver()
                assert posts == [], replies
                assert {"recheck_failed", "recheck_unreachable"} & set(node.status()["codes"])
            replies["search"] = 501
            node.deliver()
            assert (node.status()["state"], len(posts)) == ("delivered", 2)
            assert gives(node.status(), "recheck_no_queries", pacs="web", detail="QIDO-RS")
            assert "is not rechecked with it, as it has no QIDO-RS" in node.run("check").stdout
