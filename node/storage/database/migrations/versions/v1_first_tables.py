"""The first tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

NAME = sa.String(64)


def _required(name: str, *kind: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, *kind, nullable=False, **options)


def _study_uid(**options: Any) -> sa.Column[Any]:
    return _required("study_uid", NAME, sa.ForeignKey("studies.uid"), **options)


def upgrade() -> None:
    op.create_table("settings", _required("name", NAME, primary_key=True), _required("value", NAME))
    op.create_table(
        "studies",
        _required("uid", NAME, primary_key=True),
        _required("last_arrival_at", sa.Double),
        _required("arrivals", sa.Integer),
        _required("needs_work", sa.Boolean, index=True),
        _required("attempts", sa.Integer),
        _required("retry_at", sa.Double),
        _required("job_lease_until", sa.Double),
        sa.Column("analysed_input", NAME),
        sa.Column("patient_digest", NAME),
        sa.Column("outcome", NAME),
        _required("reason", sa.Text),
        sa.Column("sealed_results", sa.LargeBinary),
    )
    op.create_table(
        "association_leases",
        _required("association", NAME, primary_key=True),
        _study_uid(primary_key=True),
        _required("until", sa.Double),
    )
    op.create_table(
        "segments",
        _required("name", NAME, primary_key=True),
        _study_uid(index=True),
        _required("called_ae_title", NAME),
        _required("calling_ae_title", NAME),
        _required("patient_digest", NAME),
        _required("called_at", sa.Double),
        _required("indexed_bytes", sa.BigInteger),
    )
    op.create_table(
        "instances",
        _study_uid(primary_key=True),
        _required("sop_instance_uid", NAME, primary_key=True),
        _required("digest", NAME),
        _required("received_at", sa.Double),
        _required("segment", NAME, sa.ForeignKey("segments.name")),
        _required("start_byte", sa.BigInteger),
        _required("end_byte", sa.BigInteger),
    )
    op.create_table(
        "result_sets",
        _required("id", sa.Integer, primary_key=True),
        _study_uid(index=True),
        _required("destination", NAME),
        _required("content_digest", NAME),
        _required("patient_digest", NAME),
        sa.Column("approved_models", sa.Text),
        _required("report_series_uid", NAME),
        _required("report_instance_uid", NAME),
        _required("created_at", sa.Double),
        _required("state", NAME, index=True),
        _required("attempts", sa.Integer),
        _required("retry_at", sa.Double),
        _required("last_error", sa.Text),
    )
    op.create_table(
        "result_instances",
        _required("sop_instance_uid", NAME, primary_key=True),
        _required("result_set_id", sa.Integer, sa.ForeignKey("result_sets.id"), index=True),
        _required("position", sa.Integer),
        _required("sealed_file", sa.LargeBinary),
        sa.Column("stored_at", sa.Double),
    )
    op.create_table(
        "models",
        _required("sha256", NAME, primary_key=True),
        _required("name", NAME),
        _required("task", NAME),
        _required("state", NAME),
        _required("installed_at", sa.Double),
        sa.Column("approved_by", sa.Text),
        sa.Column("approved_at", sa.Double),
        sa.Column("approved_with_locator", NAME),
        _required("signature", NAME),
    )
