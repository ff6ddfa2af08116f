"""Says how a new release would break the callers of an older one."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from skillcell.contract.manifest import Manifest
from skillcell.core.schema.contracts import arguments_of
from skillcell.core.schema.shapes import ComparableSchema
from skillcell.core.schema.subset import Gap, SubsetProof

# A sentence for the publisher, and whether the change is certain to break a caller.
Incompatibility = tuple[str, bool]

_OF_ARGUMENTS = {"required": "is now required", "name": "is no longer taken"}
_OF_RESULT = {"required": "may now be missing", "field": "was removed"}


class Differences(NamedTuple):
    """What is certain to break a caller, what might, and whether the new release adds anything."""

    breaking: list[str]
    undecided: list[str]
    extends: bool


def compare(old: Manifest, new: Manifest) -> Differences:
    found = dict(findings(old, new))
    breaking = [text for text, certain in found.items() if certain]
    return Differences(breaking, [text for text, certain in found.items() if not certain], extends(old, new))


def findings(old: Manifest, new: Manifest) -> Iterator[Incompatibility]:
    """Each way in which `new` may break a caller of `old`. A compatible change has none."""
    if _differ(old.parameters, new.parameters) or old.typed != new.typed:
        before = ComparableSchema(old.parameters, fills_defaults=not old.typed)
        after = ComparableSchema(new.parameters, fills_defaults=not new.typed)
        for gap in SubsetProof(before, after).gaps(_argument_schemas(old), _argument_schemas(new)):
            subject = f"argument `{gap.path}`" if gap.place else "the call"
            yield _worded(gap, subject, _OF_ARGUMENTS, "no longer takes")
    promised, returned = old.result_schema, new.result_schema
    if promised is not None and returned is None:
        yield "the result no longer has a schema", False
    elif promised is not None and returned is not None and _differ(promised, returned):
        after = ComparableSchema(returned, fills_defaults=False)
        before = ComparableSchema(promised, fills_defaults=False)
        for gap in SubsetProof(after, before, result=True).gaps([returned], [promised]):
            subject = f"result `{gap.path}`" if gap.place else "the result"
            yield _worded(gap, subject, _OF_RESULT, "may now be")
    yield from ((f"it now requires {name} in the context", True) for name in new.requires if name not in old.requires)
    yield from ((f"it no longer provides {name}", True) for name in old.provides if name not in new.provides)


def extends(old: Manifest, new: Manifest) -> bool:
    """Whether `new` takes or promises anything that `old` does not, so that going back could break a caller."""
    return any(findings(new, old))


def _argument_schemas(manifest: Manifest) -> list[Any]:
    return [manifest.parameters, arguments_of(manifest).top_level]


def _differ(old: Any, new: Any) -> bool:
    # `==` would miss a change from 1 to true.
    return repr(old) != repr(new)


def _worded(gap: Gap, subject: str, phrases: dict[str, str], verb: str) -> Incompatibility:
    if gap.what in phrases:
        return f"{subject} {phrases[gap.what]}", gap.certain
    if gap.certain:
        return f"{subject} {verb} {gap.what}", True
    return f"{subject}: {gap.what}", False
