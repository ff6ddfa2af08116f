"""The shapes of names and ids."""

import os
import re
import time
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, StringConstraints

# The name of the audit log for events that belong to no tenant. It is not a valid name, so no tenant can take it.
SYSTEM = "_system"

NAME = re.compile(r"(?=.{1,64}\Z)[a-z0-9]+([-_][a-z0-9]+)*\Z")
ID = re.compile(r"[0-9a-f]{32}\Z")
# The same, for pydantic, whose engine has no `\Z`.
ID_PATTERN = r"^[0-9a-f]{32}$"
_NUMBER = r"(0|[1-9][0-9]{0,8})"
_LABEL = r"(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_VERSION = re.compile(rf"(?=.{{1,64}}\Z){_NUMBER}(\.{_NUMBER}){{2}}(-{_LABEL}(\.{_LABEL})*)?\Z")


def _name(value: str) -> str:
    if not NAME.match(value):
        raise ValueError("a name of at most 64 lower-case letters and digits, joined by single '-' or '_'")
    return value


def _version(value: str) -> str:
    if not _VERSION.match(value):
        raise ValueError("a semantic version such as 1.2.0")
    return value


def _as_list(value: object) -> object:
    """In YAML, people leave the value of a list blank, or write its only item without brackets."""
    if value is None:
        return []
    return [value] if isinstance(value, str) else value


Name = Annotated[str, AfterValidator(_name)]
Version = Annotated[str, AfterValidator(_version)]
Digest = Annotated[str, StringConstraints(pattern=r"^sha256:[0-9a-f]{64}$")]
# Annotations for fields that people write: a list that may be blank or one string, and a mapping that may be blank.
Listed = BeforeValidator(_as_list)
Blank = BeforeValidator(lambda value: {} if value is None else value)


def new_id() -> str:
    """Unguessable, and ordered by time so that indexes stay compact."""
    return f"{time.time_ns() // 1_000_000:012x}{os.urandom(10).hex()}"
