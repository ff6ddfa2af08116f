"""How `skillcell --help` lists the commands: in sections, by who uses them."""

from typing import Any

from typer.core import TyperGroup

# A new command must be added here, or `--help` leaves it out. Within a section, the order is that of first use.
SECTIONS = {
    "Operators: running a stack": ("up", "status", "down", "doctor", "backup", "restore"),
    "Operators: setting up an installation": ("prepare", "provision", "bootstrap", "base", "model", "tenant"),
    "Skill authors": ("init", "lint", "test", "publish", "eval"),
    "Agents": ("skills", "read", "call", "result", "cancel", "plan", "ask", "mcp"),
    "Admins: access": ("policy", "token", "secret", "key"),
    "Admins: releases": ("releases", "release", "stage", "canary", "promote", "rollback", "revoke", "resign"),
    "Admins: sharing between tenants": ("offer", "offers", "install"),
    "Approvers and reviewers": ("approval", "audit", "trace", "usage"),
}

# Longer than any command's first sentence, so that a narrow terminal wraps the sentence and does not cut it.
_SUMMARY_CHARACTERS = 200


class SectionedGroup(TyperGroup):
    """The top-level command. Typer's own sections need Rich, which is slow to import."""

    # Typer keeps the types of both parameters in a private module.
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, names in SECTIONS.items():
            rows = [(name.ljust(width), self.commands[name].get_short_help_str(_SUMMARY_CHARACTERS)) for name in names]
            with formatter.section(title):
                formatter.write_dl(rows)
