"""The facts that users confirmed, corrected or entered."""

import sqlalchemy as sa
from alembic import op

revision = "10"
down_revision = "9"


def upgrade() -> None:
    op.create_table(
        "confirmations",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("patient_digest", sa.String(64), nullable=False, index=True),
        sa.Column(
            "study_uid", sa.String(64), sa.ForeignKey("studies.uid"), nullable=False, index=True
        ),
        sa.Column("user", sa.String(64), nullable=False),
        sa.Column("sealed_value", sa.LargeBinary, nullable=False),
    )
