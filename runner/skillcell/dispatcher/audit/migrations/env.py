"""Alembic runs this file to apply revisions. It uses the connection that `migrate` has locked, and commits nothing."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
