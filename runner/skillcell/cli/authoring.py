"""Commands for a skill's author: init, lint, test and publish."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from skillcell.cli.common import Json, RegistryUrl, Tenant, connect, progress, say, show
from skillcell.home import Home

if TYPE_CHECKING:
    from skillcell.contract import SkillcellError
    from skillcell.contract.releases import Terms
    from skillcell.publish.options import LoadOptions
    from skillcell.publish.publisher import Published, Publisher
    from skillcell.publish.trials import TrialReport

app = typer.Typer()

Folders = Annotated[list[Path], typer.Argument(metavar="DIR...", help="Skill folders, or folders that hold some.")]
Domain = Annotated[str | None, typer.Option(help="For skills that name none of the tenant's.")]
Overrides = Annotated[Path | None, typer.Option(help="A YAML file of settings and requirements, by skill.")]
Key = Annotated[Path | None, typer.Option(envvar="SKILLCELL_KEY", help="The signing key. Default: the operator's.")]
SignWith = Annotated[
    str | None, typer.Option(metavar="COMMAND", help="Sign by running this with the image's reference appended.")
]


FirstStage = Annotated[
    Literal["staged", "sandbox", "production"] | None, typer.Option("--stage", help="Default: its `environment`.")
]
Accept = Annotated[bool, typer.Option("--accept-permissions", help="Accept wider permissions or preloads.")]
Assume = Annotated[bool, typer.Option("--assume-compatible", help="Vouch for schema changes that cannot be judged.")]


def _warn(text: str) -> None:
    progress(f"warning: {text}")


def _load_options(domain: str | None, overrides: Path | None, domains: list[str] | None) -> "LoadOptions":
    from skillcell.publish.options import LoadOptions, read_overrides

    return LoadOptions(domain, domains, read_overrides(overrides) if overrides else {})


@contextmanager
def publishing(
    tenant: str | None,
    key: Path | None,
    sign_with: str | None,
    registry_url: str | None,
    release: bool = True,
    terms: "Terms | None" = None,
) -> Iterator["Publisher"]:
    """Connect a publisher that signs as the options say."""
    from skillcell.contract import SkillcellError
    from skillcell.core.documents import read_text
    from skillcell.publish.access import RegistryAccess, SigningCommand
    from skillcell.publish.publisher import Publisher

    with connect() as connection:
        access = RegistryAccess(connection, registry_url)
        signer: str | SigningCommand | None = None
        if sign_with:
            signer = SigningCommand(sign_with)
        elif key or Home().key.exists():
            signer = read_text(key or Home().key, "invalid_request")
        elif release:
            raise SkillcellError("invalid_request", "There is no signing key.", "Give --key, or set SKILLCELL_KEY.")
        yield Publisher(connection, access, signer, tenant, release, terms)


class _Reports:
    """The outcome of each folder. Text is printed as each one ends, and JSON once all have."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._all: list[dict[str, Any]] = []

    def add(self, folder: Path, status: str, text: str, warnings: list[str], **more: Any) -> None:
        self._all.append({"folder": str(folder), "status": status, **more, "warnings": warnings})
        if not self._as_json:
            say("\n".join([text, *(f"  warning: {warning}" for warning in warnings)]))

    def fail(self, folder: Path, error: "SkillcellError") -> None:
        self._all.append({"folder": str(folder), "status": "error", "error": error.error.model_dump()})
        progress(f"{folder}: error: {error.error.message}\n  {error.error.hint}")

    def end(self, options: "LoadOptions") -> None:
        if unused := options.unused():
            _warn(f"These overrides name none of the skills that were read: {', '.join(unused)}.")
        failed = sum(report["status"] == "error" for report in self._all)
        if self._as_json or len(self._all) > 1:
            show(self._as_json, {"skills": self._all}, f"{len(self._all)} skills, {failed} failed.")
        raise typer.Exit(1 if failed else 0)


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    kind: Literal["function", "script", "instructions"] = "function",
    domain: Annotated[str | None, typer.Option(help="The domain that will own it.")] = None,
    as_json: Json = False,
) -> None:
    """Start a skill that works as it stands."""
    from skillcell.publish import templates

    made = [str(path) for path in templates.create(folder, kind, domain)]
    show(as_json, {"files": made}, f"Made {' and '.join(made)}. Next: skillcell test {folder}")


@app.command()
def lint(folders: Folders, overrides: Overrides = None, as_json: Json = False) -> None:
    """Check skill folders, with no stack."""
    from skillcell.contract import SkillcellError
    from skillcell.publish import collection
    from skillcell.publish.lint import lint

    reports = _Reports(as_json)
    # With no stack, there is no tenant whose domains a skill could be checked against.
    options = _load_options("any", overrides, None)
    for folder in collection.find(folders, _warn):
        try:
            reports.add(folder, "ok", f"{folder}: ok", lint(folder, options))
        except SkillcellError as error:
            reports.fail(folder, error)
    reports.end(options)


@app.command("test")
def try_skills(
    folders: Folders,
    cases: Annotated[int, typer.Option(min=0, max=1000, help="Random arguments, beside the typical ones.")] = 20,
    tenant: Tenant = None,
    domain: Domain = None,
    overrides: Overrides = None,
    key: Key = None,
    sign_with: SignWith = None,
    registry_url: RegistryUrl = None,
    as_json: Json = False,
) -> None:
    """Run examples and generated arguments in a cell with no network or secrets. Nothing is released."""
    from skillcell.contract import SkillcellError
    from skillcell.publish import collection, source

    reports = _Reports(as_json)
    with publishing(tenant, key, sign_with, registry_url) as publisher:
        if not domain and publisher.domains:
            # Nothing is released, so every skill may borrow a domain, whichever it names.
            options = _load_options(publisher.domains[0], overrides, None)
        else:
            options = _load_options(domain or None, overrides, publisher.domains)
        for folder in collection.find(folders, _warn):
            try:
                report = publisher.test(source.load(folder, options), cases, progress)
            except SkillcellError as error:
                reports.fail(folder, error)
                continue
            status = "error" if report.failed else "ok"
            findings = [asdict(result) for result in report.results]
            reports.add(folder, status, _trial_text(folder, report), report.advice, findings=findings)
    reports.end(options)


def _trial_text(folder: Path, report: "TrialReport") -> str:
    lines = [f"{folder}: {len(report.results)} calls, {report.count('passed')} passed"]
    # Of the cases that failed in the same way, only the first is shown, since the first is the simplest.
    failures = {result.detail: result for result in reversed(report.results) if result.verdict != "passed"}
    for failure in failures.values():
        lines.append(f"  {failure.verdict}: {failure}")
        lines += [f"    | {line}" for line in failure.printed.splitlines()]
    return "\n".join(lines)


@app.command()
def publish(
    folders: Folders,
    tenant: Tenant = None,
    domain: Domain = None,
    overrides: Overrides = None,
    key: Key = None,
    sign_with: SignWith = None,
    stage: FirstStage = None,
    canary: Annotated[
        float | None, typer.Option(metavar="PERCENT", min=0.1, max=90, help="Stage it, and send it this share.")
    ] = None,
    accept_permissions: Accept = False,
    assume_compatible: Assume = False,
    no_sign: Annotated[
        bool, typer.Option("--no-sign", help="Try and push, then leave it to you to sign and `skillcell release`.")
    ] = False,
    registry_url: RegistryUrl = None,
    as_json: Json = False,
) -> None:
    """Build, try, sign and release skills and plugins. One that fails does not stop the rest."""
    from skillcell.contract import SkillcellError
    from skillcell.contract.releases import Terms
    from skillcell.publish import collection

    if canary and (no_sign or stage == "production"):
        raise typer.BadParameter("--canary goes with neither --no-sign nor --stage production")
    if canary and not stage:
        stage = "staged"
    terms = Terms(stage=stage, accept_permissions=accept_permissions, assume_compatible=assume_compatible)
    reports = _Reports(as_json)
    with publishing(tenant, key, sign_with, registry_url, not no_sign, terms) as publisher:
        options = _load_options(domain, overrides, publisher.domains)
        for folder, outcome in collection.publish_all(publisher, collection.find(folders, _warn), options, progress):
            try:
                if isinstance(outcome, SkillcellError):
                    raise outcome
                status, text = _announce(publisher, outcome, canary)
            except SkillcellError as error:
                reports.fail(folder, error)
                continue
            facts = {"reference": publisher.access.reference(outcome.ref), **outcome.ref.model_dump()}
            review = dict(outcome.review) if outcome.review else None
            reports.add(folder, status, text, outcome.warnings, review=review, **facts)
    reports.end(options)


def _announce(publisher: "Publisher", outcome: "Published", canary: float | None) -> tuple[str, str]:
    """Start the release's canary if one is wanted. Return its status, and the text that says which calls get it."""
    from skillcell.contract import SkillcellError

    ref, review = outcome.ref, outcome.review
    label = f"{ref.name}@{ref.version}"
    if not outcome.released:
        references = " ".join(map(publisher.access.reference, outcome.together))
        what = "it" if len(outcome.together) == 1 else "each of its plugin's images"
        return "unsigned", f"{label} is not released yet. Sign {what}, then: skillcell release {references}"
    status = "published" if outcome.changed else "unchanged"
    lines = [f"{label} {status} as {ref.digest}"]
    if review:
        lines += [f"accepted: {line}" for line in review.widened]
        lines += [f"changed: {line}" for line in (*review.breaking, *review.undecided)]
    group, stage, current = publisher.release_status(ref)
    if group != ref.name:
        lines[0] += f", in the plugin {group}@{ref.version}"
    if canary and (outcome.changed or stage != "production"):
        try:
            publisher.start_canary(group, ref.version, canary)
        except SkillcellError as error:
            message = f"{label} is published and {stage}, but no canary was started. {error.error.message}"
            raise SkillcellError(error.error.code, message, error.error.hint) from error
        lines.append(f"It gets {canary:g}% of the calls as a canary. `skillcell releases {group}` shows how it does.")
    elif current != ref.version:
        others = f"Calls with no version get {current}" if current else "No call with no version gets it"
        lines.append(f"Its stage is {stage}. {others}, until `skillcell promote {group}@{ref.version}`.")
    return status, "\n  ".join(lines)
