"""`make demo`: a throwaway stack, the example skills, and what Skillcell allows and refuses."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from skillcell.client.connection import Connection
from skillcell.contract import SkillcellError
from skillcell.core.crypto import keys
from skillcell.publish import source
from skillcell.publish.access import RegistryAccess
from skillcell.publish.publisher import Publisher

ROOT = Path(__file__).parent.parent


def step(title: str, command: str, fails: bool = False) -> None:
    print(f"\n# {title}\n$ skillcell {command}", flush=True)
    done = subprocess.run([sys.executable, "-m", "skillcell", *shlex.split(command)], cwd=ROOT)
    if bool(done.returncode) != fails:
        sys.exit(f"The demo expected that command to {'fail' if fails else 'succeed'}.")


def try_to_release_unsigned_image() -> None:
    print("\n# An image that is in the registry, but unsigned, is refused", flush=True)
    with Connection() as connection:
        publisher = Publisher(connection, RegistryAccess(connection), keys.generate(), "acme")
        skill = source.load(ROOT / "skills/order-total")
        manifest = publisher.manifest(skill).model_copy(update={"version": "1.0.1"})
        assembly, manifest = publisher.assemble(skill, manifest, [])
        try:
            connection.request("POST", "/v1/admin/releases", assembly.push(manifest))
        except SkillcellError as refusal:
            print(f"{refusal.error.code}: {refusal.error.message}", flush=True)
        else:
            sys.exit("The demo expected a refusal.")


def tour() -> None:
    skills = " ".join(sorted(f"skills/{path.name}" for path in (ROOT / "skills").iterdir()))
    order = '{"lines": [{"price": 19.99, "quantity": 2}], "tax_percent": 20}'
    mistake = '{"lines": [{"price": 19.99, "quantity": 0}], "tax_percnt": 20}'
    sales = '{"sales": [{"date": "2025-01-31", "region": "north", "amount": 120}]}'
    step("Start Redis, the registry, a dispatcher and a worker", "up --detach")
    step("Say who may call what", "policy apply policies")
    step("Build, sign and release the example skills", f"publish {skills}")
    step("A call that succeeds", f"call order-total --agent support-bot --args '{order}'")
    step("Invalid arguments, with a hint", f"call order-total --agent support-bot --args '{mistake}'", fails=True)
    step("A call across domains is refused", f"call revenue-report --agent support-bot --args '{sales}'", fails=True)
    step("The domain's own agent may make it", f"call revenue-report --agent finance-bot --args '{sales}'")
    try_to_release_unsigned_image()
    step("All of it is in the audit log", "audit list --tenant acme")
    step("And the log verifies", "audit verify --tenant acme")


with tempfile.TemporaryDirectory(prefix="skillcell-demo-") as home:
    # These would point the commands at the user's own stack.
    for name in ("SKILLCELL_URL", "SKILLCELL_TOKEN", "SKILLCELL_KEY"):
        os.environ.pop(name, None)
    os.environ["SKILLCELL_HOME"] = home
    try:
        tour()
    finally:
        step("Stop the stack", "down")
