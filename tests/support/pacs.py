"""An archive whose habits a test chooses: what it takes, whether it answers queries or commits."""

import threading
from collections import Counter

from pydicom import Dataset
from pydicom.uid import KeyObjectSelectionDocumentStorage
from pynetdicom import AE, DEFAULT_TRANSFER_SYNTAXES, build_role, evt
from samples import changed

from node.dicom.commitment import WELL_KNOWN_INSTANCE
from node.dicom.contexts import STORAGE_COMMITMENT, VERIFICATION
from node.dicom.sender import RESULT_CLASSES, STUDY_ROOT_FIND
from node.dicom.transport.entity import prepare_socket
from node.imaging.parsing import parse
from node.imaging.rejections import evidence_in
from node.report.header import new_uid


class Pacs:
    def __init__(
        self,
        port,
        node_port,
        classes=RESULT_CLASSES,
        syntaxes=DEFAULT_TRANSFER_SYNTAXES,
        images=None,
        obeys_notes=False,
        tls=None,
    ):
        """It answers queries if it is given `images`, a list that the test may go on changing."""
        self.port, self.node_port, self.tls = port, node_port, tls
        self.images, self.obeys_notes = images, obeys_notes
        self.files, self.requests, self.hidden = [], [], set()
        self.status_for = lambda result: 0
        self.find_status = 0xFF00
        self.reports_at_once = False
        self.busy = 0
        """How many of the next associations it rejects. `math.inf` lasts until it is set to 0."""
        self.rejection = (2, 3, 2)
        """Result, source and reason: transient, local limit exceeded."""
        self.slow_finds = self.slow_stores = 0.0
        """Seconds before it answers each."""
        self.patient_ids = {}
        """By study UID, the patient that it names in place of the one in its images."""
        self.answers = None
        """A C-FIND handler, to use in place of its own."""
        self.finds = 0
        self._stopping = threading.Event()
        self._entity = AE("PACS")
        self._entity.maximum_pdu_size = 2**20
        queries = [STUDY_ROOT_FIND] * (images is not None)
        for each in (VERIFICATION, STORAGE_COMMITMENT, *classes, *queries):
            self._entity.add_supported_context(each, syntaxes)

    def __enter__(self):
        self._stopping.clear()
        handlers = [
            (evt.EVT_CONN_OPEN, prepare_socket),
            (evt.EVT_REQUESTED, self._reject_if_busy),
            (evt.EVT_C_STORE, self._store),
            (evt.EVT_C_FIND, self.find),
            (evt.EVT_N_ACTION, self._commit),
            (evt.EVT_DIMSE_SENT, self._report_on_this_association),
        ]
        self.server = self._entity.start_server(
            ("127.0.0.1", self.port), False, self.tls, evt_handlers=handlers
        )
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._entity.shutdown()

    @property
    def results(self):
        return [parse(each, stop_before_pixels=True) for each in self.files]

    @property
    def modalities(self):
        return [each.Modality for each in self.results]

    def report(self, request, failed=(), calling="PACS"):
        """On a new association, as most archives do. False if that is refused."""
        entity = AE(calling)
        entity.add_requested_context(STORAGE_COMMITMENT)
        role = build_role(STORAGE_COMMITMENT, scp_role=True)
        association = entity.associate(
            "127.0.0.1", self.node_port, ae_title="HYOID", ext_neg=[role]
        )
        if not association.is_established:
            return False
        _send_report(association, request, failed)
        association.release()
        return True

    def _reject_if_busy(self, event):
        if self.busy > 0:
            self.busy -= 1
            event.assoc.acse.send_reject(*self.rejection)
            event.assoc.kill()

    def _store(self, event):
        self._stopping.wait(self.slow_stores)
        result = parse(content := event.encoded_dataset(), stop_before_pixels=True)
        if (status := self.status_for(result)) == 0 or status >> 12 == 0xB:
            self.files.append(content)
            if self.obeys_notes and result.Modality == "KO":
                self.hidden |= set(evidence_in(result))
        return status

    def find(self, event):
        query, self.finds = event.identifier, self.finds + 1
        self._stopping.wait(self.slow_finds)
        held = {
            each.SOPInstanceUID: each
            for each in (*self.images, *self.results)
            if each.StudyInstanceUID == query.StudyInstanceUID
            and each.SOPInstanceUID not in self.hidden
        }.values()
        if self.answers is not None:
            yield from self.answers(event)
        elif self.find_status != 0xFF00:
            yield self.find_status, None
        elif query.QueryRetrieveLevel == "SERIES":
            for uid, size in Counter(each.SeriesInstanceUID for each in held).items():
                yield 0xFF00, _dataset(SeriesInstanceUID=uid, NumberOfSeriesRelatedInstances=size)
        else:
            for patient_id in {each.PatientID for each in held}:
                theirs = [each for each in held if each.PatientID == patient_id]
                match = _dataset(**{each.keyword: theirs[0].get(each.keyword) for each in query})
                match.ModalitiesInStudy = sorted({each.Modality for each in theirs})
                match.PatientID = self.patient_ids.get(query.StudyInstanceUID, patient_id)
                yield 0xFF00, match

    def _commit(self, event):
        self.requests.append(event.action_information)
        return 0, None

    def _report_on_this_association(self, event):
        if self.reports_at_once and type(event.message).__name__ == "N_ACTION_RSP":
            threading.Timer(0.2, _send_report, (event.assoc, self.requests[-1], ())).start()


def rejection_note(images, title="113037"):
    series = _dataset(
        SeriesInstanceUID=images[0].SeriesInstanceUID,
        ReferencedSOPSequence=[_dataset(ReferencedSOPInstanceUID=e.SOPInstanceUID) for e in images],
    )
    note = _dataset(
        **{k: images[0].get(k) for k in ("StudyInstanceUID", "PatientID", "PatientName")},
        SOPClassUID=KeyObjectSelectionDocumentStorage,
        SOPInstanceUID=new_uid(),
        SeriesInstanceUID=new_uid(),
        Modality="KO",
        ConceptNameCodeSequence=[_dataset(CodeValue=title, CodingSchemeDesignator="DCM")],
        CurrentRequestedProcedureEvidenceSequence=[_dataset(ReferencedSeriesSequence=[series])],
    )
    note.ensure_file_meta()
    note.file_meta.TransferSyntaxUID = images[0].file_meta.TransferSyntaxUID
    return note


def _send_report(association, request, failed):
    asked = request.ReferencedSOPSequence
    report = _dataset(
        TransactionUID=request.TransactionUID,
        ReferencedSOPSequence=[e for e in asked if e.ReferencedSOPInstanceUID not in failed],
        FailedSOPSequence=[e for e in asked if e.ReferencedSOPInstanceUID in failed],
    )
    kind = 2 if failed else 1
    status, _ = association.send_n_event_report(
        report, kind, STORAGE_COMMITMENT, WELL_KNOWN_INSTANCE
    )
    assert status.Status == 0


def _dataset(**attributes):
    return changed([Dataset()], **attributes)[0]
