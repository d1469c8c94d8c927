"""Who holds each job, and names of any length in PostgreSQL, as SQLite always took them."""

import sqlalchemy as sa
from alembic import op

revision = "6"
down_revision = "5"


def upgrade() -> None:
    op.add_column("studies", sa.Column("job_token", sa.String(64)))
    if op.get_bind().dialect.name == "postgresql":
        op.alter_column("result_sets", "destination", type_=sa.Text)
        op.alter_column("counters", "label", type_=sa.Text)
        op.alter_column("models", "name", type_=sa.Text)
