"""Sends ORU^R01 messages over MLLP, and reads their acknowledgements."""

import re
import socket
import ssl
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from pydicom import Dataset

from models.errors import HyoidError
from node.config.destinations import Destination
from node.config.settings import Config
from node.dicom import tls
from node.dicom.peer import (
    CONNECT_SECONDS,
    REPLY_SECONDS,
    RefusedError,
    SendError,
    TimedOutError,
    UnreachableError,
)
from node.report.message import ResultMessage, sample_message
from node.report.oru import control_id, oru
from node.report.sample_results import PATIENT_ID

START, END = b"\x0b", b"\x1c\r"
LONGEST_ACK_BYTES = 1 << 20
ACCEPTED, REFUSED = ("AA", "CA"), ("AE", "AR", "CE", "CR")
DUPLICATE_KEY = "205"
NOT_AN_ACK = "its answer is not an HL7 acknowledgement: check its port, and whether it uses TLS"


class DuplicateError(RefusedError):
    """The receiver says that it has something already. After a lost answer, that is the message."""


class Hl7Peer:
    """An HL7 interface. Each message has its own connection, so no late answer is misread."""

    def __init__(self, config: Config, destination: Destination) -> None:
        self._config, self._destination = config, destination

    def check(self) -> str:
        with self._connected() as connection:
            if self._destination.tls:
                connection.settimeout(0.5)
                with suppress(TimeoutError):
                    if not connection.recv(1):  # TLS 1.3 refuses a client after the handshake
                        raise ConnectionResetError
        how = " with TLS" if self._destination.tls else ""
        return f"takes connections{how}; only `hyoid check --send-test` shows that it takes HL7"

    def send_test(self) -> str:
        with self.sending(sample_message(), ()) as send:
            send()
        return f"acknowledged an ORU^R01 for patient {PATIENT_ID}"

    @contextmanager
    def sending(self, file: Dataset, earlier: Sequence[Dataset]) -> Iterator[Callable[[], None]]:
        """Its function returns only when the receiver has acknowledged this very message."""
        message = oru(file, list(map(ResultMessage.in_file, earlier)), self._destination)

        def send() -> None:
            connection.settimeout(REPLY_SECONDS)
            connection.sendall(START + message + END)
            ack = _read_frame(connection, time.monotonic() + REPLY_SECONDS)
            _require_acceptance(ack, control_id(file))

        with self._connected() as connection:
            yield send

    @contextmanager
    def _connected(self) -> Iterator[socket.socket]:
        host, port = self._destination.host, self._destination.port
        context = self._tls_context() if self._destination.tls else None
        try:
            connection = socket.create_connection((host, port), CONNECT_SECONDS)
        except OSError as error:
            cause = error.strerror or "no answer"
            raise UnreachableError(f"it cannot be reached at {host}:{port} ({cause})") from None
        try:
            if context:
                connection = context.wrap_socket(connection, server_hostname=host)
            yield connection
        except TimeoutError:
            raise TimedOutError("it did not acknowledge the message in time") from None
        except ssl.SSLError as error:
            raise UnreachableError(tls.why_refused(error)) from None
        except OSError:
            hint = ": check that it trusts this node's certificate" if context else ""
            raise SendError(f"it closed the connection before it acknowledged{hint}") from None
        finally:
            connection.close()

    def _tls_context(self) -> ssl.SSLContext:
        """With a [tls] section the node shows its certificate too."""
        settings, ca_file = self._config.tls, self._destination.ca_file
        context = tls.client_context(settings) if settings else None
        try:
            if context is None:
                return ssl.create_default_context(cafile=ca_file)
            if ca_file:
                context.load_verify_locations(ca_file)
        except OSError as error:
            raise HyoidError(f"its ca_file ({ca_file}) cannot be read as PEM") from error
        return context


def _read_frame(connection: socket.socket, deadline: float) -> str:
    received = b""
    while END[:1] not in received:
        connection.settimeout(max(deadline - time.monotonic(), 1e-3))
        if not (more := connection.recv(1 << 16)):
            raise SendError(NOT_AN_ACK) if received else ConnectionResetError()
        if len(received := received + more) > LONGEST_ACK_BYTES:
            raise SendError(NOT_AN_ACK)
    return received.partition(END[:1])[0].rpartition(START)[2].decode("latin-1")


def _require_acceptance(ack: str, sent_id: str) -> None:
    """A receiver's own words may name the patient, so only its codes are passed on."""
    if not ack.startswith("MSH") or len(ack) < 8:
        raise SendError(NOT_AN_ACK)
    segments = {row[0]: row for each in re.split("[\r\n]+", ack) if (row := each.split(ack[3]))}

    def value(segment: str, number: int) -> str:
        return "".join(segments.get(segment, [])[number : number + 1]).split(ack[4])[0].strip()

    verdict, answered_id, error_code = value("MSA", 1), value("MSA", 2), value("ERR", 3)
    if verdict in REFUSED and answered_id in (sent_id, ""):
        code = f", error {error_code}" if re.fullmatch(r"\d{1,3}", error_code) else ""
        refusal = DuplicateError if error_code == DUPLICATE_KEY else RefusedError
        raise refusal(f"it refused the message ({verdict}{code}): see its log")
    if verdict not in ACCEPTED + REFUSED:
        raise SendError(NOT_AN_ACK)
    if answered_id != sent_id:
        raise SendError("it acknowledged another message than the one that was sent")
