"""The folder that `skillcell init` starts an author with."""

from pathlib import Path
from typing import NamedTuple

from skillcell.contract import SkillcellError
from skillcell.contract.kinds import KindName
from skillcell.contract.names import NAME

_FRONT = """\
---
name: "{name}"
description: Count the words in a text.
when_to_use: The user asks how long a text is.
when_not_to_use: Summarising or translating a text.
{more}---

# {name}

{body}
"""
_FUNCTION = """\
parameters:
  text: {type: string, description: The text to count.}
returns: {words: integer}
idempotent: true
examples:
  - args: {text: one two three}
    result: {words: 3}
"""
_RUN = """\
from skillcell.skill import Result


def run(args: dict) -> Result:
    words = len(args["text"].split())
    return Result({"words": words}, summary=f"The text has {words} words.")
"""
_SCRIPT = """\
examples:
  - args: {script: scripts/count.py, stdin: one two three}
    result: {exit_code: 0, stdout: "3\\n"}
"""


class _Template(NamedTuple):
    settings: str
    instructions: str
    files: dict[str, str]


_TEMPLATES: dict[KindName, _Template] = {
    "function": _Template(_FUNCTION, "Words are what stands between spaces.", {"run.py": _RUN}),
    "script": _Template(
        _SCRIPT,
        "Run `scripts/count.py` with the text as its standard input.",
        {"scripts/count.py": "import sys\n\nprint(len(sys.stdin.read().split()))\n"},
    ),
    "instructions": _Template("", "Split the text at spaces, count the parts, and answer with the number.", {}),
}


def create(folder: Path, kind: KindName, domain: str | None) -> list[Path]:
    for name in filter(None, (folder.resolve().name, domain)):
        if not NAME.match(name):
            hint = "Use lower-case letters and digits, joined by '-' or '_'."
            raise SkillcellError("invalid_request", f"{name!r} cannot be a name.", hint)
    if folder.exists() and any(folder.iterdir()):
        raise SkillcellError("conflict", f"{folder} is not empty.", "Choose a new folder.")
    template = _TEMPLATES[kind]
    settings = f"domain: {domain}\n{template.settings}" if domain else template.settings
    skill_md = _FRONT.format(name=folder.resolve().name, more=settings, body=template.instructions)
    files = {"SKILL.md": skill_md, **template.files}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return [folder / name for name in files]
