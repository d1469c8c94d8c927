"""The audit log, retention, withdrawal and storage commitment."""

import time
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"

NAME = sa.String(64)


def _required(name: str, *kind: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, *kind, nullable=False, **options)


def upgrade() -> None:
    op.add_column("studies", _required("interruptions", sa.Integer, server_default="0"))
    op.add_column("studies", _required("delay", sa.Text, server_default=""))
    op.add_column("studies", sa.Column("record_status", NAME))
    op.add_column("studies", sa.Column("assessed_at", sa.Double))
    op.add_column("studies", _required("settled_at", sa.Double, server_default="0"))
    op.add_column("studies", sa.Column("expired_at", sa.Double))
    op.add_column("studies", sa.Column("queued_at", sa.Double))
    for name in ("assessed_at", "expired_at"):
        op.create_index(f"ix_studies_{name}", "studies", [name])
    state = ["needs_work", "waiting_for", "outcome", "last_arrival_at"]
    op.create_index("ix_studies_state", "studies", state)
    # Retention counts from the upgrade, so that an upgrade alone deletes nothing.
    op.execute(sa.text("UPDATE studies SET settled_at = :now").bindparams(now=time.time()))
    for table in ("segments", "result_sets"):
        op.add_column(table, _required("is_expired", sa.Boolean, server_default=sa.false()))
    op.add_column("result_sets", sa.Column("withdraws", sa.Integer))
    op.add_column("result_instances", sa.Column("offered_at", sa.Double))
    op.execute("UPDATE result_instances SET offered_at = stored_at")
    op.create_table(
        "rejected_instances",
        _required("study_uid", NAME, sa.ForeignKey("studies.uid"), primary_key=True),
        _required("sop_instance_uid", NAME, primary_key=True),
    )
    op.create_table(
        "commitments",
        _required("transaction_uid", NAME, primary_key=True),
        _required("result_set_id", sa.Integer, sa.ForeignKey("result_sets.id"), index=True),
    )
    op.create_table(
        "archives",
        _required("address", NAME, primary_key=True),
        _required("keeps_what_it_sends", sa.Boolean),
    )
    op.create_table(
        "predictions",
        _required("id", sa.Integer, primary_key=True),
        _required("study_uid", NAME, sa.ForeignKey("studies.uid"), index=True),
        _required("sealed_findings", sa.LargeBinary),
    )
    op.create_table(
        "audit",
        _required("number", sa.Integer, primary_key=True, autoincrement=False),
        _required("sealed_event", sa.LargeBinary),
        _required("signature", NAME),
    )
    op.create_table(
        "counters",
        _required("name", NAME, primary_key=True),
        _required("label", NAME, primary_key=True),
        _required("value", sa.BigInteger),
    )
