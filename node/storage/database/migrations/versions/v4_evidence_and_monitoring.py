"""Evaluations, approvals, and predictions that wait for pathology."""

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    for table, encrypted in (("evaluations", "sealed_evidence"), ("approvals", "sealed_approval")):
        op.create_table(
            table,
            sa.Column("id", sa.Integer, primary_key=True),
            sa.Column("model_sha256", sa.String(64), nullable=False, index=True),
            sa.Column(encrypted, sa.LargeBinary, nullable=False),
        )
    op.add_column("instances", sa.Column("resent_at", sa.Double))
    op.add_column("models", sa.Column("withdrawn_at", sa.Double))
    op.add_column("predictions", sa.Column("look_at", sa.Double))
    op.create_index("ix_predictions_look_at", "predictions", ["look_at"])
    op.execute("UPDATE predictions SET look_at = 0")
