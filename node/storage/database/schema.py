"""The database's tables. A change here needs a migration.

Times are in seconds. Those that something waits for are in node time (see `clock`). Those that are
only shown or counted are by the wall clock.
"""

from enum import StrEnum
from typing import Any

from sqlalchemy import (
    BigInteger,
    Dialect,
    Double,
    ForeignKey,
    Index,
    LargeBinary,
    String,
    Text,
    TypeDecorator,
    false,
    text,
    true,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from node.storage import reasons

Reasons = tuple[reasons.Reason, ...]


class _ReasonsColumn(TypeDecorator[Reasons]):
    impl, cache_ok, python_type = Text, True, tuple

    def process_bind_param(self, value: Reasons | None, dialect: Dialect) -> str:
        return reasons.to_stored(value or ())

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        """A value that is not text is passed on, for `hyoid verify` to report as damage."""
        return reasons.from_stored(value) if isinstance(value, str) else value


class Base(DeclarativeBase):
    """The base of every table."""

    type_annotation_map = {str: String(64), float: Double, bytes: LargeBinary}  # noqa: RUF012


class Outcome(StrEnum):
    """How a study's latest analysis ended, or what has overridden that since."""

    REPORTED = "reported"
    HELD = "held"
    SKIPPED = "skipped"
    FAILED = "failed"
    WITHDRAWN = "withdrawn"
    """A person withdrew the results. Nothing more is sent until a person asks for it."""


class Awaited(StrEnum):
    """What a study waits for in the EHR."""

    END_OF_OUTAGE = "end of outage"
    """The EHR does not answer. Nothing is sent meanwhile."""
    RECORD = "record"
    """The chart cannot be read. The results from the images alone have been sent."""
    DIAGNOSIS = "diagnosis"
    STAGE = "stage"
    """A survival estimate needs the T and N categories."""


class SetState(StrEnum):
    """How far a result set has got on its way to its destination."""

    PENDING = "pending"
    DELIVERED = "delivered"
    CANCELLED = "cancelled"
    WITHDRAWN = "withdrawn"


LIVE = (SetState.PENDING, SetState.DELIVERED)
"""The states of a set that its destination has, or is about to get."""


class Setting(Base):
    """A named value that the node keeps for itself."""

    __tablename__ = "settings"

    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[str]


class Boot(Base):
    """One machine, from its start until it is switched off. The times are of its last beat."""

    __tablename__ = "boots"

    id: Mapped[str] = mapped_column(primary_key=True)
    node_time: Mapped[float]
    elapsed: Mapped[float]
    """The kernel's count of seconds."""
    wall_clock: Mapped[float]


def _only(condition: str, in_sqlite: str = "") -> dict[str, Any]:
    """For a partial index. SQLite uses one only if a query has the very same condition."""
    return {"postgresql_where": text(condition), "sqlite_where": text(in_sqlite or condition)}


class Study(Base):
    """A study and its state. Only `node.storage.lifecycle` writes the state."""

    __tablename__ = "studies"
    # SQLite takes an index on a flag for a selective one, and would then read nearly every study.
    __table_args__ = (
        Index(
            "ix_studies_list",
            "last_arrival_at",
            "uid",
            "needs_work",
            "waiting_for",
            "outcome",
            "job_lease_until",
            "attempts",
        ),
        Index("ix_studies_queued", "quiet_since", **_only("needs_work", "needs_work = 1")),
        Index("ix_studies_delayed", "uid", **_only("delay <> ''")),
        Index(
            "ix_studies_kept",
            "outcome",
            "settled_at",
            "uid",
            "arrivals",
            "patient_digest",
            **_only("expired_at IS NULL"),
        ),
    )

    uid: Mapped[str] = mapped_column(primary_key=True)
    last_arrival_at: Mapped[float]
    quiet_since: Mapped[float] = mapped_column(default=0, server_default="0")
    """In node time: when an instance last came, or its association ended."""
    arrivals: Mapped[int] = mapped_column(default=0)
    """Counts every instance received, so that a job can tell that more came while it ran."""
    needs_work: Mapped[bool] = mapped_column(default=True)
    attempts: Mapped[int] = mapped_column(default=0)
    retry_at: Mapped[float] = mapped_column(default=0)
    job_lease_until: Mapped[float] = mapped_column(default=0)
    job_token: Mapped[str | None]
    """Identifies the latest claim. A worker with an earlier claim may not save its results."""
    analysed_input: Mapped[str | None]
    """A digest of the images, models and settings, by which a resend is seen to be unchanged."""
    patient_digest: Mapped[str | None]
    outcome: Mapped[str | None]
    reason: Mapped[Reasons] = mapped_column(_ReasonsColumn, default=())
    sealed_results: Mapped[bytes | None] = mapped_column(deferred=True)
    waiting_for: Mapped[str | None]
    waiting_since: Mapped[float | None]
    waiting_until: Mapped[float | None]
    look_again_at: Mapped[float | None] = mapped_column(index=True)
    first_waited_at: Mapped[float | None]
    is_requested: Mapped[bool] = mapped_column(default=False, server_default=false())
    """Whether `hyoid reassess` asked for the next analysis."""
    interruptions: Mapped[int] = mapped_column(default=0, server_default="0")
    """How often the whole node stopped during its analysis."""
    model_in_hand: Mapped[str | None]
    """The model running in the last attempt, so that one that kills the worker is found."""
    delay: Mapped[Reasons] = mapped_column(_ReasonsColumn, default=(), server_default="")
    """Why the analysis was deferred."""
    record_status: Mapped[str | None]
    """The chart's status at the last analysis. None if no FHIR server was asked."""
    assessed_at: Mapped[float | None] = mapped_column(index=True)
    settled_at: Mapped[float] = mapped_column(default=0, server_default="0")
    """When it was last analysed or delivered. Retention counts from here."""
    queued_at: Mapped[float | None]
    """When it was last queued with nothing new having arrived."""
    expired_at: Mapped[float | None]
    """When its images were deleted. None again once more arrive."""
    recheck_at: Mapped[float | None] = mapped_column(index=True)
    """When a PACS is next asked whose study it is, while its results are in force."""


class AssociationLease(Base):
    """Shows that an open association may still add images to a study."""

    __tablename__ = "association_leases"

    association: Mapped[str] = mapped_column(primary_key=True)
    study_uid: Mapped[str] = mapped_column(ForeignKey("studies.uid"), primary_key=True)
    until: Mapped[float]


class Segment(Base):
    """A file in the spool: what one association sent of one study, for one patient."""

    __tablename__ = "segments"

    name: Mapped[str] = mapped_column(primary_key=True)
    study_uid: Mapped[str] = mapped_column(ForeignKey("studies.uid"), index=True)
    called_ae_title: Mapped[str]
    calling_ae_title: Mapped[str]
    patient_digest: Mapped[str]
    called_at: Mapped[float]
    """When its first instance came. Before revision 3, when its route was last used."""
    indexed_bytes: Mapped[int] = mapped_column(BigInteger)
    is_expired: Mapped[bool] = mapped_column(default=False, server_default=false())
    """The file is deleted. The row stays, as it holds what was stated by the AE title."""


class Instance(Base):
    """Where the newest copy of a received DICOM instance is in the spool."""

    __tablename__ = "instances"

    study_uid: Mapped[str] = mapped_column(ForeignKey("studies.uid"), primary_key=True)
    sop_instance_uid: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str]
    received_at: Mapped[float]
    """In node time, but always later than all of the study's that came before."""
    resent_at: Mapped[float | None]
    """When it last came again, unchanged."""
    segment: Mapped[str] = mapped_column(ForeignKey("segments.name"))
    start_byte: Mapped[int] = mapped_column(BigInteger)
    end_byte: Mapped[int] = mapped_column(BigInteger)


class RejectedInstance(Base):
    """An instance that a PACS has rejected. It is not used, even if it arrives again."""

    __tablename__ = "rejected_instances"

    study_uid: Mapped[str] = mapped_column(ForeignKey("studies.uid"), primary_key=True)
    sop_instance_uid: Mapped[str] = mapped_column(primary_key=True)


class ResultSet(Base):
    """The files that go together to one destination: results, or a withdrawal notice."""

    __tablename__ = "result_sets"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_uid: Mapped[str] = mapped_column(ForeignKey("studies.uid"), index=True)
    destination: Mapped[str]
    content_digest: Mapped[str]
    patient_digest: Mapped[str] = mapped_column(index=True)
    approved_models: Mapped[str | None] = mapped_column(Text)
    """The hashes of its models, if it was made for a clinical destination."""
    cancer_digest: Mapped[str | None] = mapped_column(index=True)
    """Of the patient and the site, if it is a survival report."""
    report_series_uid: Mapped[str]
    report_instance_uid: Mapped[str]
    created_at: Mapped[float]
    state: Mapped[str] = mapped_column(default=SetState.PENDING, index=True)
    attempts: Mapped[int] = mapped_column(default=0)
    retry_at: Mapped[float] = mapped_column(default=0)
    last_error: Mapped[Reasons] = mapped_column(_ReasonsColumn, default=())
    """Why it is not delivered yet, or why it was cancelled."""
    withdrawn_for: Mapped[Reasons] = mapped_column(_ReasonsColumn, default=(), server_default="")
    withdraws: Mapped[int | None]
    """The id of another set, if this one is the notice of its withdrawal."""
    is_expired: Mapped[bool] = mapped_column(default=False, server_default=false())
    """Its files have been cut down to what a withdrawal needs."""
    is_outdated: Mapped[bool] = mapped_column(default=False, server_default=false())
    """The study's latest analysis gave different results."""
    unchecked: Mapped[Reasons] = mapped_column(_ReasonsColumn, default=(), server_default="")
    """Why it was sent without asking a PACS whose study it is now."""
    left_out: Mapped[Reasons] = mapped_column(_ReasonsColumn, default=(), server_default="")
    """What the destination lacks of it, such as a kind of optional object that it refused."""
    answers: Mapped[str] = mapped_column(Text, default="[]", server_default="[]")
    """In JSON, keyed digests of the answers that it gives a clinical destination."""
    overrules: Mapped[str] = mapped_column(Text, default="[]", server_default="[]")
    """In JSON, the ids of the sets that are withdrawn once this one is stored."""
    protocol: Mapped[str] = mapped_column(default="dicom", server_default="dicom")
    """A set for HL7 or FHIR has one file, which holds a `ResultMessage`."""
    deleted_at: Mapped[float | None]
    """When a withdrawn set was found to be gone from its PACS, or a person said that it was."""

    @property
    def what(self) -> str:
        return "survival results" if self.cancer_digest else "results"

    @property
    def is_message(self) -> bool:
        return self.protocol != "dicom"

    @property
    def model_hashes(self) -> list[str]:
        """The approved models that made it. Empty for a research destination's set."""
        return (self.approved_models or "").split()


class ResultInstance(Base):
    """One encrypted DICOM file of a result set."""

    __tablename__ = "result_instances"

    sop_instance_uid: Mapped[str] = mapped_column(primary_key=True)
    result_set_id: Mapped[int] = mapped_column(ForeignKey("result_sets.id"), index=True)
    position: Mapped[int]
    sealed_file: Mapped[bytes] = mapped_column(deferred=True)
    offered_at: Mapped[float | None]
    """Set before it is sent: if no reply comes, the PACS may or may not have it."""
    stored_at: Mapped[float | None]


class Commitment(Base):
    """A request for storage commitment."""

    __tablename__ = "commitments"

    transaction_uid: Mapped[str] = mapped_column(primary_key=True)
    result_set_id: Mapped[int] = mapped_column(ForeignKey("result_sets.id"), index=True)


class PacsState(Base):
    """What a destination has been seen to do, and is from then on expected to."""

    __tablename__ = "archives"

    address: Mapped[str] = mapped_column(primary_key=True)
    """A hash of where it is reached."""
    answers: Mapped[bool] = mapped_column(default=False, server_default=true())
    """It has answered a query. Before revision 7, only such a PACS had a row."""
    ask_again_at: Mapped[float] = mapped_column(default=0, server_default="0")
    """It has just timed out, and is left alone until then."""
    keeps_what_it_sends: Mapped[bool] = mapped_column(default=False)


class StoredPrediction(Base):
    """One assessment's answers. They stay when the study's images and chart are deleted."""

    __tablename__ = "predictions"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_uid: Mapped[str] = mapped_column(ForeignKey("studies.uid"), index=True)
    sealed_findings: Mapped[bytes]
    look_at: Mapped[float | None] = mapped_column(index=True)
    """When the chart is next read for the pathology result."""


class AuditEntry(Base):
    """One encrypted and signed event of the audit log."""

    __tablename__ = "audit"

    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    sealed_event: Mapped[bytes]
    signature: Mapped[str]
    study_uid: Mapped[str | None] = mapped_column(index=True)
    """Empty if it concerns no study. None for an entry from before revision 5, until indexed."""


class Counter(Base):
    """A running total for the metrics."""

    __tablename__ = "counters"

    name: Mapped[str] = mapped_column(primary_key=True)
    label: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[int] = mapped_column(BigInteger)


class StoredEvaluation(Base):
    """The encrypted results of a local test of a model."""

    __tablename__ = "evaluations"

    id: Mapped[int] = mapped_column(primary_key=True)
    model_sha256: Mapped[str] = mapped_column(index=True)
    sealed_evidence: Mapped[bytes]


class StoredApproval(Base):
    """The encrypted sign-off of a model version."""

    __tablename__ = "approvals"

    id: Mapped[int] = mapped_column(primary_key=True)
    model_sha256: Mapped[str] = mapped_column(index=True)
    sealed_approval: Mapped[bytes]


class InstalledModel(Base):
    """A model version that this node has, and its state."""

    __tablename__ = "models"

    sha256: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    task: Mapped[str]
    state: Mapped[str]
    installed_at: Mapped[float]
    approved_by: Mapped[str | None] = mapped_column(Text)
    approved_at: Mapped[float | None]
    approved_with_locator: Mapped[str | None]
    withdrawn_at: Mapped[float | None]
    """When all its results were withdrawn, unless it has been approved since."""
    retired_by: Mapped[str | None] = mapped_column(Text)
    retired_at: Mapped[float | None]
    signature: Mapped[str]


class Fault(Base):
    """The latest failure of a model, or of a GPU."""

    __tablename__ = "faults"

    subject: Mapped[str] = mapped_column(primary_key=True)
    cause: Mapped[str] = mapped_column(Text)
    noted_at: Mapped[float]


class Contact(Base):
    """The node's latest success and failure with one peer, in its real work."""

    __tablename__ = "contacts"

    subject: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    worked_at: Mapped[float | None]
    failed_at: Mapped[float | None]
    cause: Mapped[str] = mapped_column(Text, default="")
    """Why the latest attempt failed. Empty if it worked."""


class Fetch(Base):
    """A study that `hyoid fetch` has begun to store. It is not analysed until it is complete."""

    __tablename__ = "fetches"

    study_uid: Mapped[str] = mapped_column(primary_key=True)
    is_complete: Mapped[bool]


class StatedIndication(Base):
    """A study's indication as a person gave it. It lapses if the study moves to another patient."""

    __tablename__ = "stated_indications"

    study_uid: Mapped[str] = mapped_column(primary_key=True)
    patient_digest: Mapped[str]
    indication: Mapped[str]
    is_for_a_fetch: Mapped[bool]
    """It was stated for many studies at once, so it also lapses if a sender routes the study."""


class StoredLogin(Base):
    """A user of the console."""

    __tablename__ = "logins"

    name: Mapped[str] = mapped_column(primary_key=True)
    role: Mapped[str]
    password_hash: Mapped[str] = mapped_column(Text)
    sees_survival: Mapped[bool | None]
    """None for a login from before revision 11. Such a login sees it unless it is a viewer's."""
    signature: Mapped[str]


class StudyIdentity(Base):
    """Whose study it is, for as long as its images are held."""

    __tablename__ = "identities"

    study_uid: Mapped[str] = mapped_column(ForeignKey("studies.uid"), primary_key=True)
    sealed_identity: Mapped[bytes | None]
    """None where its images could not be read."""
    id_digest: Mapped[str | None] = mapped_column(index=True)
    accession_digest: Mapped[str | None] = mapped_column(index=True)
    arrivals: Mapped[int]
    patient_digest: Mapped[str | None]
    """Copies of the study's two columns. Once either differs, the identity is read again."""
    edition: Mapped[int] = mapped_column(default=0, server_default="0", index=True)
    """Higher for each change to any row, so that a search need read only what has changed."""


class Preview(Base):
    """A picture of findings that no destination may see."""

    __tablename__ = "previews"

    name: Mapped[str] = mapped_column(primary_key=True)
    study_uid: Mapped[str] = mapped_column(ForeignKey("studies.uid"), index=True)
    position: Mapped[int]
    series: Mapped[str] = mapped_column(Text)
    sealed_png: Mapped[bytes] = mapped_column(deferred=True)


class StoredFeedback(Base):
    """A user's latest feedback on what one model found in one study."""

    __tablename__ = "opinions"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_uid: Mapped[str] = mapped_column(ForeignKey("studies.uid"), index=True)
    model_version: Mapped[str] = mapped_column(index=True)
    finding_digest: Mapped[str]
    user: Mapped[str]
    agrees: Mapped[bool]
    given_at: Mapped[float]
    sealed_note: Mapped[bytes | None]
    sealed_finding: Mapped[bytes | None]
    """The finding as it was then, and the user's own answer. None from before revision 11."""


class StoredConfirmation(Base):
    """A fact about a patient's cancer that a user confirmed, corrected or entered."""

    __tablename__ = "confirmations"

    id: Mapped[int] = mapped_column(primary_key=True)
    patient_digest: Mapped[str] = mapped_column(index=True)
    """Of the patient in the EHR, whatever ID the images have."""
    study_uid: Mapped[str] = mapped_column(ForeignKey("studies.uid"), index=True)
    user: Mapped[str]
    sealed_value: Mapped[bytes]
