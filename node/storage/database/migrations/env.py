"""Alembic's entry point. `Database` passes in its open connection."""

from alembic import context

from node.storage.database.schema import Base

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Base.metadata,
    render_as_batch=True,
)
with context.begin_transaction():
    context.run_migrations()
