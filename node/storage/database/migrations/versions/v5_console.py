"""The console's logins, and what it shows of each study."""

import sqlalchemy as sa
from alembic import op

revision = "5"
down_revision = "4"


def upgrade() -> None:
    op.create_table(
        "logins",
        sa.Column("name", sa.String(64), primary_key=True),
        sa.Column("role", sa.String(64), nullable=False),
        sa.Column("password_hash", sa.Text, nullable=False),
        sa.Column("signature", sa.String(64), nullable=False),
    )
    op.create_table(
        "identities",
        sa.Column("study_uid", sa.String(64), sa.ForeignKey("studies.uid"), primary_key=True),
        sa.Column("sealed_identity", sa.LargeBinary),
        sa.Column("id_digest", sa.String(64), index=True),
        sa.Column("accession_digest", sa.String(64), index=True),
        sa.Column("arrivals", sa.Integer, nullable=False),
        sa.Column("patient_digest", sa.String(64)),
    )
    op.create_table(
        "previews",
        sa.Column("name", sa.String(64), primary_key=True),
        _of_a_study(),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("series", sa.Text, nullable=False),
        sa.Column("sealed_png", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "opinions",
        sa.Column("id", sa.Integer, primary_key=True),
        _of_a_study(),
        sa.Column("model_version", sa.String(64), nullable=False, index=True),
        sa.Column("finding_digest", sa.String(64), nullable=False),
        sa.Column("user", sa.String(64), nullable=False),
        sa.Column("agrees", sa.Boolean, nullable=False),
        sa.Column("given_at", sa.Double, nullable=False),
        sa.Column("sealed_note", sa.LargeBinary),
    )
    op.add_column("audit", sa.Column("study_uid", sa.String(64)))
    op.create_index("ix_audit_study_uid", "audit", ["study_uid"])
    op.add_column(
        "result_sets",
        sa.Column("is_outdated", sa.Boolean, nullable=False, server_default=sa.false()),
    )
    # Until now, a study's reason was all that told of it.
    op.execute(
        "UPDATE result_sets SET is_outdated = TRUE WHERE study_uid IN "
        "(SELECT uid FROM studies WHERE reason LIKE '%MAY NO LONGER HOLD%')"
    )


def _of_a_study() -> sa.Column[str]:
    studies = sa.ForeignKey("studies.uid")
    return sa.Column("study_uid", sa.String(64), studies, nullable=False, index=True)
