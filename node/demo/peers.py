"""A stand-in PACS and FHIR server, which listen only on this machine's loopback address."""

import json
import random
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from pydicom import Dataset
from pynetdicom import AE, evt
from pynetdicom.events import Event, EventHandlerType
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from models.errors import HyoidError
from node.dicom.sender import RESULT_CLASSES, STUDY_ROOT_FIND
from node.dicom.transport.entity import prepare_socket
from node.fhir.source import Json

LOOPBACK = "127.0.0.1"
PACS_AE_TITLE = "PACS"
PENDING = 0xFF00


def free_port() -> int:
    """Below the ports that Linux gives to outgoing connections, one of which could take it."""
    for port in random.SystemRandom().sample(range(12_000, 32_000), 100):
        with suppress(OSError), socket.create_server((LOOPBACK, port)):
            return port
    raise HyoidError("No port is free on the loopback address.")


@contextmanager
def stand_in_pacs(port: int, studies: Sequence[Dataset] = ()) -> Iterator[list[bytes]]:
    """Runs a PACS until the block ends. Gives a list that grows with each file it receives.

    It answers queries only if it is given `studies` to list.
    """
    received: list[bytes] = []

    def store(event: Event) -> int:
        received.append(event.encoded_dataset())
        return 0

    def find(event: Event) -> Iterator[tuple[int, Dataset]]:
        query, keys = event.identifier, ("PatientID", "StudyInstanceUID")
        for study in studies if query.QueryRetrieveLevel == "STUDY" else ():
            if all(query.get(key) in (None, "", study.get(key)) for key in keys):
                yield PENDING, study

    entity = AE(PACS_AE_TITLE)
    entity.maximum_pdu_size = 2**20
    for sop_class in (Verification, *RESULT_CLASSES, *([STUDY_ROOT_FIND] if studies else [])):
        entity.add_supported_context(sop_class)
    handlers: list[EventHandlerType] = [(evt.EVT_C_STORE, store), (evt.EVT_C_FIND, find)]
    entity.start_server((LOOPBACK, port), block=False, evt_handlers=handlers)
    try:
        yield received
    finally:
        entity.shutdown()


def route(images: list[Dataset], port: int, called_ae_title: str) -> None:
    """Sends a study to the node, as a PACS would."""
    entity = AE(PACS_AE_TITLE)
    for kind in {(image.SOPClassUID, image.file_meta.TransferSyntaxUID) for image in images}:
        entity.add_requested_context(*kind)
    association = entity.associate(
        LOOPBACK, port, ae_title=called_ae_title, evt_handlers=[(evt.EVT_CONN_OPEN, prepare_socket)]
    )
    try:
        for image in images:
            if not association.is_established or association.send_c_store(image).get("Status") != 0:
                raise HyoidError("The node did not accept the study.")
    finally:
        association.release()


@contextmanager
def stand_in_fhir_server(resources: list[Json], port: int = 0) -> Iterator[str]:
    """Gives the base URL of a server that answers any search with all resources of that type."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            kind = urlsplit(self.path).path.rsplit("/", 1)[-1]
            entries = [{"resource": each} for each in resources if each["resourceType"] == kind]
            bundle = {"resourceType": "Bundle", "type": "searchset", "entry": entries}
            self.send_response(200)
            self.send_header("Content-Type", "application/fhir+json")
            self.end_headers()
            self.wfile.write(json.dumps(bundle).encode())

        def log_message(self, *_: object) -> None:
            """The default would print the patient's identifier."""

    with ThreadingHTTPServer((LOOPBACK, port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://{LOOPBACK}:{server.server_port}/fhir"
        finally:
            server.shutdown()
