"""One tenant offers a release, and another installs it. The publisher learns nothing about who installed it."""

from collections.abc import Iterator
from typing import NamedTuple

from skillcell.contract import SkillcellError
from skillcell.contract.paging import PageRequest, SortKey
from skillcell.contract.releases import InstallRequest, OfferRequest
from skillcell.contract.sharing import OfferedSkill, OfferList, OpenOffer, OwnOffer
from skillcell.core.catalog.entries import Change, Offer, Release
from skillcell.core.catalog.groups import ReleaseGroup
from skillcell.core.catalog.state import Catalog
from skillcell.core.catalog.verification import check_signer
from skillcell.core.events.types import OfferChanged
from skillcell.dispatcher.admin import releasing
from skillcell.dispatcher.admin.writer import Mutation


class _Listed(NamedTuple):
    offer: Offer
    # Empty for one of the tenant's own offers.
    releases: list[Release]

    def key(self) -> SortKey:
        return self.offer.publisher, self.offer.name, self.offer.version


def set_offer(
    catalog: Catalog, tenant: str, name: str, version: str, request: OfferRequest | None
) -> Iterator[Mutation]:
    """With no request, the offer is withdrawn. The copies that were installed stay."""
    label = f"{name}@{version}"
    release = ReleaseGroup.named(catalog, tenant, name).find(version)[0]
    offer = None
    if request:
        if release.origin or not release.live:
            problem = f"was installed from {release.origin}" if release.origin else f"is {release.stage}"
            raise SkillcellError(
                "conflict", f"{label} {problem}.", "Offer a release of your own that is in production."
            )
        offer = Offer(publisher=tenant, name=name, version=version, to=request.to)
    if catalog.offers.get(tenant, {}).get(label) != offer:
        event = OfferChanged(
            type="offer.made" if offer else "offer.withdrawn",
            skill=name,
            version=version,
            to=offer.to if offer else None,
        )
        yield Mutation(tenant, event, [Change("offer", tenant, label, offer)])


def list_offers(catalog: Catalog, tenant: str, query: str, paging: PageRequest) -> OfferList:
    """The tenant's own offers, and those that it can install and that have every word of `query`."""
    listed = []
    for offers in list(catalog.offers.values()):
        for offer in offers.values():
            if offer.publisher == tenant:
                listed.append(_Listed(offer, []))
            elif (releases := _installable(catalog, offer, tenant)) and _matches(offer, releases, query):
                listed.append(_Listed(offer, releases))
    page, cursor = paging.select(listed, _Listed.key)
    return OfferList(
        offers=[_describe(catalog, tenant, offer, releases) for offer, releases in page if releases],
        own=[OwnOffer.of(offer) for offer, releases in page if not releases],
        next_cursor=cursor,
    )


def install(catalog: Catalog, tenant: str, request: InstallRequest) -> Iterator[Mutation]:
    label = f"{request.name}@{request.version}"
    offer = catalog.offers.get(request.publisher, {}).get(label)
    releases = _installable(catalog, offer, tenant) if offer else []
    if not releases:
        raise SkillcellError("not_found", f"{request.publisher}/{label} is not on offer.", "See `skillcell offers`.")
    if unaccepted := sorted({release.signer for release in releases} - set(request.keys)):
        message = f"{request.publisher}/{label} is signed by a key that you have not accepted: {', '.join(unaccepted)}."
        hint = f"Review it with `skillcell offers {request.publisher}/{label}`, then give --trust-key ID."
        raise SkillcellError("conflict", message, hint, rule="publisher-key")
    copies = []
    for release in releases:
        manifest = release.manifest.model_copy(update={"tenant": tenant, "domain": request.domain})
        copy = Release(manifest=manifest, digest=release.digest, signer=release.signer, origin=request.publisher)
        check_signer(copy, catalog.keys_for(copy))
        copies.append(copy)
    # Only a release in production can be offered, so its manifest's `environment` no longer decides its first stage.
    terms = request.model_copy(update={"stage": request.stage or "production"})
    return releasing.add(catalog, copies, terms, "release.installed")


def _installable(catalog: Catalog, offer: Offer, tenant: str) -> list[Release]:
    """The offer's releases, or none if `tenant` may not install them now."""
    if not offer.reaches(tenant) or not catalog.is_active(offer.publisher):
        return []
    releases = ReleaseGroup.of(catalog, offer.publisher, offer.name).at(offer.version)
    trusted = catalog.trusted_keys(offer.publisher)
    return releases if all(release.live and release.signer in trusted for release in releases) else []


def _matches(offer: Offer, releases: list[Release], query: str) -> bool:
    texts = [offer.publisher, offer.name, releases[0].manifest.plugin_description]
    for release in releases:
        texts += [release.manifest.name, release.manifest.description]
    text = " ".join(texts).casefold()
    return all(word in text for word in query.casefold().split())


def _describe(catalog: Catalog, tenant: str, offer: Offer, releases: list[Release]) -> OpenOffer:
    first = releases[0].manifest
    # Not only the trusted keys: one may have been revoked since the offer was found.
    keys = catalog.known_keys(offer.publisher)
    own = ReleaseGroup.of(catalog, tenant, offer.name).at(offer.version)
    return OpenOffer(
        publisher=offer.publisher,
        name=offer.name,
        version=offer.version,
        plugin=bool(first.plugin),
        description=first.plugin_description or first.description,
        installed=any(release.origin == offer.publisher for release in own),
        keys={release.signer: keys[release.signer].pem for release in releases},
        skills=[OfferedSkill.of(release.manifest, digest=release.digest) for release in releases],
    )
