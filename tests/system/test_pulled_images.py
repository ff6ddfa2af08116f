"""Where the official images can be pulled, Docker and Python are enough: no root, no mmdebstrap."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from skillcell.contract import SkillcellError
from skillcell.local.engine import pull_if_absent
from tests.support.stack import ROOT, free_port, write_skill
from tests.system import images

NOBODY = 65534
NAMES = """
import json
from skillcell.local.engine import REQUIRED_IMAGES
print(json.dumps({image.official: role for role, image in REQUIRED_IMAGES.items()}))
"""
UNCOMPILED = """
    import importlib, os

    def run(args):
        return [name for name in args["modules"] if not os.path.exists(importlib.import_module(name).__cached__)]
"""


class User:
    """Someone in Docker's group, with a PATH that holds only an installation of Skillcell."""

    def __init__(self, home):
        self.home = home
        self.environment = {"HOME": str(home), "PATH": str(home / "venv/bin")}
        # The system's Python, because the one that runs the tests may live where only root can read.
        uv = [find_uv_bin(), "--quiet"]
        subprocess.run([*uv, "venv", "--python=/usr/bin/python3", home / "venv"], check=True)
        options = ["--link-mode=copy", "--compile-bytecode", "--constraints", ROOT / "requirements.lock"]
        subprocess.run([*uv, "pip", "install", "--python", home / "venv", *options, f"{ROOT}[server]"], check=True)
        shutil.copytree(ROOT / "policies", home / "policies")
        shutil.copytree(ROOT / "skills", home / "skills")
        os.chown(home, NOBODY, NOBODY)

    def run(self, *command, **environment):
        done = subprocess.run(
            list(map(str, command)),
            user=NOBODY,
            group=NOBODY,
            extra_groups=[os.stat("/var/run/docker.sock").st_gid],
            env=self.environment | environment,
            cwd=self.home,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    def cli(self, *arguments, **environment):
        return self.run("skillcell", *arguments, "--json", **environment)

    def call(self, skill, args):
        token = self.cli("token", "create", "--tenant", "acme", "--agent", "support-bot")["token"]
        return self.cli("call", skill, "--args", json.dumps(args), SKILLCELL_TOKEN=token)["data"]


@pytest.fixture(scope="module")
def user(machine_engine, stand_ins):
    # Only its owner may enter pytest's folder.
    with tempfile.TemporaryDirectory() as home:
        user = User(Path(home))
        official = {name: stand_ins[role] for name, role in user.run("python", "-c", NAMES).items()}
        with images.mirror(machine_engine, stand_ins["registry"], official) as mirror:
            user.environment["SKILLCELL_IMAGE_MIRROR"] = mirror
            assert not machine_engine.images.list(f"{mirror}/*")
            try:
                user.cli("up", "--detach", "--port", free_port())
                user.cli("policy", "apply", "policies/acme.yaml")
                yield user
            finally:
                user.cli("down")
                images.remove(machine_engine, *(one.read_text() for one in user.home.glob(".skillcell/*/images/*")))


def test_a_user_without_root_starts_publishes_and_calls(user):
    user.cli("publish", "skills/order-total", "--tenant", "acme")
    assert float(user.call("order-total", {"lines": [{"price": 19.99, "quantity": 3}]})["total"]) == 59.97
    assert user.cli("audit", "verify", "--tenant", "acme")["ok"]
    assert user.cli("doctor")["ok"]
    assert all(name.startswith(user.environment["SKILLCELL_IMAGE_MIRROR"]) for name in user.cli("prepare").values())
    assert {os.stat(f"/proc/{one['pid']}").st_uid for one in user.cli("status")["processes"]} == {NOBODY}


def test_cells_have_the_bytecode_that_the_pulled_image_lacks(user, machine_engine):
    pulled = user.cli("prepare")["python"]
    assert not machine_engine.containers.run(pulled, "find /usr/lib -name *.pyc", network_mode="none", remove=True)
    user.cli("publish", write_skill(user.home, "uncompiled", UNCOMPILED), "--tenant", "acme")
    assert user.call("uncompiled", {"modules": ["json", "decimal", "email.mime.text", "xml.dom.minidom"]}) == []


def test_an_image_is_pulled_only_when_the_engine_lacks_it(user, machine_engine):
    pulled, said = user.cli("prepare")["python"], []
    machine_engine.api.remove_image(pulled)
    for _ in range(2):
        pull_if_absent(machine_engine, pulled, said.append)
    assert said == [f"pulling {pulled}"]
    with pytest.raises(SkillcellError, match="cannot be pulled"):
        pull_if_absent(machine_engine, f"{pulled}-absent", said.append)
