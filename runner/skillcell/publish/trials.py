"""Runs a candidate on its examples and on generated arguments, to catch code that has drifted from its schema."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from skillcell.contract import Envelope
from skillcell.contract.admin import Trial
from skillcell.contract.errors import quote
from skillcell.contract.manifest import Example, Manifest
from skillcell.core.schema.contracts import arguments_of
from skillcell.publish import cases
from skillcell.publish.code import package_of

_TYPICAL = 24
_BUDGET_S = 10
_SLOW_IMPORT_MS = 30
# Code that raises one of these on valid arguments most likely expects other arguments than its schema allows.
_DRIFT = ("TypeError", "AttributeError")

# Drift means that the code and its schemas disagree. It stops a release, and a warning does not.
Verdict = Literal["passed", "warning", "drift"]


@dataclass(frozen=True)
class TrialResult:
    """How a candidate did on one example, or on one set of generated arguments."""

    verdict: Verdict
    # "example 1", or "generated".
    origin: str
    args: dict[str, object]
    detail: str
    printed: str = ""

    def __str__(self) -> str:
        example = "" if self.origin == "generated" else f"{self.origin}, "
        return f"With {example}{quote(self.args)}: {self.detail}"


@dataclass(frozen=True)
class TrialReport:
    """The results of all of a candidate's cases, and advice for its author."""

    results: list[TrialResult]
    advice: list[str]

    def count(self, verdict: Verdict) -> int:
        return sum(result.verdict == verdict for result in self.results)

    @property
    def failed(self) -> bool:
        """Whether `skillcell test` fails. It is stricter than publishing: the author's examples must pass too."""
        return any(
            one.verdict == "drift" or (one.verdict == "warning" and one.origin != "generated") for one in self.results
        )


def run(manifest: Manifest, call: Callable[[Example], Envelope], modules: set[str], drawn: int = 0) -> TrialReport:
    """Run the cases through `call`. `modules` are those that could be preloaded, and `drawn` counts random cases."""
    results = []
    import_ms = []
    deadline = None
    # Only an example can say what a required context contains. If we guess it wrong, that is not the skill's fault.
    guessed = bool(manifest.requires and not manifest.examples)
    for origin, case in _cases(manifest, drawn):
        # Every example runs. Generated cases run until their time is used up.
        if origin == "generated":
            if deadline is None:
                deadline = time.monotonic() + _BUDGET_S + drawn
            elif time.monotonic() > deadline:
                break
        envelope = call(case)
        trial = Trial.model_validate(envelope.data or {})
        verdict, detail = _judge(case, envelope, trial, guessed)
        results.append(TrialResult(verdict, origin, case.args, detail, trial.printed))
        import_ms.append(trial.import_ms)
        # Every other case would fail in the same way.
        if trial.stage == "import":
            break
    return TrialReport(results, _preload_advice(manifest, modules, min(import_ms, default=0)))


def _preload_advice(manifest: Manifest, modules: set[str], import_ms: int) -> list[str]:
    imported = set(map(package_of, manifest.imports)) & modules
    not_preloaded = sorted(imported - set(map(package_of, manifest.preload)))
    if not_preloaded and import_ms > _SLOW_IMPORT_MS:
        return [f"Each call spends {import_ms} ms on imports. Add `preload: [{', '.join(not_preloaded)}]`."]
    return []


def _cases(manifest: Manifest, drawn: int) -> Iterator[tuple[str, Example]]:
    arguments = arguments_of(manifest)
    # A composite skill has no code to try, and its steps would be real calls of other skills.
    if manifest.traits.runs_steps:
        return
    for number, example in enumerate(manifest.examples, 1):
        yield f"example {number}", example
    if not manifest.traits.runs_function:
        return
    # Generated arguments borrow an example's context and files, which no schema describes.
    model = manifest.examples[0] if manifest.examples else Example(context=_placeholders(manifest.requires))
    generated = cases.typical(arguments, _TYPICAL)
    if drawn:
        generated += cases.drawn(arguments, drawn)
    for args in generated:
        yield "generated", Example(args=args, context=model.context, files=model.files)


def _placeholders(required: tuple[str, ...]) -> dict[str, object]:
    """A context that has some text under each required name. A dotted name is a path through nested objects."""
    context: dict[str, Any] = {}
    for name in sorted(required):
        *above, last = name.split(".")
        place = context
        for step in above:
            if not isinstance(place.get(step), dict):
                place[step] = {}
            place = place[step]
        place[last] = "text"
    return context


def _judge(case: Example, envelope: Envelope, trial: Trial, guessed: bool) -> tuple[Verdict, str]:
    error = envelope.error
    summary = envelope.result_summary
    if error is None and case.result is not None and not _matches(case.result, trial.data):
        return "warning", f"it returned {quote(trial.data)}, not the example's {quote(case.result)}."
    # A skill may fail in these ways and still be right: a trial has no network, the skill may raise `SkillError` on
    # purpose, and its own model may refuse the arguments.
    if error is None or trial.denied or (trial.declared and trial.stage != "import") or error.code == "invalid_args":
        return "passed", summary
    if trial.stage == "import" or error.code == "invalid_result" or (trial.exception in _DRIFT and not guessed):
        return "drift", summary
    return "warning", summary


def _matches(expected: object, actual: object) -> bool:
    """An example may show only some of a result's fields."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return all(name in actual and _matches(value, actual[name]) for name, value in expected.items())
    return expected == actual
