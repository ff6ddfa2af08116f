"""One tenant offers a release, and another installs it. Nothing of the installer goes back to the publisher."""

from collections.abc import Iterator
from typing import Any

from skillcell.contract import SkillcellError
from skillcell.contract.releases import InstallRequest, OfferRequest
from skillcell.core.catalog.entries import Change, Offer, Release
from skillcell.core.catalog.groups import ReleaseGroup
from skillcell.core.catalog.state import Catalog
from skillcell.core.catalog.verification import check_signer
from skillcell.core.events.types import OfferChanged
from skillcell.dispatcher.admin import releasing
from skillcell.dispatcher.admin.writer import Mutation

_REVIEWED = {"name", "description", "kind", "permissions", "preload", "limits", "packages", "parameters", "returns"}
_REVIEWED |= {"steps", "result"}


def offer(catalog: Catalog, group: ReleaseGroup, version: str, request: OfferRequest | None) -> Iterator[Mutation]:
    """With no request it is withdrawn. What was installed stays."""
    label, first = f"{group.name}@{version}", group.find(version)[0]
    if request and (first.origin or not first.live):
        problem = f"was installed from {first.origin}" if first.origin else f"is {first.stage}"
        raise SkillcellError("conflict", f"{label} {problem}.", "Offer a release of your own that is in production.")
    made = request and Offer(publisher=group.tenant, name=group.name, version=version, to=request.to)
    if catalog.offers.get(group.tenant, {}).get(label) != made:
        event = OfferChanged(
            type="offer.made" if made else "offer.withdrawn",
            skill=group.name,
            version=version,
            to=request.to if request else None,
        )
        change = Change("offer", group.tenant, label, made)
        yield Mutation(group.tenant, event, [change])


def _open(catalog: Catalog, offer: Offer, tenant: str) -> list[Release]:
    """Its releases, if `tenant` may install them now."""
    members = ReleaseGroup.of(catalog, offer.publisher, offer.name).at(offer.version)
    trusted = catalog.trusted_keys(offer.publisher)
    sound = all(one.live and one.signer in trusted for one in members)
    return members if offer.reaches(tenant) and sound and catalog.is_active(offer.publisher) else []


def found(catalog: Catalog, tenant: str, query: str = "") -> Iterator[dict[str, Any]]:
    """All that an admin should review of each offer that has the query's words."""
    for offer in [one for made in list(catalog.offers.values()) for one in made.values()]:
        members = _open(catalog, offer, tenant)
        if not members:
            continue
        first, keys = members[0].manifest, catalog.trusted_keys(offer.publisher)
        about = [offer.publisher, offer.name, first.plugin_description]
        about += [text for one in members for text in (one.manifest.name, one.manifest.description)]
        if all(word in " ".join(about).casefold() for word in query.casefold().split()):
            own = ReleaseGroup.of(catalog, tenant, offer.name).at(offer.version)
            yield {
                **offer.model_dump(exclude={"to"}),
                "plugin": bool(first.plugin),
                "description": first.plugin_description or first.description,
                "installed": any(one.origin == offer.publisher for one in own),
                "keys": {one.signer: keys[one.signer].pem for one in members},
                "skills": [one.manifest.model_dump(include=_REVIEWED) | {"digest": one.digest} for one in members],
            }


def install(catalog: Catalog, tenant: str, request: InstallRequest) -> Iterator[Mutation]:
    label = f"{request.name}@{request.version}"
    made = catalog.offers.get(request.publisher, {}).get(label)
    if not (members := _open(catalog, made, tenant) if made else []):
        raise SkillcellError("not_found", f"{request.publisher}/{label} is not on offer.", "See `skillcell offers`.")
    if unseen := sorted({one.signer for one in members} - set(request.keys)):
        message = f"{request.publisher}/{label} is signed by a key that you have not accepted: {', '.join(unseen)}."
        hint = f"Review it with `skillcell offers {request.publisher}/{label}`, then give --trust-key ID."
        raise SkillcellError("conflict", message, hint, rule="publisher-key")
    copies = []
    for one in members:
        manifest = one.manifest.model_copy(update={"tenant": tenant, "domain": request.domain})
        copies.append(
            copy := Release(manifest=manifest, digest=one.digest, signer=one.signer, origin=request.publisher)
        )
        check_signer(copy, catalog.keys_for(copy))
    # Its publisher has promoted it, wherever it began.
    terms = request.model_copy(update={"stage": request.stage or "production"})
    return releasing.add(catalog, copies, terms, "release.installed")
