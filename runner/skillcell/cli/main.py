"""The command's entry, where every failure becomes a message."""

import atexit
import gc
import io
import json
import os
import sys
from typing import NoReturn

import typer

from skillcell.cli import (
    access,
    ask,
    audit,
    authoring,
    bases,
    calls,
    plans,
    policy,
    proofs,
    releases,
    search,
    sharing,
    stack,
    tenants,
)
from skillcell.cli.common import progress, say

app = typer.Typer(
    help="Run AI agents' skills: signed, sandboxed and audited.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for commands in (stack.app, authoring.app, releases.app, sharing.app, tenants.app, calls.app, search.app, ask.app):
    app.add_typer(commands)
audit.app.add_typer(proofs.app)
for name, commands in (
    ("plan", plans.app),
    ("policy", policy.policy),
    ("secret", policy.secret),
    ("approval", policy.approval),
    ("token", access.token),
    ("key", access.key),
    ("tenant", tenants.tenant),
    ("base", bases.base),
    ("model", search.model),
    ("audit", audit.app),
):
    app.add_typer(commands, name=name)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Users' text may be in any script, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8")
    # Collecting every imported object at exit would take a sixth of a short command's time.
    atexit.register(gc.freeze)
    try:
        app(prog_name="skillcell")
    except Exception as error:
        _fail(error)


def _fail(error: Exception) -> NoReturn:
    from skillcell.contract import SkillcellError

    if isinstance(error, ModuleNotFoundError):
        extra = (
            sys.argv[1] if sys.argv[1:2] in (["mcp"], ["ask"], ["audit"]) and "rotate-key" not in sys.argv else "server"
        )
        hint = f"Install them with `pip install 'skillcell[{extra}]'`."
        error = SkillcellError("unavailable", f"This command needs more packages ({error.name}).", hint)
    elif isinstance(error, BrokenPipeError):
        os._exit(1)
    elif isinstance(error, OSError):
        error = SkillcellError("invalid_request", f"{error.filename or 'A file'}: {error.strerror}.", "Check the path.")
    if not isinstance(error, SkillcellError):
        raise error
    if "--json" in sys.argv:
        say(json.dumps({"status": "error", "error": error.error.model_dump()}, ensure_ascii=False))
    else:
        progress(f"error: {error.error.message}" + (f"\n  {error.error.hint}" if error.error.hint else ""))
    sys.exit(1)
