"""Reads the files of an evaluation: a catalog of tools, and requests with the skills that are right for them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.errors import quote
from skillcell.contract.names import Listed
from skillcell.core import documents
from skillcell.dispatcher.search.cards import Card

_CODE = "invalid_request"
_ARROW = re.compile(r"(.*\S)\s*(?:->|=>|→)(.*)")


class Case(BaseModel):
    """A test query, with the skills that are right for it."""

    model_config = ConfigDict(frozen=True, str_strip_whitespace=True)

    query: str = Field(min_length=1)
    # Any of these is right. With none, the search should say that nothing fits.
    expected: Annotated[tuple[str, ...], Listed] = Field(validation_alias=AliasChoices("expected", "skill"))


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is neither blank nor a comment, with its file and number for messages."""
    for number, raw in enumerate(documents.read_text(path, _CODE, limits.EVALUATION_BYTES).split("\n"), 1):
        # Files that were joined on Windows can have a byte order mark or an end-of-file character on any line.
        line = raw.strip("\ufeff\x1a").strip()
        if line and not line.startswith("#"):
            yield line, f"{path} line {number}"


def read_cards(path: Path) -> list[Card]:
    cards: dict[str, Card] = {}
    for line, place in _lines(path):
        card = documents.validate(Card, documents.parse_json(line, place, _CODE), place, _CODE)
        if cards.setdefault(card.name, card) != card:
            raise SkillcellError(_CODE, f"{place} is a second tool named {quote(card.name)}.", "Rename one.")
    return list(cards.values())


def read_cases(path: Path) -> list[Case]:
    """Each line is a JSON object, or `query -> skill, skill`."""
    cases = []
    for line, place in _lines(path):
        if line.startswith("{") and (line.endswith(("}", "},")) or not _ARROW.match(line)):
            cases.append(documents.validate(Case, documents.parse_json(line, place, _CODE), place, _CODE))
        elif arrow := _ARROW.match(line):
            cases.append(Case(query=arrow[1], expected=tuple(arrow[2].replace(",", " ").split())))
        else:
            hint = 'Write `query -> skill`, or {"query": "…", "expected": ["skill"]}, on each line.'
            raise SkillcellError(_CODE, f"{place} names no skill: {quote(line)}.", hint)
    if not cases:
        raise SkillcellError(_CODE, f"{path} has no queries.", "Write `query -> skill` on each line.")
    return cases
