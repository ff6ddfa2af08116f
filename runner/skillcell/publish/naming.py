"""Names and versions as people write them, put into the forms that Skillcell accepts."""

import re
from pathlib import Path
from typing import Any

from skillcell.contract.errors import quote
from skillcell.contract.names import NAME
from skillcell.publish.folder import invalid

FIRST_VERSION = "1.0.0"


def slug(written: object) -> str:
    """`PDF Tools` as `pdf-tools`. Text that is not ASCII is left alone, since too little of it would remain."""
    text = "" if written is None else str(written).strip()
    if NAME.match(text) or not text.isascii():
        return text
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")


def skill_name(written: object, folder: Path, warnings: list[str]) -> str:
    """The name that a skill is published under: its own if that can be made valid, or else its folder's."""
    for candidate in (written, folder.resolve().name):
        if NAME.match(name := slug(candidate)):
            if written is not None and name != str(written):
                warnings.append(f"Its name {quote(written)} cannot be called, so it is published as {name}.")
            return name
    message = f"Neither the skill in {folder} nor its folder has a name of Latin letters and digits."
    raise invalid(message, "Give it one, in its front matter or in an override.")


def full_version(written: Any) -> Any:
    """`v1.2` as `1.2.0`. What does not look like a version is returned as it is, for validation to refuse."""
    match = re.fullmatch(r"v?([0-9]+)(\.[0-9]+)?(\.[0-9]+.*)?", str(written).strip())
    if not match:
        return written
    return match[1] + (match[2] or ".0") + (match[3] or ".0")
