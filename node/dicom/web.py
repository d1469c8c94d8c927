"""A destination reached by DICOMweb: STOW-RS to store, QIDO-RS to ask, WADO-RS to fetch."""

import json
import ssl
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from email.message import Message
from functools import partial
from pathlib import Path
from typing import Any

import httpx
from pydicom import Dataset

from node.base import http
from node.base.http import HttpReply
from node.config.dicom import Destination
from node.config.settings import Config
from node.dicom import qido
from node.dicom.peer import (
    CLASS_NOT_SUPPORTED,
    CONNECT_SECONDS,
    DUPLICATE,
    REPLY_SECONDS,
    TRANSFER_SECONDS,
    ClassRefusedError,
    NoQueriesError,
    NotAllowedError,
    RefusedError,
    Send,
    SendError,
    TimedOutError,
    TooLargeError,
    TransferError,
    UnreachableError,
    seconds_to_store,
)
from node.imaging import reading
from node.imaging.parsing import encode

DICOM_JSON = "application/dicom+json"
AS_STORED = 'multipart/related; type="application/dicom"; transfer-syntax=*'
MOST_REPLY_BYTES = 16 * 2**20
NO_SUCH_SERVICE = (404, 405, 501)
PARAMETER_REFUSED = (400, 404, 416, 422, 501)
ALREADY_STORED = (DUPLICATE, 45070)
"""The second is Azure's. Its 45071, for a store that is under way or broke off, is a failure."""


class WebPeer:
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
                "it answered HTTP 404: check its url. If that is right, it has no QIDO-RS service, "
                "and the patient's identity is not rechecked with it"
            )
        if status not in NO_SUCH_SERVICE and (status == 401 or not 400 <= status < 500):
            raise SendError(_in_words(status))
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
            path, keys = "studies", ("StudyInstanceUID", "PatientID")
            params |= {key: found for key in keys if (found := reading.text(query, key))}
        elif query.QueryRetrieveLevel == "IMAGE":
            path += f"/{query.SeriesInstanceUID}/instances"
        with self._client() as client, http.deadline(REPLY_SECONDS):
            first = _page_in(_search(client, path, params))
            if "StudyInstanceUID" in params and len(first.matches) == 1 and not first.has_more:
                return first.matches
            return qido.all_matches(first, partial(_further_page, client, path, params))

    def series(self, study_uid: str, series_uid: str, most_bytes: int) -> Iterator[bytes]:
        """Its files, as they are stored."""
        path, headers = f"studies/{study_uid}/series/{series_uid}", {"Accept": AS_STORED}
        with self._client() as client:
            reply = _exchange(client, "GET", path, TRANSFER_SECONDS, most_bytes, headers=headers)
        if reply.status in (401, 403, 405, 406, 501):
            raise NotAllowedError(f"it answered WADO-RS with HTTP {reply.status}: allow that there")
        if reply.status in (408, 429, 502, 503, 504):
            raise UnreachableError(_in_words(reply.status))
        if reply.status != 200:
            raise TransferError(_in_words(reply.status))
        return _parts_of(reply)

    def _client(self) -> httpx.Client:
        """Files are read each time, so that a secret can be replaced with no restart."""
        destination, headers, auth = self._destination, {"Accept": DICOM_JSON}, None
        try:
            if destination.token_file:
                headers["Authorization"] = f"Bearer {_secret(destination.token_file).strip()}"
            if destination.user and destination.password_file:
                auth = destination.user, _secret(destination.password_file)
            return http.new_client(
                self._trust(),
                base_url=str(destination.url),
                headers=headers,
                auth=auth,
                timeout=httpx.Timeout(REPLY_SECONDS, connect=CONNECT_SECONDS),
            )
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or "not text"
            raise UnreachableError(
                f"its login or certificate file cannot be used: {cause}"
            ) from None

    def _trust(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        if self._destination.ca_file:
            context.load_verify_locations(self._destination.ca_file)
        if self._tls:
            context.load_verify_locations(self._tls.ca_file)
            context.load_cert_chain(self._tls.certificate, self._tls.private_key, password="")
        return context


def _store(client: httpx.Client, result: Dataset) -> None:
    """One instance a request, so that the status is that instance's own."""
    boundary = uuid.uuid4().hex
    kind = f'multipart/related; type="application/dicom"; boundary={boundary}'
    opening = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
    content = opening + encode(result) + f"\r\n--{boundary}--\r\n".encode()
    seconds, headers = seconds_to_store(len(content)), {"Content-Type": kind}
    reply = _exchange(client, "POST", "studies", seconds, content=content, headers=headers)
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
        raise (RefusedError if status < 500 else SendError)(_in_words(status))
    # A login page, or a wrong address, can answer 200 too.
    if all(reading.text(e, "ReferencedSOPInstanceUID") != result.SOPInstanceUID for e in stored):
        raise SendError("its answer does not say that the result was stored: check its url")


def _search(client: httpx.Client, path: str, params: Mapping[str, str | int]) -> HttpReply:
    return _exchange(client, "GET", path, REPLY_SECONDS, params=params)


def _further_page(
    client: httpx.Client, path: str, params: dict[str, str], paging: dict[str, int]
) -> qido.QidoPage | None:
    reply = _search(client, path, {**params, **paging})
    return None if reply.status in PARAMETER_REFUSED else _page_in(reply, is_first=False)


def _page_in(reply: HttpReply, is_first: bool = True) -> qido.QidoPage:
    if reply.status in NO_SUCH_SERVICE and is_first:
        raise NoQueriesError(f"it has no QIDO-RS service (HTTP {reply.status})")
    if reply.status not in (200, 204):
        raise SendError(_in_words(reply.status))
    kind, warning = (reply.headers.get(each, "") for each in ("Content-Type", "Warning"))
    if not reply.body and (reply.status == 204 or not kind or "json" in kind.lower()):
        return qido.QidoPage([], warning)
    with suppress(*reading.PARSE_ERRORS):
        if DICOM_JSON in kind.lower() and isinstance(matches := json.loads(reply.body), list):
            return qido.QidoPage([Dataset.from_json(each) for each in matches], warning)
    raise SendError("its answer to a search is not DICOM JSON: is its url the DICOMweb root?")


def _parts_of(reply: HttpReply) -> Iterator[bytes]:
    kind = Message()
    kind["Content-Type"] = reply.headers.get("Content-Type", "")
    if not (boundary := kind.get_boundary()):
        raise NotAllowedError("its answer to WADO-RS is not DICOM: is its url the DICOMweb root?")
    body, mark = reply.body, f"\r\n--{boundary}".encode()
    start = body.find(mark[2:]) + len(mark) - 2
    while not body.startswith(b"--", start):
        if not 0 <= (content := body.find(b"\r\n\r\n", start)) < (end := body.find(mark, start)):
            raise TransferError("its answer broke off")
        yield body[content + 4 : end]
        start = end + len(mark)


def _exchange(
    client: httpx.Client,
    method: str,
    path: str,
    seconds: float,
    most_bytes: int = MOST_REPLY_BYTES,
    **request: Any,
) -> HttpReply:
    silence = f"no DICOMweb service answers at {client.base_url}: check its url, and the firewall"
    try:
        return http.exchange(client, method, path, seconds, most_bytes, **request)
    except http.TooLongError:
        raise TooLargeError("its answer is far too long: check its url") from None
    except httpx.ConnectTimeout:
        raise TimedOutError(silence) from None
    except httpx.TimeoutException:
        raise TimedOutError("it did not finish its answer in time: see its log") from None
    except httpx.HTTPError as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise UnreachableError("its certificate is not trusted: set its ca_file") from None
        if isinstance(error, httpx.LocalProtocolError):
            raise UnreachableError("its token_file must hold one word") from None
        raise UnreachableError(silence) from None


def _in_words(status: int) -> str:
    advice = "check its url, and its log"
    if status in (401, 403):
        advice = "check its login"
    elif status in (429, 503):
        advice = "it is busy, so see its log if that lasts"
    return f"it answered HTTP {status}: {advice}"


def _secret(path: Path) -> str:
    return path.read_text("utf-8-sig").rstrip("\r\n")
