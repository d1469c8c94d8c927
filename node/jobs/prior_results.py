"""What has become of a study so far. A new analysis is not always better than the last."""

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
from node.report.header import is_report_of
from node.storage.database.schema import LIVE, Outcome, RejectedInstance, ResultSet, Study
from node.storage.queues import outbox
from node.storage.queues.jobs import Job
from node.storage.store import Store


@dataclass(frozen=True)
class PriorResults:
    patient_digest: str | None
    filed_under: set[str]
    """The digest of each patient for whom results were ever made."""
    rejected_uids: set[str]
    had_chart: bool
    report: Dataset | None
    """The latest, while it is delivered or on its way and nothing is held against it."""

    @classmethod
    def of(cls, store: Store, study_uid: str) -> Self:
        sets = select(ResultSet).filter_by(study_uid=study_uid).where(outbox.IS_RESULT)
        rejected = select(RejectedInstance.sop_instance_uid).filter_by(study_uid=study_uid)
        with store.database.reading() as session:
            study, report = session.get_one(Study, study_uid), None
            made = session.scalars(sets.order_by(ResultSet.id)).all()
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

    def doubt_about_move(self, job: Job, header: Dataset, archives: PacsQueries) -> str | None:
        """A scanner, or a queue that was stuck, can send a copy from before a correction.

        Raises RecheckError while the sender's PACS cannot say, as a move withdraws what was sent.
        """
        if self.patient_digest in (None, job.patient_digest) or not self.filed_under:
            return None
        is_confirmed = job.is_requested
        for archive in archives.of_senders(call.sender for call in job.all_calls):
            found = archives.recheck(archive, job.study_uid, header)
            if found.difference:
                return f"its images have another patient ID, which {archive.name} does not give it"
            is_confirmed |= bool(found.listed)
        if job.patient_digest in self.filed_under and not is_confirmed:
            return (
                "it came again under a patient ID that had been corrected "
                "(if that ID is right after all, run `hyoid reassess`)"
            )
        return None

    def saw_more(self, job: Job, sifted: Sifted, assessment: StudyResult) -> bool:
        """Its images have expired, and what came since is only an addition to them."""
        is_moved = assessment.exam is not None and job.patient_digest != self.patient_digest
        if not (self.report and job.has_lost_images) or is_moved or job.is_requested:
            return False
        sources = set(evidence_in(self.report))
        held = {text(each.header, "SOPInstanceUID") for each in sifted.usable}
        return not sources <= held and not sources & sifted.faulty_uids

    def read_more(self, assessment: StudyResult) -> bool:
        """It was made from the same images, and with the record that cannot be read just now."""
        if not (self.report and self.had_chart and assessment.chart.is_unread) or assessment.held:
            return False
        return is_report_of(self.report, assessment)
