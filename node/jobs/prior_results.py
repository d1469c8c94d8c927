"""A study's earlier results. A new analysis is not always better than the last one."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from pydicom import Dataset
from sqlalchemy import select

from handlers.clinical.chart import ChartStatus
from models.errors import HyoidError
from node.analysis.result import StudyResult
from node.delivery.pacs_queries import PacsQueries
from node.imaging.reading import text
from node.imaging.rejections import Sifted, evidence_in
from node.report.evidence import is_report_of
from node.storage.database.schema import LIVE, Outcome, RejectedInstance, Study
from node.storage.queues import outbox
from node.storage.queues.jobs import Job
from node.storage.reasons import Code, Reason
from node.storage.store import Store


@dataclass(frozen=True)
class PriorResults:
    """What the database knows about a study from before this analysis."""

    patient_digest: str | None
    filed_under: set[str]
    """The digest of each patient for whom results were ever made."""
    rejected_uids: set[str]
    had_chart: bool
    report: Dataset | None
    """The latest report that is delivered or pending. None if the study is not being reported."""

    @classmethod
    def of(cls, store: Store, study_uid: str) -> Self:
        rejected = select(RejectedInstance.sop_instance_uid).filter_by(study_uid=study_uid)
        with store.database.reading() as session:
            study, report = session.get_one(Study, study_uid), None
            made = session.scalars(outbox.results_in(study_uid)).all()
            live = [each for each in made if each.state in LIVE]
            with suppress(HyoidError):  # a damaged copy must not stop its successor
                if live and study.outcome == Outcome.REPORTED:
                    report = outbox.report_of(session, store.key, live[-1])
            return cls(
                study.patient_digest,
                {each.patient_digest for each in made},
                set(session.scalars(rejected)),
                study.record_status == ChartStatus.MATCHED,
                report,
            )

    def doubt_about_move(
        self, job: Job, header: Dataset, pacs_queries: PacsQueries
    ) -> Reason | None:
        """Why a new patient ID is not believed. A sender may hold a copy from before a correction.

        Raises RecheckError while the sender's PACS cannot say, as a move withdraws what was sent.
        """
        if self.patient_digest in (None, job.patient_digest) or not self.filed_under:
            return None
        is_confirmed = job.is_requested
        for pacs in pacs_queries.of_senders(call.sender for call in job.all_calls):
            found = pacs_queries.recheck(pacs, job.study_uid, header)
            if found.difference:
                detail = f"its images have another patient ID, which {pacs.name} does not give it"
                return Reason(Code.NEW_ID_UNCONFIRMED, pacs=pacs.name, detail=detail)
            is_confirmed |= bool(found.listed)
        if job.patient_digest in self.filed_under and not is_confirmed:
            detail = (
                "it came again under a patient ID that had been corrected "
                "(if that ID is right after all, run `hyoid reassess`)"
            )
            return Reason(Code.OLD_ID_RETURNED, detail=detail)
        return None

    def saw_more(self, job: Job, sifted: Sifted, result: StudyResult) -> bool:
        """Whether the last report used expired images, which the new ones only add to."""
        is_moved = result.exam is not None and job.patient_digest != self.patient_digest
        if not (self.report and job.has_lost_images) or is_moved or job.is_requested:
            return False
        sources = set(evidence_in(self.report))
        held = {text(each.header, "SOPInstanceUID") for each in sifted.usable}
        return not sources <= held and not sources & sifted.faulty_uids

    def read_more(self, result: StudyResult) -> bool:
        """Whether the last report used the same images, and a chart that cannot be read now."""
        if not (self.report and self.had_chart and result.chart.is_unread) or result.held:
            return False
        return is_report_of(self.report, result)
