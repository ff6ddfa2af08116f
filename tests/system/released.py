"""The released Skillcell, built from the repository's history and installed in an environment of its own."""

import subprocess
import sys
from functools import cache
from pathlib import Path

from tests.support.stack import ROOT

COMMIT = "547bfff1f3392cce2a338219d3c9930c03d00ee5"
UV = Path(sys.executable).with_name("uv")


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@cache
def python(parent):
    """Installs the release below `parent`, once, with the versions in its own lock. Returns its interpreter."""
    known = subprocess.run(["git", "cat-file", "-e", COMMIT], cwd=ROOT, capture_output=True).returncode == 0
    assert known, f"This clone lacks the released commit {COMMIT}. Run `git fetch --unshallow`."
    folder = parent / "released-code"
    folder.mkdir()
    run("git", "archive", "--prefix=source/", "--output", folder / "source.tar", COMMIT, cwd=ROOT)
    run("tar", "--extract", "--file", "source.tar", cwd=folder)
    run(UV, "build", "--wheel", "--python", sys.executable, "--out-dir", "dist", "source", cwd=folder)
    (wheel,) = folder.glob("dist/*.whl")
    run(UV, "venv", "--python", sys.executable, "venv", cwd=folder)
    wanted = ["--constraint", "source/requirements.lock", f"skillcell[server] @ {wheel.as_uri()}"]
    run(UV, "pip", "install", "--python", "venv", *wanted, cwd=folder)

    interpreter = folder / "venv/bin/python"
    # If PYTHONPATH led it to the checkout, the tests would compare today's code with itself.
    found = run(interpreter, "-c", "import skillcell; print(skillcell.__file__)", cwd=ROOT)
    assert Path(found.strip()).is_relative_to(folder), found
    return interpreter
