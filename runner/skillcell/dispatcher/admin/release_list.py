"""Lists a tenant's releases."""

from dataclasses import dataclass

from semantic_version import Version

from skillcell.contract.paging import PageRequest, SortKey
from skillcell.contract.releases import ReleaseInfo, ReleaseList
from skillcell.core.catalog.entries import Release
from skillcell.core.catalog.groups import ReleaseGroup
from skillcell.core.catalog.state import Catalog
from skillcell.core.catalog.verification import trusts_signer
from skillcell.dispatcher.admin.canaries import Canaries


@dataclass(frozen=True)
class _NewestFirst:
    """Sorts versions in reverse."""

    version: Version

    def __lt__(self, other: "_NewestFirst") -> bool:
        return bool(self.version > other.version)


def _key(release: Release) -> SortKey:
    return release.manifest.name, release.manifest.version


def _order(name: str, version: str) -> tuple[str, _NewestFirst]:
    return name, _NewestFirst(Version(version))


def list_releases(
    catalog: Catalog, canaries: Canaries, tenant: str, name: str | None, paging: PageRequest
) -> ReleaseList:
    """The releases of the skill or plugin `name`, or of every skill if that is None."""
    # Another thread may add a skill meanwhile, so this works on a copy.
    skills = dict(ReleaseGroup.of(catalog, tenant, name).skills if name else catalog.skills.get(tenant, {}))
    releases = (release for skill in sorted(skills) for release in skills[skill].newest_first())
    page, cursor = paging.select(releases, _key, _order)

    current = {}
    for skill in dict.fromkeys(release.manifest.name for release in page):
        if release := skills[skill].current:
            current[skill] = release.manifest.version
    running = []
    if paging.cursor is None:
        running = canaries.listing(tenant, {skill.newest.manifest.group for skill in skills.values()})
    return ReleaseList(
        releases=[ReleaseInfo.of(release) for release in page],
        untrusted=[release.digest for release in page if not trusts_signer(release, catalog.keys_for(release))],
        current=current,
        canaries=running,
        next_cursor=cursor,
    )
