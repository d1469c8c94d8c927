"""Each time that a model was signed off, as the database keeps it."""

from datetime import date, datetime, timedelta
from typing import Self

from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from node.storage.database.schema import InstalledModel, StoredApproval
from node.storage.keys import SiteKey
from node.storage.overview import approval_context

REVIEW_DAYS = 365
OVERRIDDEN = "Approved without a sufficient test at this hospital."


class Approval(BaseModel):
    """One person's sign-off of one version of a model."""

    person: str
    account: str
    """The login that entered it."""
    made_at: datetime
    since: float
    """From when a model of this name has been approved without a break."""
    review_on: date
    evidence: str
    """The evaluation that it is based on or, for an override, what the evaluations lacked."""
    override: str = ""
    headline: str = ""
    """The figures of that evaluation."""
    fallback: str | None = None
    """The hash of the version that a rollback goes to."""

    @classmethod
    def without_evidence(cls, person: str, approved_at: float) -> Self:
        made_at = datetime.fromtimestamp(approved_at).astimezone()
        return cls(
            person=person,
            account="",
            made_at=made_at,
            since=approved_at,
            review_on=made_at.date() + timedelta(REVIEW_DAYS),
            evidence="none was recorded: it was approved before Hyoid 0.5",
        )

    @property
    def grounds(self) -> str:
        overridden = f"Override: {self.override.rstrip('.')}. " if self.override else ""
        return f"{overridden}Evidence: {self.evidence}."

    @property
    def for_a_report(self) -> str:
        if self.override:
            return OVERRIDDEN
        return self.headline and f"Tested at this hospital: {self.headline}."

    @property
    def note(self) -> str:
        review = "REVIEW OVERDUE since" if self.review_on < date.today() else "review by"
        how = ", by override" if self.override else ""
        return f"by {self.person} on {self.made_at.date()}{how}; {review} {self.review_on}"


def keep(session: Session, key: SiteKey, model: InstalledModel, approval: Approval) -> None:
    """Call this before changing the model's row, which may be an old approval's only record."""
    earlier = approvals_of(session, key, model)
    is_only_in_the_row = len(earlier) == 1 and not earlier[0].account
    for each in [*earlier, approval] if is_only_in_the_row else [approval]:
        encrypted = key.encrypt(each.model_dump_json().encode(), approval_context(model.sha256))
        session.add(StoredApproval(model_sha256=model.sha256, sealed_approval=encrypted))


def approvals_of(session: Session, key: SiteKey, model: InstalledModel) -> list[Approval]:
    """Newest first. Releases before 0.5 kept only who gave the last, and when."""
    rows = select(StoredApproval.sealed_approval).filter_by(model_sha256=model.sha256)
    kept = [
        Approval.model_validate_json(key.decrypt(encrypted, approval_context(model.sha256)))
        for encrypted in session.scalars(rows.order_by(StoredApproval.id.desc()))
    ]
    if kept or not (model.approved_by and model.approved_at):
        return kept
    return [Approval.without_evidence(model.approved_by, model.approved_at)]
