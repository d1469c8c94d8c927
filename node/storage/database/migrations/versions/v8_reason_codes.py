"""Reasons become codes with parameters, and a withdrawn result set keeps its cause."""

import json
import re

import sqlalchemy as sa
from alembic import op

revision = "8"
down_revision = "7"

# The one reason whose meaning matters: its wording changes once a model has been approved.
NOT_APPROVED = re.compile(r"not sent to ([^;]+?): no model is approved( but for survival)?(?:; |$)")


def upgrade() -> None:
    op.add_column(
        "result_sets", sa.Column("withdrawn_for", sa.Text, nullable=False, server_default="")
    )
    connection = op.get_bind()
    for name, key, columns in (
        ("studies", "uid", ("reason", "delay")),
        ("result_sets", "id", ("last_error", "unchecked")),
    ):
        for column in columns:
            rows = sa.text(f"SELECT {key}, {column} FROM {name} WHERE {column} <> ''")
            change = sa.text(f"UPDATE {name} SET {column} = :coded WHERE {key} = :key")
            coded = [
                {"key": row[0], "coded": _coded(str(row[1]))} for row in connection.execute(rows)
            ]
            if coded:
                connection.execute(change, coded)


def _coded(text: str) -> str:
    """All other English is kept word for word, as the detail of one reason."""
    reasons = [
        {"code": "only_survival_approved" if survival else "no_approved_model", "destination": name}
        for name, survival in NOT_APPROVED.findall(text)
    ]
    if rest := NOT_APPROVED.sub("", text).removesuffix("; "):
        reasons.append({"code": "uncoded", "detail": rest})
    return json.dumps(reasons)
