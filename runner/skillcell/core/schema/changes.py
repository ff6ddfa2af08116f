"""How one release's schemas differ from the one before, for those who call it."""

from collections.abc import Iterator
from typing import Any

from skillcell.contract.manifest import Manifest
from skillcell.core.schema.contracts import arguments_of
from skillcell.core.schema.shapes import Shapes
from skillcell.core.schema.subset import Comparison, Gap

# A sentence, and whether it is certain to break a caller.
Finding = tuple[str, bool]

_OF_ARGUMENTS = {"required": "is now required", "name": "is no longer taken"}
_OF_RESULT = {"required": "may now be missing", "field": "was removed"}


def findings(old: Manifest, new: Manifest) -> Iterator[Finding]:
    """Nothing, if the change is compatible."""
    if _differ(old.parameters, new.parameters) or old.typed != new.typed:
        before, after = (Shapes(one.parameters, filled=not one.typed) for one in (old, new))
        gaps = Comparison(before, after).gaps(*([one.parameters, arguments_of(one).closure] for one in (old, new)))
        yield from (_worded(gap, "argument", _OF_ARGUMENTS, "no longer takes") for gap in gaps)
    promised, returned = old.result_schema, new.result_schema
    if promised is not None and returned is None:
        yield "the result no longer has a schema", False
    elif promised is not None and returned is not None and _differ(promised, returned):
        gaps = Comparison(Shapes(returned, False), Shapes(promised, False), result=True).gaps([returned], [promised])
        yield from (_worded(gap, "result", _OF_RESULT, "may now be") for gap in gaps)
    yield from ((f"it now requires {name} in the context", True) for name in new.requires if name not in old.requires)
    yield from ((f"it no longer provides {name}", True) for name in old.provides if name not in new.provides)


def extends(old: Manifest, new: Manifest) -> bool:
    """Whether a caller could see any difference in what it takes or gives, prose aside."""
    return any(findings(new, old))


def _differ(old: Any, new: Any) -> bool:
    # To Python, 1 is True.
    return repr(old) != repr(new)


def _worded(gap: Gap, noun: str, fixed: dict[str, str], verb: str) -> Finding:
    subject = f"{noun} `{gap.path}`" if gap.place else f"the {noun}" if noun == "result" else "the call"
    if gap.what in fixed:
        return f"{subject} {fixed[gap.what]}", gap.certain
    return (f"{subject} {verb} {gap.what}" if gap.certain else f"{subject}: {gap.what}"), gap.certain
