"""A destination that is reached by DIMSE: C-ECHO, C-STORE, C-FIND and storage commitment."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from pydicom import Dataset
from pydicom.uid import (
    UID,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
    KeyObjectSelectionDocumentStorage,
    RTStructureSetStorage,
    SecondaryCaptureImageStorage,
    SegmentationStorage,
)
from pynetdicom import build_role, evt
from pynetdicom.association import Association
from pynetdicom.events import Event, EventHandlerType
from pynetdicom.pdu import A_ABORT_RQ

from node.config.destinations import Destination
from node.config.settings import Config
from node.dicom import commitment, tls
from node.dicom.contexts import STORAGE_COMMITMENT, VERIFICATION
from node.dicom.peer import (
    CLASS_NOT_SUPPORTED,
    CONNECT_SECONDS,
    MOST_MATCHES,
    REPLY_SECONDS,
    SILENT_SECONDS,
    ClassRefusedError,
    NoQueriesError,
    NotAllowedError,
    RefusedError,
    Send,
    SendError,
    TimedOutError,
    UnreachableError,
    means_stored,
    seconds_to_store,
)
from node.dicom.sr_classes import SR_CLASSES
from node.dicom.transport.cutoff import Cutoff
from node.dicom.transport.entity import new_entity, prepare_socket

RESULT_CLASSES = (
    *SR_CLASSES,
    SecondaryCaptureImageStorage,
    SegmentationStorage,
    RTStructureSetStorage,
    KeyObjectSelectionDocumentStorage,
)
SETTINGS = {SegmentationStorage: "segmentation", RTStructureSetStorage: "rtstruct"}
"""The key of a destination that turns each optional class off."""
NO_SEGMENTATION = "it does not accept Segmentation, so it gets outlines only as pictures"
RESULT_SYNTAXES = (ExplicitVRLittleEndian, ImplicitVRLittleEndian)
STUDY_ROOT_FIND = UID("1.2.840.10008.5.1.4.1.2.2.1")
PENDING = (0xFF00, 0xFF01)
UNRECOGNISED_OPERATION = 0x0211
REJECTED_FOR_NOW = 2
DCMTK_ROOT = "1.2.276.0.7230010.3."
GRACE_SECONDS = 1
"""pynetdicom's own timers are set this much later than the cutoff."""


class _ForbiddenError(SendError):
    """Orthanc aborted a C-FIND, which is how it refuses a caller that may not query.

    When an allowed query fails, it answers with a status, as other servers built on DCMTK do.
    """


@dataclass(frozen=True)
class OutgoingAssociation:
    """An association that the node opened, with the cutoff that limits each request."""

    association: Association
    cutoff: Cutoff

    @property
    def accepted(self) -> set[str | None]:
        return {context.abstract_syntax for context in self.association.accepted_contexts}

    @contextmanager
    def request(self, name: str, seconds: float) -> Iterator[None]:
        """Limits the time of one request and all its responses."""
        self.association.dimse_timeout = seconds + GRACE_SECONDS
        try:
            with self.cutoff.after(seconds):
                yield
        except RuntimeError as error:
            if not self.cutoff.has_expired:
                raise UnreachableError("it closed the connection: see its log") from error
        if self.cutoff.has_expired:
            raise TimedOutError(f"it did not finish a {name} in {seconds:.0f} seconds: see its log")


class DimsePeer:
    """A `Peer` that speaks DIMSE."""

    def __init__(self, config: Config, destination: Destination) -> None:
        self._own_title = config.node.ae_title
        self._destination = destination
        self._tls = config.tls if destination.tls else None

    def check(self) -> str:
        wanted = [SecondaryCaptureImageStorage]
        if self._destination.segmentation:
            wanted.append(SegmentationStorage)
        if self._destination.rtstruct:
            wanted.append(RTStructureSetStorage)
        if self._destination.commitment:
            wanted.append(STORAGE_COMMITMENT)
        with self.associate((*RESULT_CLASSES, STORAGE_COMMITMENT)) as link:
            accepted = link.accepted
            if VERIFICATION not in accepted:
                raise SendError("it does not accept C-ECHO: allow Verification for this node there")
            with link.request("C-ECHO", REPLY_SECONDS):
                status = link.association.send_c_echo().get("Status")
            if status != 0:
                raise SendError(f"it did not answer C-ECHO: register {self._own_title} there")
        report_class = next((each for each in SR_CLASSES if each in accepted), None)
        refused = [each.name for each in wanted if each not in accepted]
        if refused or report_class is None:
            raise SendError(
                _not_accepted(refused if report_class else ["any kind of SR", *refused])
            )
        report = report_class.name.removesuffix(" Storage")
        told = f"answers{' over TLS' if self._tls else ''}, and accepts {report} and images"
        if self._destination.gets_segmentations and SegmentationStorage not in accepted:
            return f"{told}; {NO_SEGMENTATION}"
        return told

    @contextmanager
    def storing(self) -> Iterator[Send]:
        with self.associate(RESULT_CLASSES) as link:
            yield partial(_store, link)

    def find(self, query: Dataset) -> list[Dataset]:
        with suppress(_ForbiddenError):  # a single abort may be a server shutting down
            return self._find(query)
        try:
            return self._find(query)
        except _ForbiddenError:
            raise NoQueriesError(f"it does not allow C-FIND from {self._own_title}") from None

    def _find(self, query: Dataset) -> list[Dataset]:
        aborts: list[bool] = []
        note_abort = (evt.EVT_PDU_RECV, lambda event: aborts.append(_is_deliberate_abort(event)))
        # A storage class is proposed too, as some servers reject an association with no usable one.
        with self.associate((STUDY_ROOT_FIND, SecondaryCaptureImageStorage), [note_abort]) as link:
            if not link.accepted:
                raise SendError(f"it accepts nothing from {self._own_title}: register this title")
            if STUDY_ROOT_FIND not in link.accepted:
                raise NoQueriesError("it does not accept C-FIND")
            with link.request("C-FIND", REPLY_SECONDS):
                status, matches = _responses(link.association, query)
            implementation = str(link.association.acceptor.implementation_class_uid)
        if status == 0:
            return matches
        if status is None and not matches and any(aborts) and implementation.startswith(DCMTK_ROOT):
            raise _ForbiddenError
        if status is None:
            raise SendError("it ended the association during a C-FIND: see its log")
        if status in (CLASS_NOT_SUPPORTED, UNRECOGNISED_OPERATION):
            raise NoQueriesError("it does not support C-FIND")
        raise SendError(f"it ended a C-FIND with status 0x{status:04X}: see its log")

    @contextmanager
    def asking_to_commit(
        self, request: Dataset, take_report: Callable[[Event], tuple[int, None]]
    ) -> Iterator[None]:
        """Requests storage commitment. The report may come on this association or a later one."""
        handlers: list[EventHandlerType] = [(evt.EVT_N_EVENT_REPORT, take_report)]
        with self.associate((STORAGE_COMMITMENT,), handlers) as link:
            if STORAGE_COMMITMENT not in link.accepted:
                raise SendError("it does not accept storage commitment: enable it there")
            action = commitment.REQUEST_ACTION, STORAGE_COMMITMENT, commitment.WELL_KNOWN_INSTANCE
            with link.request("request for storage commitment", REPLY_SECONDS):
                status, _ = link.association.send_n_action(request, *action)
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
    ) -> Iterator[OutgoingAssociation]:
        """Opens an association. `to_receive` lists the classes and syntaxes that may come back."""
        destination, entity = self._destination, new_entity(self._own_title)
        # The cutoff expires first. These timers end a wait that pynetdicom did not wake from.
        entity.connection_timeout = entity.acse_timeout = CONNECT_SECONDS + GRACE_SECONDS
        entity.network_timeout = SILENT_SECONDS
        for sop_class in (VERIFICATION, *sop_classes):
            entity.add_requested_context(sop_class, [*RESULT_SYNTAXES])
        for context in to_receive:
            entity.add_requested_context(*context)
        secure = (tls.client_context(self._tls), destination.host) if self._tls else None
        with closing(Cutoff()) as cutoff:
            opening = [(evt.EVT_CONN_OPEN, each) for each in (prepare_socket, cutoff.watch)]
            try:
                with cutoff.after(CONNECT_SECONDS):
                    association = entity.associate(
                        destination.host,
                        destination.port,
                        ae_title=destination.ae_title,
                        ext_neg=[build_role(each, scp_role=True) for each in dict(to_receive)],
                        tls_args=secure,
                        evt_handlers=[*opening, *handlers],
                    )
            except OSError as error:
                raise UnreachableError(
                    f"{destination.host} cannot be reached ({error}): check its host"
                ) from error
            if association.is_rejected:
                raise self._rejection(association)
            if not association.is_established and not association.rejected_contexts:
                kind = TimedOutError if cutoff.has_expired else UnreachableError
                raise kind(self._why_unanswered())
            try:
                yield OutgoingAssociation(association, cutoff)
            except KeyboardInterrupt:  # a release would wait for the end of a transfer
                with cutoff.after(CONNECT_SECONDS):
                    association.abort()
                raise
            finally:
                with cutoff.after(CONNECT_SECONDS):
                    association.release()

    def _rejection(self, association: Association) -> SendError:
        answer = association.acceptor.primitive
        if answer and answer.result == REJECTED_FOR_NOW:
            return UnreachableError(
                "it is busy, and refused the association for now: "
                "if this continues, raise its limit on associations"
            )
        return NotAllowedError(
            f"it refused the association: check its ae_title, and register {self._own_title} there"
        )

    def _why_unanswered(self) -> str:
        host, port = self._destination.host, self._destination.port
        if self._tls and (fault := tls.handshake_fault(self._tls, host, port, CONNECT_SECONDS)):
            return fault
        return (
            f"no DICOM service answers at {host}:{port}: "
            "check its host, port and TLS, and the firewall"
        )


def _responses(association: Association, query: Dataset) -> tuple[int | None, list[Dataset]]:
    """Runs a C-FIND. Gives its last status (None if the association ended) and the matches."""
    matches: list[Dataset] = []
    # Closed before the abort, since pynetdicom holds a lock while it yields an unreadable match.
    with closing(association.send_c_find(query, STUDY_ROOT_FIND)) as responses:  # type: ignore[type-var]
        for status, match in responses:
            if status.get("Status") not in PENDING:
                return status.get("Status"), matches
            if match is None or len(matches) == MOST_MATCHES:
                break
            matches.append(match)
    association.abort()
    raise SendError("its answer to a C-FIND is damaged or endless: see its log")


def _is_deliberate_abort(event: Event) -> bool:
    """Whether the peer's application aborted, rather than its network layer."""
    return isinstance(event.pdu, A_ABORT_RQ) and event.pdu.source == 0


def _store(link: OutgoingAssociation, result: Dataset) -> None:
    if result.SOPClassUID not in link.accepted:
        raise ClassRefusedError(_not_accepted([result.SOPClassUID.name]))
    with link.request("C-STORE", seconds_to_store(len(result.get("PixelData") or b""))):
        status = link.association.send_c_store(result).get("Status")
    if status is None:
        raise SendError("it did not answer a C-STORE")
    if not means_stored(status):
        kind = ClassRefusedError if status == CLASS_NOT_SUPPORTED else RefusedError
        raise kind(f"it refused a result with status 0x{status:04X}: see its log")


def _not_accepted(names: Sequence[str]) -> str:
    settings = [f"{key} = false" for each, key in SETTINGS.items() if each.name in names]
    otherwise = f", or set {' and '.join(settings)}" if settings else ""
    return f"it does not accept {' or '.join(names)}: enable that there{otherwise}"
