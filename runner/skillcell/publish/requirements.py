"""Reads `requirements.txt`. Only named packages pass: a path, a URL or an option could steer the admin's machine."""

import re
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from skillcell.contract.errors import quote
from skillcell.core import documents
from skillcell.publish.folder import invalid

_HASH = re.compile(r"\s--hash[= ](sha256:[0-9a-f]{64})\b")
_ARCHIVES = (".whl", ".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".txz", ".tbz", ".zst", ".lz", ".lzma", ".tlz")


def read(path: Path) -> list[str]:
    return parse(documents.read_text(path, "invalid_skill"), path)


def parse(text: str, source: object) -> list[str]:
    found = []
    line = ""
    # The empty line at the end completes a last line that ends in a backslash.
    for number, physical in enumerate([*text.split("\n"), ""], 1):
        line += re.sub(r"(^|\s)#.*", "", physical).rstrip()
        if line.endswith("\\"):
            line = line[:-1] + " "
            continue
        if line.strip():
            hashes = "".join(f" --hash={value}" for value in _HASH.findall(line))
            found.append(_named(_HASH.sub("", line).strip(), f"{source} line {number}") + hashes)
        line = ""
    return found


def _named(line: str, place: str) -> str:
    """The requirement in its normal form. It must name a package, and not a file or a URL."""
    try:
        requirement = Requirement(line)
        if not requirement.url and not requirement.name.lower().endswith(_ARCHIVES) and line.isprintable():
            return str(requirement)
    except InvalidRequirement:
        pass
    raise invalid(
        f"{place}: {quote(line)} is not a package with versions.",
        "Write lines such as `pandas>=2`. Paths, URLs and options are refused; choose an index with UV_DEFAULT_INDEX.",
    )


def name_of(requirement: str) -> str:
    return canonicalize_name(Requirement(_HASH.sub("", requirement)).name)
