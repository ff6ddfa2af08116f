"""The releases of one skill, and which of them a call means."""

import bisect
from collections.abc import Iterator

from semantic_version import Version

from skillcell.core.catalog.entries import Release
from skillcell.core.policy import ranges
from skillcell.core.policy.model import Agent

_ANYONE = Agent()
# What a call resolves to when no release is in production, best first.
_FALLBACK_STAGES = ("deprecated", "rolled_back", "disabled", "revoked", "sandbox", "staged")


class SkillVersions:
    """All releases of one skill, by version."""

    def __init__(self) -> None:
        self.releases: dict[str, Release] = {}
        # See `Promotions`.
        self.promoted: tuple[str, ...] = ()
        # Oldest first. Replaced rather than changed, because other threads read it.
        self._order: list[tuple[Version, str]] = []

    def put(self, release: Release) -> None:
        text = release.manifest.version
        is_new = text not in self.releases
        self.releases[text] = release
        if is_new:
            order = list(self._order)
            bisect.insort(order, (Version(text), text))
            self._order = order

    @property
    def newest(self) -> Release:
        return self.releases[self._order[-1][1]]

    @property
    def major(self) -> int | None:
        return major_of(self.promoted[-1]) if self.promoted else None

    def newest_first(self) -> list[Release]:
        return [self.releases[text] for _, text in reversed(self._order)]

    def stable(self, major: int | None, below: str | None = None) -> Iterator[Release]:
        """The releases of a major, or of every major, that are no prereleases. Newest first."""
        order = self._order
        end = len(order) if below is None else bisect.bisect_left(order, (Version(below), ""))
        for version, text in reversed(order[:end]):
            if not version.prerelease and major in (None, version.major):
                yield self.releases[text]

    def previous(self, version: str) -> Release | None:
        """The release whose callers `version` must not break."""
        earlier = list(self.stable(major_of(version), version))
        if not earlier and version not in self.releases:
            # It is older than every release of its major, so callers of the oldest live one could fall back to it.
            earlier = [one for one in self.stable(major_of(version)) if one.live][::-1]
        return next((one for one in earlier if one.live), earlier[0] if earlier else None)

    def pin(self, agent: Agent) -> str | None:
        manifest = self.newest.manifest
        return agent.pins.get(manifest.name) or agent.pins.get(manifest.group)

    def resolve(self, wanted: str | None = None, agent: Agent = _ANYONE) -> Release | None:
        """The release that a version or range means. If none can be called, the nearest, so a refusal can say why."""
        if wanted in self.releases:
            return self.releases[wanted]
        specs = [ranges.parse(text) for text in (wanted, self.pin(agent)) if text]
        matching = self.stable(self.major)
        if specs:
            matching = (self.releases[text] for one, text in reversed(self._order) if all(one in s for s in specs))
        newest_by_stage: dict[str, Release] = {}
        for release in matching:
            if release.stage in ("production", agent.environment):
                return release
            newest_by_stage.setdefault(release.stage, release)
        if not specs:
            # A release that was rolled back goes only to a caller with a range or a pin.
            newest_by_stage.pop("rolled_back", None)
        return next((newest_by_stage[stage] for stage in _FALLBACK_STAGES if stage in newest_by_stage), None)

    @property
    def current(self) -> Release | None:
        """What a production agent gets when it names no version."""
        release = self.resolve()
        return release if release and release.live else None


def major_of(version: str) -> int:
    return int(version.partition(".")[0])
