"""Studies that wait for the chart, and survival reports."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("studies", sa.Column("waiting_for", sa.String(64)))
    for name in ("waiting_since", "waiting_until", "look_again_at", "first_waited_at"):
        op.add_column("studies", sa.Column(name, sa.Double))
    op.create_index("ix_studies_look_again_at", "studies", ["look_again_at"])
    op.add_column(
        "studies", sa.Column("is_requested", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.add_column("result_sets", sa.Column("cancer_digest", sa.String(64)))
    op.create_index("ix_result_sets_cancer_digest", "result_sets", ["cancer_digest"])
