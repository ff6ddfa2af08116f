"""What a call brings besides its arguments: context and files."""

import base64
from collections.abc import Callable, Sequence

from skillcell import limits
from skillcell.contract import InputFile, Issue, SkillcellError
from skillcell.contract.manifest import Manifest
from skillcell.core.catalog.entries import Release
from skillcell.core.files.records import StoredFile
from skillcell.core.files.store import Files
from skillcell.dispatcher.identity import Caller


def missing_context(
    manifest: Manifest, missing: list[str], usable_releases: Callable[[], list[Release]]
) -> SkillcellError:
    """The refusal of a call whose context lacks these names. Its hint names the caller's skills that provide them."""
    others = [release.manifest for release in usable_releases()]
    advice = []
    for name in missing:
        providers = [one.name for one in others if provides(one, name)]
        source = f"from the result of {' or '.join(providers[:5])}" if providers else "(no skill of yours provides it)"
        advice.append(f"{name} {source}")
    return SkillcellError(
        "missing_context",
        f"{manifest.name} did not run: it requires {', '.join(missing)} in the call's context.",
        f"Put in `context`: {'; '.join(advice)}.",
        issues=[Issue(path=f"context.{name}", expected="a value", received="nothing") for name in missing],
    )


def provides(manifest: Manifest, required: str) -> bool:
    """Whether the skill's result may have the required name.

    A skill that provides `order` may have an `order.id` in it, and one that provides `order.id` provides an `order`.
    """
    return any(is_within(required, name) or is_within(name, required) for name in manifest.provides)


def is_within(name: str, outer: str) -> bool:
    """Whether a dotted name is `outer` or a part of it."""
    return name == outer or name.startswith(f"{outer}.")


def attach(
    files: Files, caller: Caller, manifest: Manifest, given: Sequence[InputFile], keep_s: int | None
) -> dict[str, StoredFile]:
    """Store a call's files for at least `keep_s`, and return each by its path in the skill's working folder.

    A dry run passes None for `keep_s`. The files are then only checked, and none is returned.
    """
    if manifest.traits.only_gives_instructions:
        raise SkillcellError("invalid_request", f"{manifest.name} runs no code, so it takes no files.", "Send none.")
    refs = {file.path: file.ref for file in given if file.ref is not None}
    found = files.records.find(caller.tenant, caller.agent, list(refs.values()), keep_s or 0)
    stored = dict(zip(refs, found, strict=True))
    inline = {file.path: _content(file) for file in given if file.ref is None}
    size = sum(file.size for file in found) + sum(map(len, inline.values()))
    if size >= manifest.limits.scratch * limits.MB:
        message = f"The files hold {size / limits.MB:.0f} MB, and {manifest.name} has {manifest.limits.scratch} MB."
        raise SkillcellError("too_large", message, "Send less, or have its limits.scratch_mb raised.")
    if keep_s is None:
        return {}
    stored |= {path: files.put(caller.tenant, caller.agent, data) for path, data in inline.items()}
    for file in given:
        if file.executable is not None:
            stored[file.path] = stored[file.path].model_copy(update={"executable": file.executable})
    return stored


def _content(file: InputFile) -> bytes:
    if file.text is not None:
        return file.text.encode()
    try:
        return base64.b64decode("".join((file.base64 or "").split()), validate=True)
    except ValueError as error:
        hint = "Use standard base64 with padding, or `text`."
        raise SkillcellError("invalid_request", f"The content of {file.path} is not base64: {error}.", hint) from error
