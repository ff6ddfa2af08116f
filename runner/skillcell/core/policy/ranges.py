"""Version ranges, as npm writes them."""

from functools import lru_cache
from typing import Any

from semantic_version import NpmSpec

from skillcell.contract import SkillcellError
from skillcell.contract.errors import quote


@lru_cache(1024)
def parse(text: str) -> Any:
    try:
        return NpmSpec(text)
    except (ValueError, AttributeError, TypeError) as error:
        hint = "Give an exact version such as 1.2.0, or a range such as ^1.2.0."
        raise SkillcellError("invalid_request", f"{quote(text)} is no version or range.", hint) from error


def pin(value: object) -> str:
    """Validate a pin. A number with a point is refused, because YAML has already read 1.10 as 1.1."""
    if type(value) in (int, str) and 0 < len(text := str(value).strip()) <= 128:
        try:
            parse(text)
        except SkillcellError:
            pass
        else:
            return text
    raise ValueError('a major version such as 1, or a range in quotes such as "~1.2.0"')
