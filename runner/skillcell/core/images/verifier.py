"""Fetches and verifies releases, and remembers each verdict until the trust data changes."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from skillcell.contract import SkillcellError
from skillcell.contract.admin import ImageRef
from skillcell.core.catalog import verification
from skillcell.core.catalog.entries import PublisherKey
from skillcell.core.catalog.verification import VerifiedRelease
from skillcell.core.ledger.ledger import Ledger
from skillcell.core.registry import images
from skillcell.core.registry.client import Registry

_KEPT = 2048


class _NotFetchedError(Exception):
    """What is in memory is not enough to verify the image."""


class ReleaseVerifier:
    """Verifies images against the catalog's keys. A change of the catalog costs a new check, but no new fetch."""

    def __init__(self, ledger: Ledger, registry: Registry) -> None:
        self._ledger, self._registry = ledger, registry
        self._fetched: OrderedDict[ImageRef, images.ImageDocuments] = OrderedDict()
        self._lock = threading.Lock()
        self._verified = lru_cache(_KEPT)(self._verify)

    def verified(self, ref: ImageRef, before_fetch: Callable[[], None] | None = None) -> VerifiedRelease:
        """`before_fetch` is called first if the registry has to be asked, which may take long."""
        with suppress(_NotFetchedError):
            return self._verified(self._ledger.version, ref)
        if before_fetch:
            before_fetch()
        return self._verify(self._ledger.version, ref, may_fetch=True)

    def _verify(self, _ledger_version: int, ref: ImageRef, may_fetch: bool = False) -> VerifiedRelease:
        """The ledger's version is only a part of the cache's key."""
        catalog = self._ledger.catalog
        known = catalog.release(ref.tenant, ref.name, ref.version)
        if known is None or known.digest != ref.digest:
            return self._signed(ref, catalog.trusted_keys(ref.tenant), may_fetch, released=False)
        if known.origin is None:
            return self._signed(ref, catalog.trusted_keys(ref.tenant), may_fetch, released=True)
        # The signature vouches for the publisher's image, and the ledger for where it was installed.
        theirs = self._signed(
            ref.model_copy(update={"tenant": known.origin}), catalog.keys_for(known), may_fetch, released=True
        )
        manifest = theirs.manifest.model_copy(update={"tenant": ref.tenant, "domain": known.manifest.domain})
        return replace(theirs, ref=ref, manifest=manifest, origin=known.origin)

    def _signed(
        self, ref: ImageRef, keys: Mapping[str, PublisherKey], may_fetch: bool, *, released: bool
    ) -> VerifiedRelease:
        if fetched := self._fetched.get(ref):
            # If the copy in memory fails, fetch again: the registry may hold a newer signature.
            with suppress(SkillcellError):
                return verification.verify(ref, fetched, keys, released=released)
        if not may_fetch:
            raise _NotFetchedError
        fetched = images.fetch_signed_image(self._registry, ref.repository, ref.digest)
        release = verification.verify(ref, fetched, keys, released=released)
        with self._lock:
            self._fetched[ref] = fetched
            if len(self._fetched) > _KEPT:
                self._fetched.popitem(last=False)
        return release
