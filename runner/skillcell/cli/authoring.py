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
    from skillcell.publish.publisher import Publisher
    from skillcell.publish.stated import Choices

app = typer.Typer()

Folders = Annotated[list[Path], typer.Argument(metavar="DIR...", help="Skill folders, or folders that hold some.")]
Domain = Annotated[str | None, typer.Option(help="For skills that name none of the tenant's.")]
Overrides = Annotated[Path | None, typer.Option(help="A YAML file of settings and requirements, by skill.")]
Key = Annotated[Path | None, typer.Option(envvar="SKILLCELL_KEY", help="The signing key. Default: the operator's.")]
SignWith = Annotated[
    str | None, typer.Option(metavar="COMMAND", help="Sign by running this with the image's reference appended.")
]


def _warn(text: str) -> None:
    progress(f"warning: {text}")


def _choices(domain: str | None, overrides: Path | None, domains: list[str] | None) -> "Choices":
    from skillcell.publish.stated import Choices, read_overrides

    return Choices(domain, domains, read_overrides(overrides) if overrides else {})


@contextmanager
def publishing(
    tenant: str | None, key: Path | None, sign_with: str | None, registry_url: str | None, release: bool = True
) -> Iterator["Publisher"]:
    from skillcell.contract import SkillcellError
    from skillcell.documents import read_text
    from skillcell.publish.publisher import Publisher, RegistryAccess, SigningCommand

    with connect() as connection:
        access = RegistryAccess(connection, registry_url)
        signer: str | SigningCommand | None = None
        if sign_with:
            signer = SigningCommand(sign_with)
        elif key or Home().key.exists():
            signer = read_text(key or Home().key, "invalid_request")
        elif release:
            raise SkillcellError("invalid_request", "There is no signing key.", "Give --key, or set SKILLCELL_KEY.")
        yield Publisher(connection, access, signer, tenant, release)


class _Reports:
    """One for each folder, told as it comes."""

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

    def end(self, choices: "Choices") -> None:
        if unused := choices.unused():
            _warn(f"These overrides name none of the skills that were read: {', '.join(unused)}.")
        failed = sum(report["status"] == "error" for report in self._all)
        if self._as_json or len(self._all) > 1:
            show(self._as_json, {"skills": self._all}, f"{len(self._all)} skills, {failed} failed.")
        raise typer.Exit(bool(failed))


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

    reports, choices = _Reports(as_json), _choices("any", overrides, None)
    for folder in collection.find(folders, _warn):
        try:
            reports.add(folder, "ok", f"{folder}: ok", lint(folder, choices))
        except SkillcellError as error:
            reports.fail(folder, error)
    reports.end(choices)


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
        # Nothing is released, so a skill that has no domain yet may borrow one.
        borrowed = None if domain else next(iter(publisher.domains), None)
        choices = _choices(domain or borrowed, overrides, None if borrowed else publisher.domains)
        for folder in collection.find(folders, _warn):
            try:
                report = publisher.test(source.load(folder, choices), cases, progress)
            except SkillcellError as error:
                reports.fail(folder, error)
                continue
            lines = [f"{folder}: {len(report.findings)} calls, {report.count('passed')} passed"]
            for finding in {one.detail: one for one in report.findings[::-1] if one.verdict != "passed"}.values():
                lines += [
                    f"  {finding.verdict}: {finding}",
                    *(f"    | {line}" for line in finding.printed.splitlines()),
                ]
            status = "error" if report.failed else "ok"
            reports.add(folder, status, "\n".join(lines), report.advice, findings=list(map(asdict, report.findings)))
    reports.end(choices)


@app.command()
def publish(
    folders: Folders,
    tenant: Tenant = None,
    domain: Domain = None,
    overrides: Overrides = None,
    key: Key = None,
    sign_with: SignWith = None,
    no_sign: Annotated[
        bool, typer.Option("--no-sign", help="Try and push, then leave it to you to sign and `skillcell release`.")
    ] = False,
    registry_url: RegistryUrl = None,
    as_json: Json = False,
) -> None:
    """Build, try, sign and release skills. One that fails does not stop the rest."""
    from skillcell.contract import SkillcellError
    from skillcell.publish import collection

    reports = _Reports(as_json)
    with publishing(tenant, key, sign_with, registry_url, release=not no_sign) as publisher:
        choices = _choices(domain, overrides, publisher.domains)
        for folder, outcome in collection.publish_all(publisher, collection.find(folders, _warn), choices, progress):
            if isinstance(outcome, SkillcellError):
                reports.fail(folder, outcome)
                continue
            ref, status = outcome.ref, "published" if outcome.changed else "unchanged"
            text = f"{ref.name}@{ref.version} {status} as {ref.digest}"
            reference = publisher.access.reference(ref)
            if not outcome.released:
                status = "unsigned"
                text = f"{ref.name}@{ref.version} is not released yet. Sign it, then: skillcell release {reference}"
            reports.add(folder, status, text, outcome.warnings, **ref.model_dump(), reference=reference)
    reports.end(choices)
