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
from skillcell.contract.manifest import Manifest, Schema, missing_facts
from skillcell.contract.plans import Step
from skillcell.core import documents
from skillcell.core.schema import references, tree
from skillcell.core.schema.references import FIELDS, INPUTS, Place, Reference
from skillcell.core.schema.tree import Tree
from skillcell.dispatcher.calls import inputs
from skillcell.dispatcher.calls.authorizer import Permit

_MAX_PROBLEMS = 10

# Gives the arguments as the permit's skill would get them, or refuses them.
CheckArgs = Callable[[Permit, Any], Any]


@dataclass
class CheckedStep:
    """A step that its caller may run, with what the checks have found out about it."""

    step: Step
    permit: Permit
    # The ids of the steps that it waits for, and for each name that it requires the one that provides it.
    needs: set[str] = field(default_factory=set)
    providers: dict[str, str] = field(default_factory=dict)
    # Its arguments, with an example in place of each reference.
    sample: Any = None

    @property
    def manifest(self) -> Manifest:
        return self.permit.release.manifest


def _refuse(message: str, hint: str) -> SkillcellError:
    return SkillcellError("invalid_plan", message, hint)


class _Problems:
    """Collects the problems of several steps, so that a caller can fix them all at once."""

    def __init__(self) -> None:
        self._found: list[tuple[str, SkillcellError]] = []

    @contextmanager
    def of(self, step: Step) -> Iterator[None]:
        try:
            yield
        except SkillcellError as error:
            self._found.append((step.id, error))
            # Each problem's hint takes time to find, so a plan full of mistakes is not checked to its end.
            if len(self._found) == _MAX_PROBLEMS:
                raise _all_of(self._found) from None

    def raise_if_any(self) -> None:
        if self._found:
            raise _all_of(self._found)


class PlanChecker:
    """Checks one plan, and the composite skills that it calls. `permit` authorises a skill and a version."""

    def __init__(self, permit: Callable[[str, str | None], Permit], check_args: CheckArgs) -> None:
        self._permit, self._check_args = permit, check_args
        # Both counts include the composite skills' own steps and references.
        self.steps = 0
        self._references = 0

    def check(
        self, steps: Sequence[Step], context: dict[str, Any], given: Mapping[str, Any], depth: int = 0
    ) -> list[CheckedStep]:
        """Raises one error for all the steps' problems, with the code of the first.

        `given` is what references may name other than steps.
        """
        self.steps += len(steps)
        if self.steps > limits.PLAN_STEPS or depth > limits.PLAN_DEPTH:
            message = f"In all it has over {limits.PLAN_STEPS} steps, or nests over {limits.PLAN_DEPTH} deep."
            raise _refuse(message, "Split it. A composite skill cannot contain itself.")
        ids = _ids(steps, given)
        problems = _Problems()

        # 1. The caller may call each step's skill.
        plan: dict[str, CheckedStep] = {}
        for step in steps:
            with problems.of(step):
                plan[step.id] = CheckedStep(step, self._permit(step.skill, step.version))

        # 2. Each step's references can exist, and its arguments fit.
        roots = {*ids, *given}
        for checked in plan.values():
            found = self._references_in(checked.step, roots)
            with problems.of(checked.step):
                _check_references(checked, found, plan, ids, roots)
                _check_literals(checked, roots, self._check_args)
                if checked.manifest.traits.runs_steps:
                    # The next check makes sure that it gets what it requires, so its own steps can count on that.
                    assumed = dict.fromkeys(checked.manifest.requires, True) | context | checked.step.context
                    self.check(checked.manifest.steps, assumed, dict.fromkeys(INPUTS), depth + 1)
        problems.raise_if_any()

        # 3. Each name that a step requires is in its context, or comes from exactly one other step.
        providing = [checked for checked in plan.values() if checked.manifest.provides]
        for checked in plan.values():
            with problems.of(checked.step):
                _find_providers(checked, providing, context)
        problems.raise_if_any()

        # 4. There is an order in which they can run.
        _check_no_cycle(plan)
        return list(plan.values())

    def _references_in(self, step: Step, roots: set[str]) -> list[tuple[Place, Reference]]:
        parts = {"args": step.args, "context": step.context, "files": step.files}
        found = list(islice(references.find(parts, roots), limits.PLAN_REFERENCES + 1))
        self._references += len(found)
        if self._references > limits.PLAN_REFERENCES:
            raise _refuse(f"It has over {limits.PLAN_REFERENCES} references.", "Refer to whole lists or objects.")
        return found


def _check_no_cycle(plan: dict[str, CheckedStep]) -> None:
    try:
        graphlib.TopologicalSorter({name: checked.needs for name, checked in plan.items()}).prepare()
    except graphlib.CycleError as error:
        cycle = " → ".join(error.args[1][:20])
        raise _refuse(f"Steps wait for each other: {cycle}.", "Break the circle.") from error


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
    first = problems[0][1].error
    shown = problems[:5]
    issues = [
        issue.model_copy(update={"path": f"steps.{name}.{issue.path}".rstrip(".")})
        for name, error in problems
        for issue in error.error.issues or [Issue(path="", expected=error.error.hint, received=error.error.message)]
    ]
    message = "Nothing ran. " + " ".join(f"Step {name}: {error.error.message}" for name, error in shown)
    hint = " ".join(dict.fromkeys(error.error.hint for _, error in shown))
    return SkillcellError(first.code, message, hint, issues=issues[: limits.ISSUES], rule=first.rule, kind=first.kind)


def _check_references(
    checked: CheckedStep,
    found: list[tuple[Place, Reference]],
    plan: dict[str, CheckedStep],
    ids: set[str],
    roots: set[str],
) -> None:
    """Check what the step refers to, and add the steps among that to its `needs`."""
    for name in (*checked.step.after, *(reference.root for _, reference in found)):
        if name not in roots:
            raise _refuse(
                f"There is no step {name}.", did_you_mean(name, islice(roots, 100)) or "Refer to the id of a step."
            )
        if name in ids:
            checked.needs.add(name)
    for place, reference in found:
        if reference.root in plan:
            kinds = _types_at(plan[reference.root].manifest, reference)
            if reference.whole and place[0] == "args":
                _check_types(checked, place[1:], reference, kinds)


def _types_at(source: Manifest, reference: Reference) -> set[str]:
    """The JSON types that the source's result may have where the reference points. Empty if its schema does not say."""
    if not reference.path or reference.path[0] not in FIELDS:
        raise _refuse(
            f"{reference.text} names no part of a result.", f"After the step's id comes one of {', '.join(FIELDS)}."
        )
    if reference.path[0] != "data" or source.result_schema is None:
        return set()
    schema = Tree(source.result_schema)
    parts = schema.at((), maybe=True)
    for key in reference.path[1:]:
        kinds, names = set(tree.types(parts)), tree.names(parts)
        is_index = str(key).isascii() and str(key).isdigit() and key not in names
        if not _may_have(parts, key, is_index):
            hint = did_you_mean(str(key), names) or f"There it has {', '.join(names) or ' or '.join(kinds)}."
            raise _refuse(f"{reference.text} cannot exist: the result of {source.name} has no {key} there.", hint)
        parts = schema.below(parts, int(key) if is_index else key, maybe=True)
    return set(tree.types(parts))


def _may_have(parts: list[Schema], key: str | int, is_index: bool) -> bool:
    """Whether a value that these schemas describe may have the key. Only what they rule out counts as absent."""
    kinds, names = set(tree.types(parts)), tree.names(parts)
    if is_index and "array" in kinds:
        return True
    if kinds and "object" not in kinds:
        return False
    takes_other_names = any(
        part.get(keyword, False) is not False
        for part in parts
        for keyword in ("additionalProperties", "patternProperties")
    )
    return not names or key in names or takes_other_names


def _check_types(checked: CheckedStep, place: Place, reference: Reference, kinds: set[str]) -> None:
    wanted = set(tree.types(checked.permit.arguments.tree.at(place, maybe=True)))
    numbers = {"integer", "number"}
    # A number may turn out to be whole, and text or null may still be repaired into what the parameter takes.
    possible = kinds | numbers if kinds & numbers else kinds
    if kinds and wanted and possible.isdisjoint(wanted | {"string", "null"}):
        message = f"{path_text(place)} takes {' or '.join(wanted)}, but {reference.text} is {' or '.join(kinds)}."
        raise _refuse(message, "Refer to another field.")


def _check_literals(checked: CheckedStep, roots: set[str], check_args: CheckArgs) -> None:
    """Check what the plan itself spells out. Each reference is replaced by an example that fits its parameter."""
    arguments = checked.permit.arguments
    referring_paths: list[str] = []

    def example(place: Place, _: Reference) -> Any:
        referring_paths.append(path_text(place))
        return arguments.example(place)

    checked.sample = references.replace(checked.step.args, roots, example)
    given = checked.manifest.traits.normalise_args(checked.sample, checked.manifest.scripts)
    try:
        args = check_args(checked.permit, given)
    except SkillcellError as error:
        if error.error.code != "invalid_args":
            raise
        if certain := [issue for issue in error.error.issues if not _depends_on(issue, referring_paths)]:
            message = f"The arguments do not fit {checked.manifest.name}. {'; '.join(map(str, certain[:5]))}."
            raise SkillcellError("invalid_args", message, error.error.hint, issues=certain) from error
    else:
        # The policy's conditions on arguments can be judged now only if no argument is still unknown.
        if not referring_paths:
            checked.permit.restriction(args)
    for file in checked.step.files:
        if not any(references.find(file, roots)):
            documents.validate(InputFile, file, "A file", "invalid_plan")


def _depends_on(issue: Issue, referring_paths: list[str]) -> bool:
    """Whether the issue might go away once the references at these paths have their real values."""
    if issue.received.startswith("an unknown name"):
        return False
    issue_at = _as_prefix(issue.path)
    for reference_at in map(_as_prefix, referring_paths):
        all_args_are_a_reference = reference_at == "."
        if all_args_are_a_reference or issue_at.startswith(reference_at):
            return True
        # The issue is about an object or a list that holds the reference. No value can supply a missing name there.
        if reference_at.startswith(issue_at.removeprefix(".")) and issue.received != "nothing":
            return True
    return False


def _as_prefix(path: str) -> str:
    """The path in a form with which the paths of its parts start, and no other path does."""
    return f"{path}.".replace("[", ".")


def _find_providers(checked: CheckedStep, providing: list[CheckedStep], context: dict[str, Any]) -> None:
    """For each name that the step requires and its context lacks, make it wait for the step that provides it."""
    for name in missing_facts(checked.manifest.requires, context | checked.step.context):
        if any(isinstance(value, str) and inputs.is_within(name, key) for key, value in checked.step.context.items()):
            continue  # That text may be a reference, whose value will have the name.
        able = [other.step.id for other in providing if other is not checked and inputs.provides(other.manifest, name)]
        # If several provide it, prefer those that the step already waits for.
        able = [other for other in able if other in checked.needs] or able
        if len(able) != 1:
            problem = f"several steps provide it ({', '.join(able[:5])})" if able else "no step provides it"
            hint = "Name the one that is meant under `after`." if able else "Add such a step, or put it in `context`."
            raise SkillcellError("missing_context", f"{checked.manifest.name} requires {name}, and {problem}.", hint)
        checked.providers[name] = able[0]
        checked.needs.add(able[0])
