"""What is released as one: a skill, or all the skills of a plugin."""

from dataclasses import dataclass

from semantic_version import Version

from skillcell.contract import SkillcellError
from skillcell.contract.errors import did_you_mean, quote
from skillcell.core.catalog.entries import Canary, Release
from skillcell.core.catalog.state import Catalog
from skillcell.core.catalog.versions import SkillVersions, major_of


@dataclass(frozen=True)
class ReleaseGroup:
    """The skills that are promoted, withdrawn and offered together under one name."""

    tenant: str
    name: str
    # For a plugin, every skill that any of its versions has had.
    skills: dict[str, SkillVersions]

    @classmethod
    def of(cls, catalog: Catalog, tenant: str, name: str) -> "ReleaseGroup":
        known = catalog.skills.get(tenant, {})
        names = catalog.plugins.get(tenant, {}).get(name, ())
        if not names and name in known:
            names = (name,)
        return cls(tenant, name, {one: known[one] for one in names})

    @classmethod
    def named(cls, catalog: Catalog, tenant: str, name: str) -> "ReleaseGroup":
        if not (group := cls.of(catalog, tenant, name)).skills:
            hint = did_you_mean(name, catalog.skills.get(tenant, {})) or "`skillcell releases` lists them."
            raise SkillcellError("not_found", f"Tenant {tenant} has no skill or plugin {quote(name)}.", hint)
        return group

    def at(self, version: str) -> list[Release]:
        found = (skill.releases.get(version) for skill in self.skills.values())
        return [release for release in found if release and release.manifest.group == self.name]

    def find(self, version: str) -> list[Release]:
        if found := self.at(version):
            return found
        if self.name in self.skills and (member := self.skills[self.name].releases.get(version)):
            raise part_of_plugin(member)
        label = quote(f"{self.name}@{version}")
        hint = "`skillcell releases` lists them."
        raise SkillcellError("not_found", f"Tenant {self.tenant} has no release {label}.", hint)

    @property
    def promoted(self) -> tuple[str, ...]:
        return max((skill.promoted for skill in self.skills.values()), key=len, default=())

    @property
    def newest(self) -> str | None:
        return max((skill.newest.manifest.version for skill in self.skills.values()), key=Version, default=None)

    def live(self, major: int, below: str | None = None) -> str | None:
        """The version of that major that production agents get, or would get without those from `below` on."""
        found = (one for skill in self.skills.values() for one in skill.stable(major, below) if one.live)
        own = (one for one in found if one.manifest.group == self.name)
        best = max(own, key=lambda one: (one.stage == "production", Version(one.manifest.version)), default=None)
        return best.manifest.version if best else None

    def previous(self, version: str) -> str | None:
        """The version whose callers `version` must not break."""
        earlier = (one for skill in self.skills.values() for one in skill.stable(major_of(version), version))
        own = (one.manifest.version for one in earlier if one.manifest.group == self.name)
        return self.live(major_of(version), version) or max(own, key=Version, default=None)

    @property
    def current(self) -> str | None:
        return self.live(major_of(self.promoted[-1])) if self.promoted else None

    def runs(self, canary: Canary) -> bool:
        """Whether a canary still applies: its version is not promoted yet, and its baseline is still the live one."""
        waiting = all(one.stage in ("staged", "sandbox") for one in self.at(canary.version))
        return waiting and self.live(major_of(canary.version)) == canary.baseline


def part_of_plugin(release: Release) -> SkillcellError:
    manifest = release.manifest
    message = f"{manifest.name} is a part of the plugin {manifest.plugin}, which changes as one (rule plugin)."
    return SkillcellError("conflict", message, f"Name the plugin, {manifest.plugin}, instead.", rule="plugin")
