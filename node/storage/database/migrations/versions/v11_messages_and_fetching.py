"""HL7 and FHIR destinations, fetched studies, stated sites, lasting feedback and live contacts."""

import sqlalchemy as sa
from alembic import op

revision = "11"
down_revision = "10"


def upgrade() -> None:
    _add_indexes()
    protocol = sa.Column("protocol", sa.String(64), nullable=False, server_default="dicom")
    op.add_column("result_sets", protocol)
    op.add_column("result_sets", sa.Column("deleted_at", sa.Double))
    op.add_column("opinions", sa.Column("sealed_finding", sa.LargeBinary))
    op.add_column("logins", sa.Column("sees_survival", sa.Boolean))
    op.add_column("models", sa.Column("retired_by", sa.Text))
    op.add_column("models", sa.Column("retired_at", sa.Double))
    op.create_table(
        "contacts",
        sa.Column("subject", sa.String(64), primary_key=True),
        sa.Column("name", sa.String(64), primary_key=True),
        sa.Column("worked_at", sa.Double),
        sa.Column("failed_at", sa.Double),
        sa.Column("cause", sa.Text, nullable=False),
    )
    op.create_table(
        "fetches",
        sa.Column("study_uid", sa.String(64), primary_key=True),
        sa.Column("is_complete", sa.Boolean, nullable=False),
    )
    op.create_table(
        "stated_indications",
        sa.Column("study_uid", sa.String(64), primary_key=True),
        sa.Column("patient_digest", sa.String(64), nullable=False),
        sa.Column("indication", sa.String(64), nullable=False),
        sa.Column("is_for_a_fetch", sa.Boolean, nullable=False),
    )


def _add_indexes() -> None:
    for name in ("state", "needs_work", "expired_at"):
        op.drop_index(f"ix_studies_{name}")
    states = ["needs_work", "waiting_for", "outcome", "job_lease_until", "attempts"]
    op.create_index("ix_studies_list", "studies", ["last_arrival_at", "uid", *states])
    copies = ["arrivals", "patient_digest"]
    for name, columns, condition in (
        ("queued", ["quiet_since"], "needs_work"),
        ("delayed", ["uid"], "delay <> ''"),
        ("kept", ["outcome", "settled_at", "uid", *copies], "expired_at IS NULL"),
    ):
        op.create_index(
            f"ix_studies_{name}",
            "studies",
            columns,
            postgresql_where=sa.text(condition),
            sqlite_where=sa.text(condition.replace("needs_work", "needs_work = 1")),
        )
    op.add_column(
        "identities", sa.Column("edition", sa.Integer, nullable=False, server_default="0")
    )
    op.create_index("ix_result_sets_patient_digest", "result_sets", ["patient_digest"])
    op.create_index("ix_identities_edition", "identities", ["edition"])
