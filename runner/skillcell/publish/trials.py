"""Runs a candidate on its examples and on generated arguments, to catch code that has drifted from its schema."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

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
_DRIFT = ("TypeError", "AttributeError")

Verdict = Literal["passed", "warning", "drift"]


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    # "example 1", or "generated".
    origin: str
    args: dict[str, object]
    detail: str
    printed: str = ""

    def __str__(self) -> str:
        return f"With {'' if self.origin == 'generated' else self.origin + ', '}{quote(self.args)}: {self.detail}"


@dataclass(frozen=True)
class Report:
    findings: list[Finding]
    advice: list[str]

    def count(self, verdict: Verdict) -> int:
        return sum(finding.verdict == verdict for finding in self.findings)

    @property
    def failed(self) -> bool:
        """An author's own example must hold, though only drift stops a release."""
        return any(
            one.verdict == "drift" or (one.verdict == "warning" and one.origin != "generated") for one in self.findings
        )


def run(manifest: Manifest, call: Callable[[Example], Envelope], modules: set[str], drawn: int = 0) -> Report:
    findings, imports, deadline = [], [], None
    for origin, case in _cases(manifest, drawn):
        if origin == "generated" and time.monotonic() > (deadline := deadline or time.monotonic() + _BUDGET_S + drawn):
            break
        envelope = call(case)
        trial = Trial.model_validate(envelope.data or {})
        # Only an example says what a required context holds. A wrong guess is not the skill's fault.
        verdict, detail = _judge(case, envelope, trial, guessed=bool(manifest.requires and not manifest.examples))
        findings.append(Finding(verdict, origin, case.args, detail, trial.printed))
        imports.append(trial.import_ms)
        # Every other case would fail in the same way.
        if trial.stage == "import":
            break
    advice = []
    wanted = sorted({package_of(name) for name in manifest.imports} & modules - set(map(package_of, manifest.preload)))
    if wanted and min(imports, default=0) > _SLOW_IMPORT_MS:
        advice.append(f"Each call spends {min(imports)} ms on imports. Add `preload: [{', '.join(wanted)}]`.")
    return Report(findings, advice)


def _cases(manifest: Manifest, drawn: int) -> Iterator[tuple[str, Example]]:
    arguments = arguments_of(manifest)
    # A composite skill has no code to try, and its steps are other skills' real calls.
    for number, example in enumerate(() if manifest.steps else manifest.examples, 1):
        yield f"example {number}", example
    if manifest.kind != "function":
        return
    # Generated arguments borrow an example's context and files, which no schema describes.
    model = manifest.examples[0] if manifest.examples else Example(context=_placeholders(manifest.requires))
    generated = cases.typical(arguments, _TYPICAL) + (cases.drawn(arguments, drawn) if drawn else [])
    for args in generated:
        yield "generated", Example(args=args, context=model.context, files=model.files)


def _placeholders(required: tuple[str, ...]) -> dict[str, object]:
    context: dict[str, object] = {}
    for name in sorted(required):
        *above, last = name.split(".")
        place = context
        for step in above:
            below = place.get(step)
            place[step] = place = below if isinstance(below, dict) else {}
        place[last] = "text"
    return context


def _judge(case: Example, envelope: Envelope, trial: Trial, guessed: bool) -> tuple[Verdict, str]:
    error, summary = envelope.error, envelope.result_summary
    if error is None and case.result is not None and not _matches(case.result, trial.data):
        return "warning", f"it returned {quote(trial.data)}, not the example's {quote(case.result)}."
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
