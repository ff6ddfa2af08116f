"""The package as users install it, each time into a clean environment outside the checkout."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.stack import ROOT, Stack

UV = Path(sys.executable).with_name("uv")
POLICY, COMMANDS = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/start.md").read_text(), re.S)


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(folder, requirement):
    run(UV, "venv", "--python", sys.executable, folder)
    run(UV, "pip", "install", "--python", folder, "--constraint", ROOT / "requirements.lock", requirement, cwd=folder)
    return folder / "bin/python"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    out = tmp_path_factory.mktemp("dist")
    run(UV, "build", "--python", sys.executable, "--out-dir", out, ROOT)
    return next(out.glob("*.whl"))


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installation_runs_the_first_page_of_the_manual(tmp_path, wheel, origin):
    url = wheel.as_uri() if origin == "wheel" else f"git+{ROOT.as_uri()}"
    stack = Stack(tmp_path / "home", python=install(tmp_path / "venv", f"skillcell[server] @ {url}"))
    (tmp_path / "policy.yaml").write_text(POLICY)
    with stack.running():
        said = "".join(stack.cli(*shlex.split(line)[1:], cwd=tmp_path).stdout for line in COMMANDS.splitlines())
        assert ("The text has 3 words." in said, "Verified" in said) == (True, True)
        assert b"<script" in b"".join(stack.operator.chunks("/console/"))


def test_the_sdk_alone_needs_none_of_the_servers_packages(tmp_path, wheel, tenant):
    python = install(tmp_path / "venv", wheel)
    names = {one["name"] for one in json.loads(run(UV, "pip", "list", "--python", python, "--format", "json"))}
    assert names.isdisjoint({"docker", "redis", "rq", "cryptography", "fastapi", "numpy", "sqlalchemy"})
    tenant.publish("one", "def run(): return 1")
    login = {"SKILLCELL_URL": tenant.stack.url, "SKILLCELL_TOKEN": tenant.client().token}
    program = "from skillcell import Client; print(Client().call('one').data)"
    assert run(python, "-c", program, env=os.environ | login, cwd=tmp_path) == "1\n"
    alone = Stack(tmp_path / "home", python=python, **login)
    assert alone.json("call", "one")["data"] == 1
    assert "skillcell[server]" in alone.cli("up", check=False).stderr
