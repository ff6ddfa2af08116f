"""The commands, as a new user meets them."""

import json
import os
import re
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from tests.support.stack import ROOT, Stack, until, write_skill

ORDER = '{"lines": [{"price": 19.99, "quantity": 2}], "tax_percent": 20}'


@pytest.fixture(scope="module")
def acme(tmp_path_factory):
    """A stack that the README's own commands set up."""
    stack = Stack(tmp_path_factory.mktemp("readme"), PATH=f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    (script,) = re.findall(r"```sh\n(skillcell up.*?)```", (ROOT / "README.md").read_text(), re.S)
    try:
        done = subprocess.run(["sh", "-ec", script], env=stack.environment, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        stack.url, stack.readme_output = stack.json("status")["url"], done.stdout
    except BaseException:
        stack.cli("down")
        raise
    with stack.running():
        yield stack


def test_the_readme_gets_a_new_user_to_a_verified_call(acme):
    assert "The order comes to 47.98" in acme.readme_output
    assert "Verified" in acme.readme_output


def test_the_example_skills_compute(acme):
    def call(name, agent, **args):
        return acme.json("call", name, "--agent", agent, "--args", json.dumps(args))["data"]

    arrival = call("delivery-date", "support-bot", ordered_on="2025-04-17", service="express", holidays=["2025-04-18"])
    assert arrival == {"arrives_on": "2025-04-22", "calendar_days": 5}
    assert (
        call("loan-payment", "support-bot", principal=200000, annual_rate_percent=6, months=360)["monthly_payment"]
        == 1199.10
    )
    rows = (("2025-01-02", "north", 10.5), ("2025-02-01", "south", 7), ("2025-02-03", "south", 4))
    report = call("revenue-report", "finance-bot", sales=[{"date": d, "region": r, "amount": a} for d, r, a in rows])
    assert (report["total"], report["by_month"], report["best_region"]) == (
        21.5,
        {"2025-01": 10.5, "2025-02": 11},
        "south",
    )


def test_the_checkout_chains_four_example_skills_and_passes_a_file(acme):
    args = '{"lines": [{"price": 19.99, "quantity": 2}], "tax_percent": 20, "ordered_on": "2025-04-17"}'
    data = acme.json("call", "checkout", "--agent", "support-bot", "--args", args)["data"]
    assert (data["total"], data["arrives_on"], data["checked"], data["invoice"]["path"]) == (
        "47.98",
        "2025-04-24",
        True,
        "invoice.csv",
    )


def test_a_stack_is_private_and_durable(acme):
    for path in acme.home.path.rglob("*"):
        if path.is_file() and not path.is_relative_to(acme.home.logs):
            assert path.stat().st_mode & 0o077 == 0, path
    listening = [one.laddr for one in psutil.net_connections() if one.status == "LISTEN"]
    assert {address.ip for address in listening if address.port in acme.ports.values()} == {"127.0.0.1"}
    wanted = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
    assert acme.redis.config_get(*wanted) == wanted
    assert "root_key" not in (acme.home.worker / "settings.json").read_text()
    assert acme.json("doctor")["ok"]


def test_an_export_verifies_with_no_stack_until_it_is_edited(acme, tmp_path):
    export, nowhere = tmp_path / "audit.jsonl", Stack(tmp_path / "no-home")
    acme.cli("audit", "export", "--tenant", "acme", "--out", export)
    key = acme.cli("audit", "key", "--tenant", "acme").stdout.strip()
    listed = acme.cli("audit", "list", "--tenant", "acme", "--json").stdout.splitlines()
    assert nowhere.json("audit", "verify", "--file", export, "--key", key)["entries"] == len(listed)
    export.write_text(export.read_text().replace('"outcome":"success"', '"outcome":"timeout"', 1))
    failed = nowhere.cli("audit", "verify", "--file", export, "--key", key, check=False)
    assert (failed.returncode, "was changed" in failed.stderr) == (1, True)


def test_a_tenants_admin_publishes_with_a_key_of_their_own(acme, tmp_path):
    admin = {
        "SKILLCELL_TOKEN": acme.json("token", "create", "--role", "admin", "--name", "ada")["token"],
        "cwd": tmp_path,
    }
    acme.cli("key", "create", **admin)
    shouting = write_skill(
        tmp_path, "shout", "from skillcell.skill import Result\ndef run(): return Result(1, '\\x1b[2J')"
    )
    assert "no trusted key" in acme.cli("publish", shouting, "--key", "publisher.pem", check=False, **admin).stderr
    assert "not a P-256 public key" in acme.cli("key", "trust", "publisher.pem", check=False, **admin).stderr
    acme.cli("key", "trust", "publisher.pub", **admin)
    acme.cli("publish", shouting, "--key", "publisher.pem", **admin)
    token = acme.json("token", "create", "--agent", "support-bot", **admin)["token"]
    assert acme.cli("call", "shout", SKILLCELL_TOKEN=token).stdout.startswith("\\u001b[2J")
    acme.cli("revoke", "shout@1.0.0", **admin)
    assert acme.json("call", "shout", check=False, SKILLCELL_TOKEN=token)["error"]["code"] == "untrusted_image"


def test_every_service_that_dies_is_restarted_with_nothing_lost(acme):
    roles = ("redis", "registry", "dispatcher", "worker")
    before = {role: acme.pids(role) for role in roles}
    for (pid,) in before.values():
        os.kill(pid, signal.SIGKILL)
    until(lambda: all(acme.pids(role) != before[role] for role in roles))
    call = ("call", "order-total", "--agent", "support-bot", "--args", ORDER)
    until(lambda: acme.cli(*call, check=False).returncode == 0, 60)
    acme.cli("audit", "verify")


def test_trouble_with_the_machine_is_a_message(tmp_path):
    def failure(*arguments, **environment):
        done = Stack(tmp_path / "home").cli(*arguments, check=False, **environment)
        assert done.returncode == 1
        return done.stdout + done.stderr

    no_docker = {"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"}
    assert "Start Docker" in failure("up", "--detach", **no_docker)
    assert "Start Docker" in failure("doctor", **no_docker)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in failure("up", "--detach", "--port", taken.getsockname()[1])
    assert "skillcell up" in failure("call", "any")
    assert "not a JSON object" in failure("call", "any", "--args", "{a: 1}")
    assert (
        json.loads(failure("policy", "apply", tmp_path / "absent.yaml", "--json"))["error"]["code"] == "invalid_policy"
    )
