"""Migrations of the audit database, on SQLite and on a real PostgreSQL."""

import ast
import itertools
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import sqlalchemy as sql
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from skillcell.contract import SkillcellError
from skillcell.dispatcher.audit import migrations, tables
from skillcell.dispatcher.audit.database import open_database
from tests.support.stack import ROOT
from tests.system import released
from tests.system.servers import Postgres, Servers

NEWEST = migrations.known_revisions()[-1]
NEXT = f"{int(NEWEST) + 1:04}"
# The release runs this, so it names the release's modules.
FILL_AS_RELEASED = """
import sys
from skillcell.audit import tables

with tables.open_database(sys.argv[1], None).begin() as connection:
    entry = {"tenant": "acme", "seq": 0, "id": "a", "call_id": "b", "time_ms": 1, "leaf": "{}", "nodes": b"hash"}
    connection.execute(tables.entries.insert(), entry)
    connection.execute(tables.payloads.insert(), {"tenant": "acme", "seq": 0, "sealed": b"payload"})
"""
# It loads everything first and then waits, so that all processes reach the database at the same moment.
OPEN_WHEN_TOLD = """
import pathlib, sys
import alembic.command, psycopg, sqlalchemy.dialects.postgresql, sqlalchemy.dialects.sqlite
from skillcell.dispatcher.audit import database, migrations

migrations.FOLDER = pathlib.Path(sys.argv[2])
print("ready", flush=True)
sys.stdin.read()
database.open_database(sys.argv[1], None)
"""
# It fails if it runs twice.
ADD_A_TABLE_AND_A_COLUMN = [
    'op.execute("CREATE TABLE notes (note TEXT)")',
    "op.execute(\"INSERT INTO notes VALUES ('once')\")",
    'with op.batch_alter_table("entries") as entries: entries.add_column(sql.Column("note", sql.Text))',
]

_numbers = itertools.count()


class Database:
    """An empty database, and a connection to it that does not go through the code under test."""

    def __init__(self, url):
        self.url, self.engine = url, sql.create_engine(url, poolclass=sql.NullPool)

    def open(self):
        open_database(self.url, None).dispose()

    def execute(self, statement):
        with self.engine.begin() as connection:
            result = connection.exec_driver_sql(statement)
            return result.all() if result.returns_rows else None

    def schema(self):
        found = sql.inspect(self.engine)
        return {
            table: repr(
                [
                    found.get_columns(table),
                    found.get_pk_constraint(table),
                    found.get_indexes(table),
                    found.get_unique_constraints(table),
                ]
            )
            for table in found.get_table_names()
        }

    def contents(self):
        """Each table's definition and rows."""
        return {table: (shape, self.execute(f'SELECT * FROM "{table}"')) for table, shape in self.schema().items()}

    def revision(self):
        ((revision,),) = self.execute("SELECT version_num FROM alembic_version")
        return revision


@pytest.fixture(scope="module")
def postgres(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("postgres")) as servers:
        yield Postgres(servers)


@pytest.fixture(params=["sqlite", "postgresql"])
def new_database(request, tmp_path):
    def create():
        name = f"audit_{next(_numbers)}"
        if request.param == "sqlite":
            return Database(f"sqlite:///{tmp_path / name}.db")
        url = request.getfixturevalue("postgres").url
        with sql.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sql.NullPool).connect() as connection:
            connection.exec_driver_sql(f"CREATE DATABASE {name}")
        return Database(f"{url.rpartition('/')[0]}/{name}")

    return create


@pytest.fixture
def released_database(new_database, tmp_path_factory):
    database = new_database()
    released.run(released.python(tmp_path_factory.getbasetemp()), "-c", FILL_AS_RELEASED, database.url, cwd=ROOT)
    return database


@pytest.fixture(params=["empty", "released"])
def database(request, new_database):
    return new_database() if request.param == "empty" else request.getfixturevalue("released_database")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A copy of the migrations that a test may add to. Its path has characters that mean something to Alembic."""
    copy = shutil.copytree(migrations.FOLDER, tmp_path / "100% of: migrations")
    monkeypatch.setattr(migrations, "FOLDER", copy)
    return copy


def add_revision(folder, *statements):
    head = ["import sqlalchemy as sql", "from alembic import op", f"revision, down_revision = {NEXT!r}, {NEWEST!r}"]
    body = [f"    {statement}" for statement in statements]
    (folder / f"versions/{NEXT}_for_a_test.py").write_text("\n".join([*head, "def upgrade():", *body]))


def test_the_files_are_named_for_the_revisions_in_their_order():
    revisions = [script.revision for script in ScriptDirectory(migrations.FOLDER).walk_revisions()]
    assert revisions[::-1] == migrations.known_revisions()


def test_no_revision_imports_skillcell():
    for path in migrations.FOLDER.glob("versions/*.py"):
        imports = [one for one in ast.walk(ast.parse(path.read_text())) if isinstance(one, ast.Import | ast.ImportFrom)]
        assert [line for line in map(ast.unparse, imports) if "skillcell" in line or "from ." in line] == []


def test_the_migrated_schema_equals_the_tables_in_code(database):
    database.open()
    with database.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"compare_type": True, "compare_server_default": True})
        assert compare_metadata(context, tables.metadata) == []
        # Alembic does not compare primary keys.
        for name, table in tables.metadata.tables.items():
            key = sql.inspect(connection).get_pk_constraint(name)["constrained_columns"]
            assert key == table.primary_key.columns.keys()
    assert database.revision() == NEWEST
    assert database.execute("SELECT id, format FROM meta") == [(1, tables.FORMAT)]


def test_the_first_revision_adopts_a_released_database_unchanged_and_makes_the_same_anew(
    released_database, new_database, folder
):
    for revision in migrations.known_revisions()[1:]:
        next(folder.glob(f"versions/{revision}_*.py")).unlink()
    before, fresh = released_database.contents(), new_database()
    released_database.open()
    fresh.open()
    after = released_database.contents()
    assert after.pop("alembic_version")[1] == [("0001",)]
    assert after == before
    assert fresh.schema() == released_database.schema()


def test_processes_that_start_together_all_open_it_and_migrate_it_once(database, folder):
    add_revision(folder, *ADD_A_TABLE_AND_A_COLUMN)
    command = [sys.executable, "-c", OPEN_WHEN_TOLD, database.url, folder]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with ExitStack() as stack:
        processes = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(4)]
        assert [process.stdout.readline() for process in processes] == ["ready\n"] * 4
        for process in processes:
            process.stdin.close()
        assert [(process.stdout.read(), process.wait()) for process in processes] == [("", 0)] * 4
    assert database.revision() == NEXT
    assert database.execute("SELECT note FROM notes") == [("once",)]
    assert database.execute("SELECT id FROM meta") == [(1,)]


def test_a_start_waits_while_another_process_writes_to_a_new_sqlite_file(tmp_path):
    database = Database(f"sqlite:///{tmp_path}/audit.db")
    with ThreadPoolExecutor() as pool:
        with database.engine.begin() as other:
            other.exec_driver_sql("BEGIN IMMEDIATE")
            opening = pool.submit(database.open)
            with pytest.raises(TimeoutError):
                opening.result(timeout=0.5)
        opening.result()
    assert database.execute("PRAGMA journal_mode") == [("wal",)]


def test_a_migration_that_fails_halfway_leaves_the_database_as_it_was(database, folder):
    add_revision(folder, *ADD_A_TABLE_AND_A_COLUMN, 'op.execute("DELETE FROM payloads")', 'op.drop_table("missing")')
    before = database.contents()
    with pytest.raises(SkillcellError, match=r"could not be migrated: .*missing"):
        database.open()
    assert database.contents() == before


def test_a_process_that_is_killed_halfway_leaves_the_database_as_it_was(released_database, folder):
    add_revision(folder, *ADD_A_TABLE_AND_A_COLUMN, "import signal; signal.raise_signal(signal.SIGKILL)")
    before = released_database.contents()
    command = [sys.executable, "-c", OPEN_WHEN_TOLD, released_database.url, folder]
    assert subprocess.run(command, input=b"", capture_output=True).returncode == -9
    assert released_database.contents() == before
    add_revision(folder, *ADD_A_TABLE_AND_A_COLUMN)
    released_database.open()
    assert released_database.execute("SELECT leaf, note FROM entries") == [("{}", None)]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (f"UPDATE alembic_version SET version_num = '{NEXT}'", f"revision {NEXT}"),
        (f"UPDATE meta SET format = {tables.FORMAT + 1}", f"format {tables.FORMAT + 1}"),
    ],
    ids=["revision", "format"],
)
def test_a_database_of_a_newer_skillcell_is_refused_and_left_alone(new_database, change, reason):
    database = new_database()
    database.open()
    database.execute(change)
    before = database.contents()
    with pytest.raises(SkillcellError, match=f"A newer Skillcell wrote the audit database: .*{reason}"):
        database.open()
    assert database.contents() == before


def test_an_up_to_date_database_opens_without_alembic_while_another_dispatcher_writes(new_database):
    database = new_database()
    database.open()
    program = """
import sys
from skillcell.dispatcher.audit.database import open_database

open_database(sys.argv[1], None)
print("alembic" in sys.modules)
"""
    with database.engine.begin() as other:
        other.execute(tables.meta.update().values(id=1))
        assert released.run(sys.executable, "-c", program, database.url, cwd=ROOT) == "False\n"
