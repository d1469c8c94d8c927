"""A result set records the kinds of object that its destination refused."""

import sqlalchemy as sa
from alembic import op

revision = "9"
down_revision = "8"


def upgrade() -> None:
    op.add_column("result_sets", sa.Column("left_out", sa.Text, nullable=False, server_default=""))
