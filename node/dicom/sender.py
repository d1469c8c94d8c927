"""A destination that is reached by DICOM associations."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from pydicom import Dataset
from pydicom.uid import (
    UID,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
    KeyObjectSelectionDocumentStorage,
    SecondaryCaptureImageStorage,
    SegmentationStorage,
)
from pynetdicom import build_role, evt
from pynetdicom.association import Association
from pynetdicom.events import Event, EventHandlerType

from node.config import Config
from node.dicom import commitment, tls
from node.dicom.contexts import STORAGE_COMMITMENT, VERIFICATION
from node.dicom.peer import (
    CLASS_NOT_SUPPORTED,
    CONNECT_SECONDS,
    DUPLICATE,
    MOST_MATCHES,
    REPLY_SECONDS,
    ClassRefusedError,
    NotAllowedError,
    RefusedError,
    Send,
    SendError,
    UnreachableError,
)
from node.dicom.settings import Destination
from node.dicom.transport import new_entity, prepare_socket
from node.report.fallback import SR_CLASSES

RESULT_CLASSES = (
    *SR_CLASSES,
    SecondaryCaptureImageStorage,
    SegmentationStorage,
    KeyObjectSelectionDocumentStorage,
)
RESULT_SYNTAXES = (ExplicitVRLittleEndian, ImplicitVRLittleEndian)
STUDY_ROOT_FIND = UID("1.2.840.10008.5.1.4.1.2.2.1")
STORED = (0x0000, 0xB000, 0xB006, 0xB007, DUPLICATE)
PENDING = (0xFF00, 0xFF01)


class DimsePeer:
    def __init__(self, config: Config, destination: Destination) -> None:
        self._own_title = config.node.ae_title
        self._destination = destination
        self._tls = config.tls if destination.tls else None

    def check(self) -> str:
        wanted = [SecondaryCaptureImageStorage]
        wanted += [SegmentationStorage] * self._destination.segmentation
        wanted += [STORAGE_COMMITMENT] * self._destination.commitment
        with self.associate((*RESULT_CLASSES, STORAGE_COMMITMENT)) as association:
            accepted = _accepted(association)
            if VERIFICATION not in accepted:
                raise SendError("it does not accept C-ECHO: allow Verification for this node there")
            if association.send_c_echo().get("Status") != 0:
                raise SendError(f"it did not answer C-ECHO: register {self._own_title} there")
        report_class = next((each for each in SR_CLASSES if each in accepted), None)
        refused = ["any kind of SR"] * (report_class is None)
        refused += [each.name for each in wanted if each not in accepted]
        if refused or report_class is None:
            raise SendError(_not_accepted(refused))
        report = report_class.name.removesuffix(" Storage")
        return f"answers{' over TLS' * bool(self._tls)}, and accepts {report} and images"

    @contextmanager
    def storing(self) -> Iterator[Send]:
        with self.associate(RESULT_CLASSES) as association:
            yield partial(_store, association)

    def find(self, query: Dataset) -> list[Dataset]:
        matches: list[Dataset] = []
        with self.associate((STUDY_ROOT_FIND,)) as association:
            if STUDY_ROOT_FIND not in _accepted(association):
                raise NotAllowedError("it does not accept C-FIND")
            asked_at = time.monotonic()
            for status, match in _asked(association.send_c_find, query, STUDY_ROOT_FIND):
                if status.get("Status") == 0:
                    return matches
                if "Status" not in status and time.monotonic() - asked_at < REPLY_SECONDS:
                    raise NotAllowedError("it ends the association at a C-FIND")  # as Orthanc does
                if status.get("Status") not in PENDING or match is None:
                    break
                matches.append(match)
                if len(matches) > MOST_MATCHES:
                    association.abort()
                    break
        raise SendError("it did not answer a C-FIND")

    @contextmanager
    def asking_to_commit(
        self, request: Dataset, take_report: Callable[[Event], tuple[int, None]]
    ) -> Iterator[None]:
        """The report may come on this association while it is open, or later on a new one."""
        handlers: list[EventHandlerType] = [(evt.EVT_N_EVENT_REPORT, take_report)]
        with self.associate((STORAGE_COMMITMENT,), handlers) as association:
            if STORAGE_COMMITMENT not in _accepted(association):
                raise SendError("it does not accept storage commitment: enable that there")
            action = commitment.REQUEST_ACTION, STORAGE_COMMITMENT, commitment.WELL_KNOWN_INSTANCE
            status, _ = _asked(association.send_n_action, request, *action)
            if status.get("Status") != 0:
                raise SendError(
                    f"it refused a request for storage commitment: register {self._own_title} there"
                )
            yield

    @contextmanager
    def associate(
        self,
        sop_classes: Sequence[UID],
        handlers: Sequence[EventHandlerType] = (),
        to_receive: Sequence[tuple[UID, UID]] = (),
    ) -> Iterator[Association]:
        """`to_receive` holds each class and transfer syntax that may come back on it."""
        destination, entity = self._destination, new_entity(self._own_title)
        entity.connection_timeout = entity.acse_timeout = CONNECT_SECONDS
        entity.dimse_timeout = entity.network_timeout = REPLY_SECONDS
        for sop_class in (VERIFICATION, *sop_classes):
            entity.add_requested_context(sop_class, [*RESULT_SYNTAXES])
        for context in to_receive:
            entity.add_requested_context(*context)
        try:
            association = entity.associate(
                destination.host,
                destination.port,
                ae_title=destination.ae_title,
                ext_neg=[build_role(each, scp_role=True) for each in dict(to_receive)],
                tls_args=(tls.client_context(self._tls), destination.host) if self._tls else None,
                evt_handlers=[(evt.EVT_CONN_OPEN, prepare_socket), *handlers],
            )
        except OSError as error:
            raise UnreachableError(
                f"{destination.host} cannot be reached ({error}): check its host"
            ) from error
        if association.is_rejected:
            raise NotAllowedError(
                "it refused the association: check its ae_title, "
                f"and register {self._own_title} there"
            )
        if not association.is_established and not association.rejected_contexts:
            raise UnreachableError(self._why_unanswered())
        try:
            yield association
        except KeyboardInterrupt:  # a release would wait for the end of a transfer
            association.abort()
            raise
        finally:
            association.release()

    def _why_unanswered(self) -> str:
        host, port = self._destination.host, self._destination.port
        if self._tls and (fault := tls.handshake_fault(self._tls, host, port, CONNECT_SECONDS)):
            return fault
        return (
            f"no DICOM service answers at {host}:{port}: "
            "check its host, port and TLS, and the firewall"
        )


def _store(association: Association, result: Dataset) -> None:
    if result.SOPClassUID not in _accepted(association):
        raise ClassRefusedError(_not_accepted([result.SOPClassUID.name]))
    status = _asked(association.send_c_store, result).get("Status")
    if status is None:
        raise SendError("it did not answer a C-STORE")
    if status not in STORED:
        kind = ClassRefusedError if status == CLASS_NOT_SUPPORTED else RefusedError
        raise kind(f"it refused a result with status 0x{status:04X}: see its log")


def _not_accepted(names: Sequence[str]) -> str:
    otherwise = ", or set segmentation = false" * (SegmentationStorage.name in names)
    return f"it does not accept {' or '.join(names)}: enable that there{otherwise}"


def _asked(request: Callable[..., Any], *arguments: object) -> Any:
    try:
        return request(*arguments)
    except RuntimeError as error:
        raise SendError("it closed the connection") from error


def _accepted(association: Association) -> set[str | None]:
    return {context.abstract_syntax for context in association.accepted_contexts}
