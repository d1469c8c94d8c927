"""Who holds each job."""

import sqlalchemy as sa
from alembic import op

revision = "6"
down_revision = "5"


def upgrade() -> None:
    op.add_column("studies", sa.Column("job_token", sa.String(64)))
