"""Writes a home to one archive, whether or not its stack is running, and restores a home from such an archive."""

import json
import shutil
import sqlite3
import tarfile
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import redis

from skillcell.contract import SkillcellError
from skillcell.core import settings
from skillcell.core.files import large_values
from skillcell.core.redis_store.connection import redis_errors
from skillcell.home import Home, write_private
from skillcell.local import state

_LABEL = "skillcell-backup.json"
_BASE = "appendonly.aof.1.base.rdb"
_SAVE_S = 600
# These files are never changed in place, so they can be copied after the snapshot. The operator's token comes last,
# so an archive that has it was not cut short.
_COPIED_AS_IS = (
    *("dispatcher/settings.json", "worker/settings.json", "redis/redis.conf", "registry", "files"),
    *("operator/publisher.pem", "operator/token"),
)


def backup(home: Home, out: Path) -> None:
    if not home.token.exists():
        raise SkillcellError("not_found", f"{home.path} holds no installation.", "Set SKILLCELL_HOME.")
    if out.exists():
        raise SkillcellError("conflict", f"{out} exists.", "Choose a new name.")
    with tempfile.TemporaryDirectory(dir=out.resolve().parent) as scratch:
        staged = Path(scratch, "home")
        (staged / "dispatcher").mkdir(parents=True)
        taken_ms = _snapshot(home, staged)
        (staged / _LABEL).write_text(json.dumps({"format": 1, "taken_ms": taken_ms}))
        archive = Path(scratch, "archive")
        archive.touch(0o600)
        with tarfile.open(archive, "w") as tar:
            for name in (_LABEL, "dispatcher", "redis", "files"):
                _add(tar, staged, staged / name)
            for name in _COPIED_AS_IS:
                _add(tar, home.path, home.path / name, skip=("_uploads", large_values.FOLDER))
        archive.replace(out)


def _add(tar: tarfile.TarFile, root: Path, path: Path, skip: tuple[str, ...] = ()) -> None:
    for file in path.rglob("*") if path.is_dir() else [path]:
        # An upload or a file may expire meanwhile.
        with suppress(FileNotFoundError):
            if file.is_file() and not set(skip) & set(file.relative_to(root).parts):
                with file.open("rb") as content:
                    tar.addfile(tar.gettarinfo(arcname=str(file.relative_to(root)), fileobj=content), content)


def _snapshot(home: Home, staged: Path) -> int:
    """Copy the audit database and Redis as they are at one moment, and return that time in milliseconds.

    Events move from Redis to the database, so one that moved between the two copies would be in neither. Taking the
    database's write lock keeps any from moving until Redis is saved.
    """
    database = home.dispatcher / "audit.db"
    queue = staged / "redis/appendonlydir"
    if not database.exists():
        hint = "Start it once. With PostgreSQL, follow docs/operations.md."
        raise SkillcellError("not_found", f"{home.path} holds no audit database.", hint)
    with closing(sqlite3.connect(database, 60, isolation_level=None)) as reader:
        with closing(sqlite3.connect(database, 60, isolation_level=None)) as writer:
            writer.execute("BEGIN IMMEDIATE")
            # A read fixes the reader's view of the database, which it keeps after the write lock is released.
            reader.executescript("BEGIN; SELECT * FROM meta;")
            if state.current(home):
                with redis_errors():
                    _save_redis(home, queue)
            else:
                shutil.copytree(home.redis / "appendonlydir", queue)
        _copy_large_values(home, staged)
        with closing(sqlite3.connect(staged / "dispatcher/audit.db")) as copy:
            reader.backup(copy)
    return time.time_ns() // 1_000_000


def _copy_large_values(home: Home, staged: Path) -> None:
    """These go minutes after their call ends, so those that the snapshot names are copied straight after it."""
    for file in (home.path / "files" / large_values.FOLDER).glob("*/*"):
        copy = staged / file.relative_to(home.path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            shutil.copyfile(file, copy)


def _save_redis(home: Home, folder: Path) -> None:
    port = json.loads((home.path / "ports.json").read_bytes())["redis"]
    password = json.loads((home.dispatcher / settings.FILE).read_bytes())["redis_password"]
    dump = home.redis / "dump.rdb"
    deadline = time.monotonic() + _SAVE_S
    dump.unlink(missing_ok=True)
    with redis.Redis("127.0.0.1", port, password=password) as connection:
        connection.bgsave()
        while not dump.exists():
            status: Any = connection.info("persistence")
            if time.monotonic() > deadline or status["rdb_last_bgsave_status"] != "ok":
                raise SkillcellError("unavailable", "Redis could not save its data.", "Check the disk.")
            time.sleep(0.05)
    # With an append-only file configured, Redis loads a snapshot only as that file's base.
    folder.mkdir(parents=True)
    shutil.move(dump, folder / _BASE)
    (folder / "appendonly.aof.manifest").write_text(f"file {_BASE} seq 1 type b\n")


def _as_private_file(member: tarfile.TarInfo, destination: str) -> tarfile.TarInfo:
    return tarfile.data_filter(member, destination).replace(mode=0o600)


def restore(home: Home, archive: Path) -> None:
    if home.path.exists() and any(home.path.iterdir()):
        raise SkillcellError("conflict", f"{home.path} is not empty.", "Set SKILLCELL_HOME to a new folder.")
    home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home.path) as scratch:
        staged = Home(Path(scratch))
        try:
            with tarfile.open(archive) as tar:
                tar.extractall(scratch, filter=_as_private_file)
            label = json.loads((staged.path / _LABEL).read_bytes())
            if label["format"] != 1 or not staged.token.exists():
                raise ValueError("it is of another format, or cut short")
        except (tarfile.TarError, FileNotFoundError, ValueError, KeyError) as error:
            message = f"{archive} is not a whole Skillcell backup: {error}."
            raise SkillcellError("invalid_request", message, "Use a file that `skillcell backup` wrote.") from error
        # A call that was open at the snapshot may have run since, and must not run again.
        path = staged.worker / settings.FILE
        write_private(path, json.dumps(json.loads(path.read_bytes()) | {"restored_ms": label["taken_ms"]}, indent=2))
        (staged.path / _LABEL).unlink()
        for entry in staged.path.iterdir():
            entry.chmod(0o700)
            entry.rename(home.path / entry.name)
