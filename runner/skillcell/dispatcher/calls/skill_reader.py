"""Gives an agent a skill's instructions and bundled files."""

from skillcell.contract.listing import SkillInfo
from skillcell.core.catalog.verification import VerifiedRelease
from skillcell.core.events.stream import EventWriter
from skillcell.core.events.types import SkillRead
from skillcell.core.images.bundles import Bundles
from skillcell.core.images.verifier import ReleaseVerifier
from skillcell.dispatcher.calls.authorizer import Authorizer
from skillcell.dispatcher.identity import Caller


class SkillReader:
    """Reading a skill takes the same right as calling it. It reads only verified images, and audits each read."""

    def __init__(
        self, authorizer: Authorizer, verifier: ReleaseVerifier, bundles: Bundles, events: EventWriter
    ) -> None:
        self._authorizer = authorizer
        self._verifier = verifier
        self._bundles = bundles
        self._events = events

    def describe(self, caller: Caller, name: str, version: str | None) -> SkillInfo:
        release = self._authorizer.permit(caller, name, version).release
        verified = self._verifier.verified(release.ref)
        info = release.info()
        info.instructions = self._bundles.instructions(verified)
        info.examples = [example.model_dump(exclude_defaults=True) for example in verified.manifest.examples]
        info.files = list(self._bundles.files(verified).values())
        self._record(caller, verified, SkillRead())
        return info

    def read_file(self, caller: Caller, name: str, version: str | None, path: str) -> bytes:
        verified = self._verifier.verified(self._authorizer.permit(caller, name, version).release.ref)
        content = self._bundles.read(verified, path)
        self._record(caller, verified, SkillRead(path=path))
        return content

    def _record(self, caller: Caller, release: VerifiedRelease, read: SkillRead) -> None:
        ref = release.ref
        self._events.record(
            caller.tenant, read, actor=caller.actor, agent=caller.agent, skill=ref.name, version=ref.version
        )
