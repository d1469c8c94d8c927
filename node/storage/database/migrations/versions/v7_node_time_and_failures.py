"""The node's own time, which PACS answer queries, failed models, and checks after delivery."""

import sqlalchemy as sa
from alembic import op

revision = "7"
down_revision = "6"


def upgrade() -> None:
    op.create_table(
        "boots",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("node_time", sa.Double, nullable=False),
        sa.Column("elapsed", sa.Double, nullable=False),
        sa.Column("wall_clock", sa.Double, nullable=False),
    )
    op.create_table(
        "faults",
        sa.Column("subject", sa.String(64), primary_key=True),
        sa.Column("cause", sa.Text, nullable=False),
        sa.Column("noted_at", sa.Double, nullable=False),
    )
    for table, column in (
        ("studies", sa.Column("quiet_since", sa.Double, nullable=False, server_default="0")),
        ("result_sets", sa.Column("unchecked", sa.Text, nullable=False, server_default="")),
        ("archives", sa.Column("answers", sa.Boolean, nullable=False, server_default=sa.true())),
        ("archives", sa.Column("ask_again_at", sa.Double, nullable=False, server_default="0")),
        ("studies", sa.Column("model_in_hand", sa.String(64))),
        ("studies", sa.Column("recheck_at", sa.Double)),
        ("result_sets", sa.Column("answers", sa.Text, nullable=False, server_default="[]")),
        ("result_sets", sa.Column("overrules", sa.Text, nullable=False, server_default="[]")),
    ):
        op.add_column(table, column)
    op.execute(sa.text("UPDATE studies SET quiet_since = last_arrival_at"))
    op.create_index("ix_studies_recheck_at", "studies", ["recheck_at"])
    with_results = "expired_at IS NULL AND uid IN (SELECT study_uid FROM result_sets)"
    op.execute(sa.text(f"UPDATE studies SET recheck_at = 0 WHERE {with_results}"))
