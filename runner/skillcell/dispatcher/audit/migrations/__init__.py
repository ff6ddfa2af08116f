"""Changes the audit database's tables with Alembic, when a dispatcher starts.

Each file in `versions/` is one revision, and its name starts with the revision's number. A revision that has been
released never changes, and imports nothing of Skillcell, so that it does the same whatever the code becomes. All
revisions that a database lacks run in one transaction under one lock. There is no way down: restore a backup.

To add one, change `tables.py` and write `versions/0002_what_it_does.py` with `revision = "0002"`,
`down_revision = "0001"` and an `upgrade()`. Alter a table inside `op.batch_alter_table`, which SQLite needs.
"""

from pathlib import Path

import sqlalchemy as sql

from skillcell.contract import SkillcellError
from skillcell.dispatcher.audit.tables import FORMAT

FOLDER = Path(__file__).parent
# The release before migrations takes the same advisory lock while it creates its tables.
_POSTGRESQL_LOCK = 0x536B436C


def known_revisions() -> list[str]:
    """Oldest first. They are read from the files' names, so that a start with nothing to do need not import Alembic."""
    return sorted(path.name.partition("_")[0] for path in FOLDER.glob("versions/[0-9]*.py"))


def is_up_to_date(connection: sql.Connection) -> bool:
    """Takes no lock and writes nothing. Raises if a newer Skillcell has changed the database."""
    known = known_revisions()
    revision = _only_value(connection, "alembic_version", "version_num")
    if revision is not None and revision not in known:
        raise _too_new(f"it is at revision {revision}, and this dispatcher knows only up to {known[-1]}")
    found_format = _only_value(connection, "meta", "format")
    if found_format is not None and int(found_format) > FORMAT:
        raise _too_new(f"it has format {found_format}, and this dispatcher knows only up to {FORMAT}")
    return revision == known[-1]


def migrate(engine: sql.Engine) -> None:
    """Runs every revision that the database lacks, or none of them if one fails."""
    from alembic import command
    from alembic.config import Config

    with engine.begin() as connection:
        _lock(connection)
        # Another dispatcher may have migrated it while this one waited for the lock.
        if is_up_to_date(connection):
            return
        config = Config(attributes={"connection": connection})
        # Alembic reads a percent sign in an option as the start of a substitution.
        config.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
        command.upgrade(config, "head")


def _lock(connection: sql.Connection) -> None:
    """Keeps out other dispatchers that migrate or append to the log, until the transaction ends."""
    if connection.dialect.name == "sqlite":
        # Python's sqlite3 begins a transaction only before it changes rows, so each CREATE would commit by itself.
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    elif connection.dialect.name == "postgresql":
        connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_POSTGRESQL_LOCK)))
        # A running dispatcher locks this row before any table. Taking it first too avoids a deadlock with that one.
        if sql.inspect(connection).has_table("meta"):
            connection.exec_driver_sql("SELECT 1 FROM meta FOR UPDATE")


def _only_value(connection: sql.Connection, table: str, column: str) -> str | None:
    """Reads a table that has one row, if both exist."""
    if not sql.inspect(connection).has_table(table):
        return None
    value = connection.scalar(sql.select(sql.column(column)).select_from(sql.table(table)))
    return None if value is None else str(value)


def _too_new(why: str) -> SkillcellError:
    hint = "Upgrade this dispatcher, or restore a backup from before the upgrade."
    return SkillcellError("unavailable", f"A newer Skillcell wrote the audit database: {why}.", hint)
