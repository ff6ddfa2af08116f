"""The skills that are measured, and their life in a stack."""

import json
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from skillcell.contract.manifest import SKILL_DIR
from tests.support.stack import Tenant, until

LIGHT = "def run(args):\n    return {'sum': args['a'] + args['b']}\n"
SHAPE = {"parameters": {"a": "integer", "b": "integer"}, "returns": {"sum": "integer"}}
ARGS = {"a": 2, "b": 3}
# Each has no cell until its first call.
COLD_AGENTS = [f"cold-{number}" for number in range(7)]

_HEAVY = """
import pandas as pd

def run(args):
    return {"sum": int(pd.Series([args["a"], args["b"]]).sum())}
"""
_SCRIPT = """
import argparse
import json

parser = argparse.ArgumentParser(description="Adds two numbers.")
parser.add_argument("--a", type=int, required=True)
parser.add_argument("--b", type=int, required=True)
args = parser.parse_args()
print(json.dumps({"sum": args.a + args.b}))
"""
_DRIVER = "import json, sys; from run import run; print(json.dumps(run(json.load(sys.stdin))))"


def right(data):
    return data == {"sum": 5}


@dataclass(frozen=True)
class Skill:
    name: str
    code: str | None = LIGHT
    files: dict = field(default_factory=dict)
    settings: dict = field(default_factory=SHAPE.copy)
    args: dict = field(default_factory=ARGS.copy)
    # Of the function's result, or of the JSON that the script prints.
    right: Callable = right

    def right_data(self, data):
        return self.right(data) if self.code else data["exit_code"] == 0 and self.right(json.loads(data["stdout"]))

    @property
    def command(self):
        """How a peer runs it, with the arguments on standard input."""
        words = ["-c", _DRIVER] if self.code else [f"{SKILL_DIR}/{self.args['script']}", *self.args["argv"]]
        return ["python3", *words]


light = Skill("light")
script = Skill(
    "script", None, {"scripts/add.py": _SCRIPT}, {}, {"script": "scripts/add.py", "argv": ["--a", "2", "--b", "3"]}
)
pandas = Skill("pandas", _HEAVY, {"requirements.txt": "pandas>=2\n"})
preloaded = replace(pandas, name="preloaded", settings=SHAPE | {"preload": ["pandas"]})
single_use = Skill("single-use", settings=SHAPE | {"max_calls_per_cell": 1})
large = Skill(
    "large",
    "def run(args):\n    return {'length': len(args['text'])}\n",
    settings={"parameters": {"text": "string"}, "returns": {"length": "integer"}},
    args={"text": "x" * 1_000_000},
    right=lambda data: data == {"length": 1_000_000},
)
# One call of it can keep all others waiting.
gate = Skill(
    "gate",
    "import time\n\ndef run(args):\n    time.sleep(args['hold_s'])\n    return {'sum': args['a'] + args['b']}\n",
    settings=SHAPE | {"parameters": SHAPE["parameters"] | {"hold_s": "number"}, "max_concurrency": 1},
    args=ARGS | {"hold_s": 0},
)


def numbered(number):
    """A light skill whose result no other gives."""
    code = f"def run(args):\n    return {{'sum': args['a'] + args['b'] + {number}}}\n"
    return Skill(f"add-{number}", code, right=lambda data: data == {"sum": sum(ARGS.values()) + number})


@dataclass(frozen=True)
class Published:
    tenant: Tenant
    skill: Skill
    image: str

    def call(self, agent="bot"):
        envelope = self.tenant.client(agent).call(self.skill.name, self.skill.args, wait_s=120)
        assert envelope.status == "success", envelope
        assert self.skill.right_data(envelope.data), envelope


@contextmanager
def published(stack, skills_by_tenant, **policy):
    """Yields the skills in order. Afterwards they are revoked, so that their cells weigh on nothing else."""
    agents = {name: {"domains": ["orders"]} for name in ("bot", *COLD_AGENTS)}
    found = []
    for name, skills in skills_by_tenant.items():
        tenant = stack.tenant(name, agents=agents, **policy)
        for skill in skills:
            ref = tenant.publish(skill.name, skill.code, skill.files, **skill.settings)
            found.append(Published(tenant, skill, f"127.0.0.1:{stack.ports['registry']}/{ref.repository}@{ref.digest}"))
    yield found
    for one in found:
        stack.admin("POST", f"releases/{one.skill.name}/1.0.0/revoke", tenant=one.tenant.name)
    labels = tuple(f"{name}/" for name in skills_by_tenant)
    until(lambda: not any(cell["Labels"]["dev.skillcell.cell"].startswith(labels) for cell in stack.cells()), 120)


@contextmanager
def alone(stack, tenant, skill, **policy):
    """One skill in a tenant of its own. A first call brings its image to the engine."""
    with published(stack, {tenant: [skill]}, **policy) as (one,):
        one.call()
        yield one
