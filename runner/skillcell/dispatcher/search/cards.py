"""What search knows of a skill."""

import hashlib
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json

from skillcell import limits
from skillcell.contract.manifest import Manifest
from skillcell.contract.names import Blank, Listed
from skillcell.dispatcher.search.terms import spaced


class Card(BaseModel):
    """The text and preferences by which a skill is found. A line of `tools.jsonl` is read as one, too."""

    model_config = ConfigDict(frozen=True, str_strip_whitespace=True)

    name: str = Field(min_length=1)
    description: str
    when_to_use: str = ""
    # It is shown to a model but never indexed, since its words would attract the very requests that it warns against.
    when_not_to_use: str = ""
    parameters: Annotated[dict[str, Any], Blank] = Field(default_factory=dict)
    queries: Annotated[tuple[str, ...], Listed] = ()
    priority: int = Field(0, ge=-10, le=10)
    yields_to: Annotated[tuple[str, ...], Listed] = ()
    # An admin sets this in the policy. The other fields come from the skill's author.
    weight: float = Field(1, ge=0.1, le=10)

    @classmethod
    def of(cls, manifest: Manifest) -> "Card":
        fields = {name: getattr(manifest, name) for name in cls.model_fields if name != "weight"}
        if manifest.traits.runs_command:
            # All such skills have the same arguments, and only the names of their scripts tell them apart.
            scripts = [spaced(path.removeprefix("scripts/").rsplit(".", 1)[0]) for path in manifest.scripts]
            fields["parameters"] = {"enum": scripts}
        return cls(**fields)

    @property
    def purpose(self) -> str:
        return f"{self.description} {self.when_to_use}".strip()

    @property
    def heading(self) -> str:
        return f"{spaced(self.name)}: {self.purpose}"

    @property
    def inputs(self) -> str:
        return " ".join(_words(self.parameters))[: limits.INDEXED_CHARS]

    @property
    def wording(self) -> str:
        """A short hash of the text that a model is shown. It stays the same when only the code changes."""
        shown = [self.name, self.description, self.when_to_use, self.when_not_to_use, self.parameters]
        return hashlib.sha256(to_json(shown)).hexdigest()[:12]


def _words(schema: object) -> Iterator[str]:
    """The names, descriptions and choices in a schema."""
    if isinstance(schema, list):
        for one in schema:
            yield from _words(one)
    if not isinstance(schema, dict):
        return
    if isinstance(schema.get("description"), str):
        yield schema["description"]
    if isinstance(schema.get("enum"), list):
        yield from (choice for choice in schema["enum"] if isinstance(choice, str))
    for key in ("properties", "$defs", "definitions"):
        if isinstance(schema.get(key), dict):
            for name, subschema in schema[key].items():
                yield spaced(name)
                yield from _words(subschema)
    for key in ("items", "anyOf", "oneOf", "allOf"):
        yield from _words(schema.get(key))
