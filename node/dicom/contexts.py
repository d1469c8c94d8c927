"""The presentation contexts that the listener accepts."""

from pydicom.uid import UID, AllTransferSyntaxes, ExplicitVRLittleEndian
from pynetdicom import build_context
from pynetdicom.events import Event
from pynetdicom.pdu_primitives import SOPClassCommonExtendedNegotiation
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import ServiceClass, StorageServiceClass
from pynetdicom.sop_class import uid_to_service_class

from node.dicom.admission import Rights
from node.dicom.transport.entity import context_with

VERIFICATION = UID("1.2.840.10008.1.1")
STORAGE_COMMITMENT = UID("1.2.840.10008.1.20.1")

# Lossy syntaxes come last, so that a sender that offers a choice is never asked to lose data.
TRANSFER_SYNTAXES = sorted(
    AllTransferSyntaxes,
    key=lambda syntax: (
        syntax.is_compressed,
        "Lossless" not in syntax.name or "Near" in syntax.name,
        syntax != ExplicitVRLittleEndian,
    ),
)


def contexts_for(event: Event, rights: Rights) -> list[PresentationContext]:
    contexts = [build_context(VERIFICATION)]
    if rights.may_store:
        contexts += [context_with(each, TRANSFER_SYNTAXES) for each in _storage_classes(event)]
    if rights.may_commit_for:
        contexts.append(build_context(STORAGE_COMMITMENT))
        contexts[-1].scu_role = contexts[-1].scp_role = True
    return contexts


def as_storage(event: Event) -> dict[UID, SOPClassCommonExtendedNegotiation]:
    """Handles EVT_SOP_COMMON: tells pynetdicom to treat private SOP classes as storage."""
    items = {each: SOPClassCommonExtendedNegotiation() for each in _storage_classes(event)}
    for sop_class, item in items.items():
        item.sop_class_uid, item.service_class_uid = sop_class, UID(StorageServiceClass.uid)
    return items


def _storage_classes(event: Event) -> set[UID]:
    """Includes unknown classes, as many senders give up on a study when one class is refused."""
    request = event.assoc.requestor.primitive
    assert request is not None
    proposed = {each.abstract_syntax for each in request.presentation_context_definition_list}
    kinds = (StorageServiceClass, ServiceClass)
    return {each for each in proposed if each and uid_to_service_class(each) in kinds}
