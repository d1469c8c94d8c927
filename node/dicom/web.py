"""A destination reached by DICOMweb: STOW-RS to store, QIDO-RS to ask, WADO-RS to fetch."""

import json
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from email.message import Message
from functools import partial

import httpx
from pydicom import Dataset

from node.base.http import HttpClient, HttpFailure, HttpReply, TlsFileError, deadline
from node.config.destinations import Destination
from node.config.sections import read_secret
from node.config.settings import Config
from node.dicom.peer import (
    CLASS_NOT_SUPPORTED,
    CONNECT_SECONDS,
    DUPLICATE,
    MOST_MATCHES,
    REPLY_SECONDS,
    TRANSFER_SECONDS,
    ClassRefusedError,
    NoQueriesError,
    NotAllowedError,
    OversizedStudyError,
    RefusedError,
    Send,
    SendError,
    TimedOutError,
    TransferError,
    UnreachableError,
    seconds_to_store,
)
from node.imaging import reading
from node.imaging.parsing import encode
from node.imaging.reading import text

DICOM_JSON = "application/dicom+json"
AS_STORED = 'multipart/related; type="application/dicom"; transfer-syntax=*'
MAX_REPLY_BYTES = 16 * 2**20
NO_SUCH_SERVICE = (404, 405, 501)
PARAMETER_REFUSED = (400, 404, 416, 422, 501)
ALREADY_STORED = (DUPLICATE, 45070)
"""45070 is Azure's code for a duplicate. Its 45071, for an unfinished store, is a failure."""


@dataclass(frozen=True)
class QidoPage:
    """One reply to a search, with its Warning header."""

    matches: list[Dataset]
    warning: str = ""

    @property
    def has_more(self) -> bool:
        """Looks for the old or new wording of PS3.18, since other warnings also have code 299."""
        return bool(_MORE.search(self.warning))


class WebPeer:
    """A `Peer` that speaks DICOMweb."""

    def __init__(self, config: Config, destination: Destination) -> None:
        self._tls = config.tls
        self._destination = destination

    def check(self) -> str:
        with self._client() as client:
            reply = _search(client, "studies", {"StudyInstanceUID": "2.25.0"})
        if (status := reply.status) in (200, 204):
            _page_in(reply)
            return "answers DICOMweb"
        if status == 404:
            raise SendError(
                "it answered HTTP 404: check its url. If the url is right, it has no QIDO-RS "
                "service, and the patient's identity is not rechecked with it"
            )
        if status not in NO_SUCH_SERVICE and (status == 401 or not 400 <= status < 500):
            raise SendError(_describe_status(status))
        return f"answers, with HTTP {status} to a search; `--send-test` shows whether it stores"

    @contextmanager
    def storing(self) -> Iterator[Send]:
        with self._client() as client:
            yield partial(_store, client)

    def find(self, query: Dataset) -> list[Dataset]:
        wanted = [f"{element.tag:08X}" for element in query if element.is_empty]
        params = {"includefield": ",".join(wanted)}
        path = f"studies/{query.StudyInstanceUID}/series"
        if query.QueryRetrieveLevel == "STUDY":
            path = "studies"
            keys = ("StudyInstanceUID", "PatientID", "ModalitiesInStudy", "StudyDate")
            params |= {key: found for key in keys if (found := reading.text(query, key))}
        elif query.QueryRetrieveLevel == "IMAGE":
            path += f"/{query.SeriesInstanceUID}/instances"
        with self._client() as client, deadline(REPLY_SECONDS):
            first = _page_in(_search(client, path, params))
            if "StudyInstanceUID" in params and len(first.matches) == 1 and not first.has_more:
                return first.matches
            return all_matches(first, partial(_further_page, client, path, params))

    def series(self, study_uid: str, series_uid: str, max_bytes: int) -> Iterator[bytes]:
        """Fetches the files of a series, in the transfer syntax that the PACS stores them in."""
        path, headers = f"studies/{study_uid}/series/{series_uid}", {"Accept": AS_STORED}
        with self._client() as client:
            reply = client.request("GET", path, TRANSFER_SECONDS, max_bytes, headers=headers)
        if reply.status in (401, 403, 405, 406, 501):
            raise NotAllowedError(f"it answered WADO-RS with HTTP {reply.status}: allow WADO-RS")
        if reply.status in (408, 429, 502, 503, 504):
            raise UnreachableError(_describe_status(reply.status))
        if reply.status != 200:
            raise TransferError(_describe_status(reply.status))
        return _parts_of(reply)

    def _client(self) -> closing[HttpClient]:
        """Reads the login's files each time, so that a secret can be replaced with no restart."""
        destination, tls = self._destination, self._tls
        headers, auth = {"Accept": DICOM_JSON}, None
        if destination.token_file:
            token = read_secret(destination.token_file, "its token_file", UnreachableError).strip()
            if not token.isascii():
                raise self._error_for(HttpFailure.INVALID_HEADER)
            headers["Authorization"] = f"Bearer {token}"
        if destination.user and (file := destination.password_file):
            auth = destination.user, read_secret(file, "its password_file", UnreachableError)
        try:
            client = HttpClient(
                self._error_for,
                ca_files=[destination.ca_file, tls.ca_file if tls else None],
                certificate=tls.certificate if tls else None,
                private_key=tls.private_key if tls else None,
                base_url=str(destination.url),
                headers=headers,
                auth=auth,
                timeout=httpx.Timeout(REPLY_SECONDS, connect=CONNECT_SECONDS),
            )
        except TlsFileError as error:
            raise UnreachableError(f"a certificate file for it cannot be used: {error}") from None
        return closing(client)

    def _error_for(self, failure: HttpFailure) -> SendError:
        match failure:
            case HttpFailure.TOO_LARGE:
                return OversizedStudyError("its answer is far too long: check its url")
            case HttpFailure.TIMEOUT:
                return TimedOutError("it did not finish its answer in time: see its log")
            case HttpFailure.UNTRUSTED_SERVER:
                return UnreachableError("its certificate is not trusted: set its ca_file")
            case HttpFailure.HANDSHAKE_REFUSED:
                return UnreachableError("it refused the TLS handshake: check tls.certificate")
            case HttpFailure.INVALID_HEADER:
                return UnreachableError("its token_file must hold the token and nothing else")
        kind = TimedOutError if failure == HttpFailure.CONNECT_TIMEOUT else UnreachableError
        url = self._destination.url
        return kind(f"no DICOMweb service answers at {url}: check its url, and the firewall")


def _store(client: HttpClient, result: Dataset) -> None:
    """Sends one instance in each request, so that the status belongs to that instance."""
    boundary = uuid.uuid4().hex
    kind = f'multipart/related; type="application/dicom"; boundary={boundary}'
    opening = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
    content = opening + encode(result) + f"\r\n--{boundary}--\r\n".encode()
    limits, headers = (seconds_to_store(len(content)), MAX_REPLY_BYTES), {"Content-Type": kind}
    reply = client.request("POST", "studies", *limits, content=content, headers=headers)
    try:
        answer = Dataset.from_json(reply.body)
    except reading.PARSE_ERRORS:
        answer = Dataset()
    for failure in reading.items(answer, "FailedSOPSequence"):
        reason = int(reading.number(failure, "FailureReason") or 0)
        named = reading.text(failure, "ReferencedSOPInstanceUID")
        if reason in ALREADY_STORED and named in ("", result.SOPInstanceUID):
            return
        error = ClassRefusedError if reason == CLASS_NOT_SUPPORTED else RefusedError
        raise error(f"it refused a result with reason 0x{reason:04X}: see its log")
    stored = reading.items(answer, "ReferencedSOPSequence")
    if (status := reply.status) not in (200, 202):
        raise (RefusedError if status < 500 else SendError)(_describe_status(status))
    # A login page, or a wrong address, can answer 200 too.
    if all(reading.text(e, "ReferencedSOPInstanceUID") != result.SOPInstanceUID for e in stored):
        raise SendError("its answer does not say that the result was stored: check its url")


def _search(client: HttpClient, path: str, params: Mapping[str, str | int]) -> HttpReply:
    return client.request("GET", path, REPLY_SECONDS, MAX_REPLY_BYTES, params=params)


def _further_page(
    client: HttpClient, path: str, params: dict[str, str], paging: dict[str, int]
) -> QidoPage | None:
    reply = _search(client, path, {**params, **paging})
    return None if reply.status in PARAMETER_REFUSED else _page_in(reply, is_first=False)


def _page_in(reply: HttpReply, is_first: bool = True) -> QidoPage:
    if reply.status in NO_SUCH_SERVICE and is_first:
        raise NoQueriesError(f"it has no QIDO-RS service (HTTP {reply.status})")
    if reply.status not in (200, 204):
        raise SendError(_describe_status(reply.status))
    kind, warning = reply.headers.get("Content-Type", ""), reply.headers.get("Warning", "")
    if not reply.body and (reply.status == 204 or not kind or "json" in kind.lower()):
        return QidoPage([], warning)
    with suppress(*reading.PARSE_ERRORS):
        if DICOM_JSON in kind.lower() and isinstance(matches := json.loads(reply.body), list):
            return QidoPage([Dataset.from_json(each) for each in matches], warning)
    raise SendError("its answer to a search is not DICOM JSON: is its url the DICOMweb root?")


def _parts_of(reply: HttpReply) -> Iterator[bytes]:
    """Splits a multipart reply into its files."""
    kind = Message()
    kind["Content-Type"] = reply.headers.get("Content-Type", "")
    if not (boundary := kind.get_boundary()):
        raise NotAllowedError("its answer to WADO-RS is not DICOM: is its url the DICOMweb root?")
    body, mark = reply.body, f"\r\n--{boundary}".encode()
    start = body.find(mark[2:]) + len(mark) - 2
    while not body.startswith(b"--", start):
        if not 0 <= (content := body.find(b"\r\n\r\n", start)) < (end := body.find(mark, start)):
            raise TransferError("its answer was cut short")
        yield body[content + 4 : end]
        start = end + len(mark)


def _describe_status(status: int) -> str:
    advice = "check its url, and its log"
    if status in (401, 403):
        advice = "check its login"
    elif status in (429, 503):
        advice = "it is busy; if this continues, see its log"
    return f"it answered HTTP {status}: {advice}"


KEYS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "PatientID", "IssuerOfPatientID")
INCOMPLETE = "it gives only a part of its answer to a search: raise its limit on results"
_MORE = re.compile(r"\b299\b.*(additional results|exceeded the maximum)", re.IGNORECASE)


Ask = Callable[[dict[str, int]], QidoPage | None]
"""Repeats the search with these paging parameters. It gives None if the server refuses them."""


def all_matches(first: QidoPage, ask: Ask) -> list[Dataset]:
    """Asks for pages until one is empty. Raises SendError if the matches may be incomplete."""
    page, found, seen = first, list(first.matches), _keys(first)
    while page.matches:
        following = ask({"offset": len(found)})
        if following is None and len(found) > len(first.matches):  # past the last page
            break
        if following is None or (keys := _keys(following)) == _keys(first):
            return _in_one_page(first, ask)
        if keys & seen:
            raise SendError("its answer to a search changed between two pages")
        if page.has_more and not keys:
            break
        page, found, seen = following, found + following.matches, seen | keys
        _require_an_end(found)
    if page.has_more:
        raise SendError(INCOMPLETE)
    return found


def _in_one_page(page: QidoPage, ask: Ask) -> list[Dataset]:
    """For a server that ignores `offset`: doubles `limit` until no more matches come."""
    while (larger := ask({"limit": 2 * len(page.matches)})) and _keys(larger) > _keys(page):
        page = larger
        _require_an_end(page.matches)
    if page.has_more:
        raise SendError(INCOMPLETE)
    return page.matches


def _require_an_end(found: list[Dataset]) -> None:
    if len(found) > MOST_MATCHES:
        raise SendError(f"its answer to a search has over {MOST_MATCHES} matches: check its url")


def _keys(page: QidoPage) -> set[tuple[str, ...]]:
    return {tuple(text(match, keyword) for keyword in KEYS) for match in page.matches}
