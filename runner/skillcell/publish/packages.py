"""Locks a skill's requirements and installs their wheels into a layer. No package's code runs."""

import hashlib
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path
from uv import find_uv_bin

from skillcell.contract import SkillcellError
from skillcell.contract.admin import Base
from skillcell.contract.errors import shorten
from skillcell.contract.manifest import PACKAGES_DIR
from skillcell.home import write_private
from skillcell.publish import layers
from skillcell.publish.folder import invalid

# This is a part of the cache's key. Increase it when a change here makes the same lock give another layer.
_RECIPE = 2
_UV_S = 1800


def _uv(*arguments: str, folder: Path) -> str:
    command = [find_uv_bin(), "--quiet", "--color=never", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=_UV_S)
    except subprocess.TimeoutExpired as error:
        raise SkillcellError("unavailable", "The package index is too slow.", "Try again.") from error
    if done.returncode:
        raise invalid(
            f"The requirements cannot be met: {shorten(' '.join(done.stderr.split()), 1200)}",
            "Check names and versions. Only wheels are installed: a source-only package belongs in a base image.",
        )
    return done.stdout


def _scratch() -> tempfile.TemporaryDirectory[str]:
    # Not in the system's temporary folder: anyone can write there, and uv reads settings from the folders above it.
    return tempfile.TemporaryDirectory(dir=user_cache_path("skillcell", ensure_exists=True))


def _target(base: Base) -> list[str]:
    platform = ["--python-version", base.python, "--python-platform", base.platform]
    return ["--python", sys.executable, *platform, "--only-binary", ":all:"]


def lock(requirements: list[str], base: Base) -> str:
    """Every package that is needed, pinned and with its hashes."""
    unhashed = [line for line in requirements if "--hash=" not in line]
    if len(unhashed) < len(requirements):
        if unhashed:
            message = f"Some requirements have hashes, but {unhashed[0]} has none."
            raise invalid(message, "Give hashes for all of them or for none.")
        # The author has locked them already, and the install checks every file against these hashes.
        return "\n".join(requirements) + "\n"
    with _scratch() as scratch:
        Path(scratch, "in.txt").write_text("\n".join(requirements), "utf-8")
        options = ("--generate-hashes", "--no-header", "--no-annotate", "--output-file", "lock.txt")
        _uv("pip", "compile", "in.txt", *options, *_target(base), folder=Path(scratch))
        return Path(scratch, "lock.txt").read_text("utf-8")


def pins(locked: str) -> list[str]:
    """The `name==version` of each package in a lock."""
    return re.findall(r"^[A-Za-z0-9][^\s;]*", locked, re.M)


def layer(locked: str, base: Base, progress: Callable[[str], None]) -> layers.Layer:
    """The layer for a lock, built once for each user of a machine."""
    key = hashlib.sha256(f"{_RECIPE} {base.python} {base.platform}\n{locked}".encode()).hexdigest()
    cache = user_cache_path("skillcell", ensure_exists=True)
    archive = cache / f"{key}.tar.gz"
    record = cache / f"{key}.json"
    with FileLock(cache / f"{key}.lock"):
        if not (record.exists() and archive.exists()):
            with _scratch() as scratch:
                root = Path(scratch, "packages")
                progress(f"installing {len(pins(locked))} packages")
                _install(locked, base, root)
                progress("compiling and packing them")
                layers.compile_bytecode(root, PACKAGES_DIR, base.python)
                write_private(record, layers.pack(root, PACKAGES_DIR, archive).model_dump_json())
        return layers.Layer.model_validate_json(record.read_bytes()).model_copy(update={"path": archive})


def _install(locked: str, base: Base, root: Path) -> None:
    root.mkdir()
    lock_file = root / "requirements.lock"
    lock_file.write_text(locked, "utf-8")
    options = ("--require-hashes", "--no-installer-metadata", "--link-mode=copy", "--no-compile-bytecode")
    _uv("pip", "install", "--target", str(root), "-r", str(lock_file), *options, *_target(base), folder=root.parent)
    (root / ".lock").unlink(missing_ok=True)
    # The layer must not depend on this machine. But the launchers in bin/ have the path of this machine's Python,
    # and each RECORD file has the launchers' hashes.
    for script in root.glob("bin/*"):
        if script.is_file() and os.fsencode(sys.prefix) in (content := script.read_bytes())[:1024]:
            body = re.sub(rb"\A#![^\n]*\n('''exec'[^\n]*\n' '''\n)?", b"", content)
            script.write_bytes(b"#!/usr/bin/env python3\n" + body)
    for listing in root.glob("*.dist-info/RECORD"):
        lines = listing.read_bytes().splitlines(keepends=True)
        listing.write_bytes(b"".join(line for line in lines if not line.startswith((b"bin/", b"../"))))
