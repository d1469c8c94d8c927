"""The database's tables. A change here needs a migration.

Times are in seconds. Those that something waits for are in node time (see `clock`). Those that are
only shown or counted are by the wall clock.
"""

from enum import StrEnum

from sqlalchemy import BigInteger, Double, ForeignKey, Index, LargeBinary, String, Text, false, true
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


class Base(DeclarativeBase):
    type_annotation_map = {str: String(64), float: Double, bytes: LargeBinary}  # noqa: RUF012


class Outcome(StrEnum):
    REPORTED = "reported"
    HELD = "held"
    SKIPPED = "skipped"
    FAILED = "failed"
    WITHDRAWN = "withdrawn"
    """By a person. Nothing more goes out until one asks for it."""


class Awaited(StrEnum):
    END_OF_OUTAGE = "end of outage"
    """Nothing goes out meanwhile."""
    RECORD = "record"
    """What the images alone gave has gone out."""
    DIAGNOSIS = "diagnosis"
    STAGE = "stage"
    """For a survival estimate."""


class SetState(StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    CANCELLED = "cancelled"
    WITHDRAWN = "withdrawn"


LIVE = (SetState.PENDING, SetState.DELIVERED)
"""The states of a set that its destination has, or is about to get."""


class Setting(Base):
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


class Study(Base):
    __tablename__ = "studies"
    __table_args__ = (
        Index("ix_studies_state", "needs_work", "waiting_for", "outcome", "last_arrival_at"),
    )

    uid: Mapped[str] = mapped_column(primary_key=True)
    last_arrival_at: Mapped[float]
    quiet_since: Mapped[float] = mapped_column(default=0, server_default="0")
    """In node time: when an instance last came, or its association ended."""
    arrivals: Mapped[int] = mapped_column(default=0)
    """Counts every instance received, so that a job can tell that more came while it ran."""
    needs_work: Mapped[bool] = mapped_column(default=True, index=True)
    attempts: Mapped[int] = mapped_column(default=0)
    retry_at: Mapped[float] = mapped_column(default=0)
    job_lease_until: Mapped[float] = mapped_column(default=0)
    job_token: Mapped[str | None]
    """Of the latest claim. No earlier one may write what came of it."""
    analysed_input: Mapped[str | None]
    patient_digest: Mapped[str | None]
    outcome: Mapped[str | None]
    reason: Mapped[str] = mapped_column(Text, default="")
    sealed_results: Mapped[bytes | None] = mapped_column(deferred=True)
    waiting_for: Mapped[str | None]
    waiting_since: Mapped[float | None]
    waiting_until: Mapped[float | None]
    look_again_at: Mapped[float | None] = mapped_column(index=True)
    first_waited_at: Mapped[float | None]
    is_requested: Mapped[bool] = mapped_column(default=False, server_default=false())
    """By `hyoid reassess`."""
    interruptions: Mapped[int] = mapped_column(default=0, server_default="0")
    """How often the whole node stopped during its analysis."""
    model_in_hand: Mapped[str | None]
    """Noted in its last attempt, so that a model which kills the worker is found."""
    delay: Mapped[str] = mapped_column(Text, default="", server_default="")
    """Why a settled study is not analysed yet."""
    record_status: Mapped[str | None]
    """None where no FHIR server was asked."""
    assessed_at: Mapped[float | None] = mapped_column(index=True)
    settled_at: Mapped[float] = mapped_column(default=0, server_default="0")
    """When it was last analysed or delivered. Retention counts from here."""
    queued_at: Mapped[float | None]
    """When it was last queued with nothing new having arrived."""
    expired_at: Mapped[float | None] = mapped_column(index=True)
    """When its images were deleted. None again once more arrive."""
    recheck_at: Mapped[float | None] = mapped_column(index=True)
    """When a PACS is next asked whose it is, while results of it stand."""


class AssociationLease(Base):
    __tablename__ = "association_leases"

    association: Mapped[str] = mapped_column(primary_key=True)
    study_uid: Mapped[str] = mapped_column(ForeignKey("studies.uid"), primary_key=True)
    until: Mapped[float]


class Segment(Base):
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
    """An archive has said that it is not to be used, whenever it may come."""

    __tablename__ = "rejected_instances"

    study_uid: Mapped[str] = mapped_column(ForeignKey("studies.uid"), primary_key=True)
    sop_instance_uid: Mapped[str] = mapped_column(primary_key=True)


class ResultSet(Base):
    __tablename__ = "result_sets"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_uid: Mapped[str] = mapped_column(ForeignKey("studies.uid"), index=True)
    destination: Mapped[str]
    content_digest: Mapped[str]
    patient_digest: Mapped[str]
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
    last_error: Mapped[str] = mapped_column(Text, default="")
    withdraws: Mapped[int | None]
    """The id of another set, if this one is the notice of its withdrawal."""
    is_expired: Mapped[bool] = mapped_column(default=False, server_default=false())
    """Its files are cut down to what a withdrawal needs."""
    is_outdated: Mapped[bool] = mapped_column(default=False, server_default=false())
    """The study's latest analysis did not come to the same."""
    unchecked: Mapped[str] = mapped_column(Text, default="", server_default="")
    """Why it was sent without asking a PACS whose study it is now."""
    answers: Mapped[str] = mapped_column(Text, default="[]", server_default="[]")
    """In JSON, keyed digests of what it tells a clinical destination."""
    overrules: Mapped[str] = mapped_column(Text, default="[]", server_default="[]")
    """In JSON, the ids of the sets that are withdrawn once this one is stored."""


class ResultInstance(Base):
    __tablename__ = "result_instances"

    sop_instance_uid: Mapped[str] = mapped_column(primary_key=True)
    result_set_id: Mapped[int] = mapped_column(ForeignKey("result_sets.id"), index=True)
    position: Mapped[int]
    sealed_file: Mapped[bytes] = mapped_column(deferred=True)
    offered_at: Mapped[float | None]
    """Set before it is sent: with no answer, the archive may have it or not."""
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
    """One assessment's answers. They stay when the study's images and record are deleted."""

    __tablename__ = "predictions"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_uid: Mapped[str] = mapped_column(ForeignKey("studies.uid"), index=True)
    sealed_findings: Mapped[bytes]
    look_at: Mapped[float | None] = mapped_column(index=True)
    """When the record is next read for the truth."""


class AuditEntry(Base):
    __tablename__ = "audit"

    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    sealed_event: Mapped[bytes]
    signature: Mapped[str]
    study_uid: Mapped[str | None] = mapped_column(index=True)
    """Empty where it is of no study. None for one from before revision 5, until it is read."""


class Counter(Base):
    __tablename__ = "counters"

    name: Mapped[str] = mapped_column(primary_key=True)
    label: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[int] = mapped_column(BigInteger)


class StoredEvaluation(Base):
    __tablename__ = "evaluations"

    id: Mapped[int] = mapped_column(primary_key=True)
    model_sha256: Mapped[str] = mapped_column(index=True)
    sealed_evidence: Mapped[bytes]


class StoredApproval(Base):
    __tablename__ = "approvals"

    id: Mapped[int] = mapped_column(primary_key=True)
    model_sha256: Mapped[str] = mapped_column(index=True)
    sealed_approval: Mapped[bytes]


class InstalledModel(Base):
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
    """When all its results were, unless it has been approved since."""
    signature: Mapped[str]


class Fault(Base):
    """The latest failure of a model, or of a GPU."""

    __tablename__ = "faults"

    subject: Mapped[str] = mapped_column(primary_key=True)
    cause: Mapped[str] = mapped_column(Text)
    noted_at: Mapped[float]


class StoredLogin(Base):
    __tablename__ = "logins"

    name: Mapped[str] = mapped_column(primary_key=True)
    role: Mapped[str]
    password_hash: Mapped[str] = mapped_column(Text)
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
    """Both as the study had them when this was read. Once they differ, it is read again."""


class Preview(Base):
    """A picture of findings that no destination may see."""

    __tablename__ = "previews"

    name: Mapped[str] = mapped_column(primary_key=True)
    study_uid: Mapped[str] = mapped_column(ForeignKey("studies.uid"), index=True)
    position: Mapped[int]
    series: Mapped[str] = mapped_column(Text)
    sealed_png: Mapped[bytes] = mapped_column(deferred=True)


class StoredFeedback(Base):
    """A user's latest on what one model found in one study."""

    __tablename__ = "opinions"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_uid: Mapped[str] = mapped_column(ForeignKey("studies.uid"), index=True)
    model_version: Mapped[str] = mapped_column(index=True)
    finding_digest: Mapped[str]
    user: Mapped[str]
    agrees: Mapped[bool]
    given_at: Mapped[float]
    sealed_note: Mapped[bytes | None]
