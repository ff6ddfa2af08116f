"""The entry point of `skillcell`: it gathers the commands, and turns every expected failure into a message."""

import atexit
import gc
import io
import json
import os
import sys
from typing import Annotated, NoReturn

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
from skillcell.cli.sections import SectionedGroup

app = typer.Typer(
    cls=SectionedGroup,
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


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"skillcell {version('skillcell')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Declares the options that come before a command's name."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Users' text may be in any script, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8")
    # Skip the garbage collection at exit, which would take a sixth of a short command's time.
    atexit.register(gc.freeze)
    try:
        app(prog_name="skillcell")
    except Exception as error:
        _fail(error)


def _extra_needed() -> str:
    """The optional dependencies of the package that the command being run needs."""
    if sys.argv[1:2] in (["mcp"], ["ask"], ["audit"]) and "rotate-key" not in sys.argv:
        return sys.argv[1]
    return "server"


def _fail(error: Exception) -> NoReturn:
    from skillcell.contract import SkillcellError

    if isinstance(error, ModuleNotFoundError):
        hint = f"Install them with `pip install 'skillcell[{_extra_needed()}]'`."
        error = SkillcellError("unavailable", f"This command needs more packages ({error.name}).", hint)
    elif isinstance(error, BrokenPipeError):
        # The reader has gone, as `head` does. A normal exit would try to flush to it, and fail again.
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
