"""Checks a plan whole before anything runs, and pins its versions. It does no I/O."""

import graphlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from skillcell import limits
from skillcell.contract import InputFile, Issue, SkillcellError
from skillcell.contract.errors import did_you_mean, path_text
from skillcell.contract.manifest import Manifest, missing_facts
from skillcell.contract.plans import Step
from skillcell.core import documents
from skillcell.core.schema import references, tree
from skillcell.core.schema.references import FIELDS, INPUTS, Place, Reference
from skillcell.core.schema.tree import Tree
from skillcell.dispatcher.calls import inputs
from skillcell.dispatcher.calls.authorizer import Permit

_PROBLEMS = 10


@dataclass
class CheckedStep:
    step: Step
    permit: Permit
    # The steps that it waits for, and which of them provides each name that it requires.
    needs: set[str] = field(default_factory=set)
    providers: dict[str, str] = field(default_factory=dict)
    # Its arguments, with an example in place of each reference.
    sample: Any = None

    @property
    def manifest(self) -> Manifest:
        return self.permit.release.manifest


def _refuse(message: str, hint: str) -> SkillcellError:
    return SkillcellError("invalid_plan", message, hint)


class PlanChecker:
    def __init__(self, permit: Callable[[str, str | None], Permit]) -> None:
        self._permit = permit
        # With those of its composite skills.
        self.steps = self._references = 0

    def check(
        self, steps: Sequence[Step], context: dict[str, Any], given: Mapping[str, Any], depth: int = 0
    ) -> list[CheckedStep]:
        """Problems come back together, under the code of the first."""
        self.steps += len(steps)
        if self.steps > limits.PLAN_STEPS or depth > limits.PLAN_DEPTH:
            message = f"In all it has over {limits.PLAN_STEPS} steps, or nests over {limits.PLAN_DEPTH} deep."
            raise _refuse(message, "Split it. A composite skill cannot contain itself.")
        ids = _ids(steps, given)
        plan, problems = dict[str, CheckedStep](), list[tuple[str, SkillcellError]]()

        @contextmanager
        def about(step: Step) -> Iterator[None]:
            try:
                yield
            except SkillcellError as error:
                problems.append((step.id, error))
                # Each hint takes time to find.
                if len(problems) == _PROBLEMS:
                    raise _all_of(problems) from None

        for step in steps:
            with about(step):
                plan[step.id] = CheckedStep(step, self._permit(step.skill, step.version))
        roots = {*ids, *given}
        for one in plan.values():
            parts = {"args": one.step.args, "context": one.step.context, "files": one.step.files}
            found = list(islice(references.find(parts, roots), limits.PLAN_REFERENCES + 1))
            self._references += len(found)
            if self._references > limits.PLAN_REFERENCES:
                raise _refuse(f"It has over {limits.PLAN_REFERENCES} references.", "Refer to whole lists or objects.")
            with about(one.step):
                _check_references(one, found, plan, ids, roots)
                _check_literals(one, roots)
                if one.manifest.traits.runs_steps:
                    # What it requires is checked here, so its own steps can count on that.
                    assumed = dict.fromkeys(one.manifest.requires, True) | context | one.step.context
                    self.check(one.manifest.steps, assumed, dict.fromkeys(INPUTS), depth + 1)
        offers = [one for one in plan.values() if one.manifest.provides]
        for one in plan.values() if not problems else ():
            with about(one.step):
                _find_providers(one, offers, context)
        if problems:
            raise _all_of(problems)
        try:
            graphlib.TopologicalSorter({name: one.needs for name, one in plan.items()}).prepare()
        except graphlib.CycleError as error:
            raise _refuse(
                f"Steps wait for each other: {' → '.join(error.args[1][:20])}.", "Break the circle."
            ) from error
        return list(plan.values())


def _ids(steps: Sequence[Step], given: Mapping[str, Any]) -> set[str]:
    ids: set[str] = set()
    for step in steps:
        if step.id in ids or step.id in given or step.id in INPUTS:
            raise _refuse(
                f"The step id {step.id} is taken.", f"Give each step its own, and none of {', '.join(INPUTS)}."
            )
        ids.add(step.id)
    return ids


def _all_of(problems: list[tuple[str, SkillcellError]]) -> SkillcellError:
    first, shown = problems[0][1].error, problems[:5]
    issues = [
        issue.model_copy(update={"path": f"steps.{name}.{issue.path}".rstrip(".")})
        for name, error in problems
        for issue in error.error.issues or [Issue(path="", expected=error.error.hint, received=error.error.message)]
    ]
    message = "Nothing ran. " + " ".join(f"Step {name}: {error.error.message}" for name, error in shown)
    hint = " ".join(dict.fromkeys(error.error.hint for _, error in shown))
    return SkillcellError(first.code, message, hint, issues=issues[: limits.ISSUES], rule=first.rule, kind=first.kind)


def _check_references(
    one: CheckedStep, found: list[tuple[Place, Reference]], plan: dict[str, CheckedStep], ids: set[str], roots: set[str]
) -> None:
    for name in (*one.step.after, *(reference.root for _, reference in found)):
        if name not in roots:
            raise _refuse(
                f"There is no step {name}.", did_you_mean(name, islice(roots, 100)) or "Refer to the id of a step."
            )
        if name in ids:
            one.needs.add(name)
    for place, reference in found:
        if reference.root in plan:
            kinds = _kinds_at(plan[reference.root].manifest, reference)
            if reference.whole and place[0] == "args":
                _check_kinds(one, place[1:], reference, kinds)


def _kinds_at(source: Manifest, reference: Reference) -> set[str]:
    """The types that a result's schema allows there. None of them, if it does not say."""
    if not reference.path or reference.path[0] not in FIELDS:
        raise _refuse(
            f"{reference.text} names no part of a result.", f"After the step's id comes one of {', '.join(FIELDS)}."
        )
    if reference.path[0] != "data" or source.result_schema is None:
        return set()
    schema = Tree(source.result_schema)
    parts = schema.at((), maybe=True)
    for step in reference.path[1:]:
        kinds, names = set(tree.types(parts)), tree.names(parts)
        index = int(step) if str(step).isascii() and str(step).isdigit() and step not in names else None
        open = any(
            part.get(key, False) is not False for part in parts for key in ("additionalProperties", "patternProperties")
        )
        fits = not kinds or "object" in kinds or (index is not None and "array" in kinds)
        if not fits or (names and step not in names and not open and (index is None or "array" not in kinds)):
            hint = did_you_mean(str(step), names) or f"There it has {', '.join(names) or ' or '.join(kinds)}."
            raise _refuse(f"{reference.text} cannot exist: the result of {source.name} has no {step} there.", hint)
        parts = schema.below(parts, step if index is None else index, maybe=True)
    return set(tree.types(parts))


def _check_kinds(one: CheckedStep, place: Place, reference: Reference, kinds: set[str]) -> None:
    wanted = set(tree.types(one.permit.arguments.tree.at(place, maybe=True)))
    # Text and null may still be repaired, and a number may be whole.
    possible = kinds | ({"integer", "number"} if kinds & {"integer", "number"} else set())
    if kinds and wanted and not possible & (wanted | {"string", "null"}):
        message = f"{path_text(place)} takes {' or '.join(wanted)}, but {reference.text} is {' or '.join(kinds)}."
        raise _refuse(message, "Refer to another field.")


def _check_literals(one: CheckedStep, roots: set[str]) -> None:
    arguments, open_places = one.permit.arguments, list[str]()

    def example(place: Place, _: Reference) -> Any:
        open_places.append(path_text(place))
        return arguments.example(place)

    one.sample = references.replace(one.step.args, roots, example)
    try:
        args = arguments.check(one.manifest.traits.normalise_args(one.sample, one.manifest.scripts))[0]
    except SkillcellError as error:
        if certain := [issue for issue in error.error.issues if not _depends_on(issue, open_places)]:
            message = f"The arguments do not fit {one.manifest.name}. {'; '.join(map(str, certain[:5]))}."
            raise SkillcellError("invalid_args", message, error.error.hint, issues=certain) from error
    else:
        if not open_places:
            one.permit.restriction(args)
    for file in one.step.files:
        if not any(references.find(file, roots)):
            documents.validate(InputFile, file, "A file", "invalid_plan")


def _depends_on(issue: Issue, places: list[str]) -> bool:
    """Whether the real value of a reference could still settle it."""
    if issue.received.startswith("an unknown name"):
        return False
    paths = ((f"{issue.path}.".replace("[", "."), f"{place}.".replace("[", ".")) for place in places)
    return any(
        b == "." or a.startswith(b) or (b.startswith(a.removeprefix(".")) and issue.received != "nothing")
        for a, b in paths
    )


def _find_providers(one: CheckedStep, offers: list[CheckedStep], context: dict[str, Any]) -> None:
    for name in missing_facts(one.manifest.requires, context | one.step.context):
        if any(isinstance(value, str) and f"{name}.".startswith(f"{key}.") for key, value in one.step.context.items()):
            continue  # A reference may fill it.
        able = [other.step.id for other in offers if other is not one and inputs.provides(other.manifest, name)]
        # Among several, the one that the step already waits for is meant.
        able = [other for other in able if other in one.needs] or able
        if len(able) != 1:
            problem = f"several steps provide it ({', '.join(able[:5])})" if able else "no step provides it"
            hint = "Name the one that is meant under `after`." if able else "Add such a step, or put it in `context`."
            raise SkillcellError("missing_context", f"{one.manifest.name} requires {name}, and {problem}.", hint)
        one.providers[name] = able[0]
        one.needs.add(able[0])
