"""Fetches and verifies releases, and remembers each verdict until the trust data changes."""

import threading
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from skillcell.catalog import releases
from skillcell.catalog.entries import PublisherKey
from skillcell.catalog.ledger import Ledger
from skillcell.catalog.releases import VerifiedRelease
from skillcell.contract import SkillcellError
from skillcell.contract.admin import ImageRef
from skillcell.registry import images
from skillcell.registry.client import Registry

_KEPT = 2048


class Verifier:
    def __init__(self, ledger: Ledger, registry: Registry) -> None:
        self._ledger, self._registry = ledger, registry
        self._evidence: OrderedDict[ImageRef, images.Evidence] = OrderedDict()
        self._lock = threading.Lock()
        self._verified = lru_cache(_KEPT)(self._verify)

    def verified(self, ref: ImageRef) -> VerifiedRelease:
        return self._verified(self._ledger.version, ref)

    def _verify(self, _trust: int, ref: ImageRef) -> VerifiedRelease:
        catalog = self._ledger.catalog
        known = catalog.release(ref.tenant, ref.name, ref.version)
        if not (known and known.origin and known.digest == ref.digest):
            return self._signed(ref, catalog.trusted_keys(ref.tenant))
        # The signature vouches for the publisher's image, and the ledger for where it was installed.
        theirs = self._signed(ref.model_copy(update={"tenant": known.origin}), catalog.keys_for(known))
        manifest = theirs.manifest.model_copy(update={"tenant": ref.tenant, "domain": known.manifest.domain})
        return replace(theirs, ref=ref, manifest=manifest, origin=known.origin)

    def _signed(self, ref: ImageRef, keys: Mapping[str, PublisherKey]) -> VerifiedRelease:
        if evidence := self._evidence.get(ref):
            with suppress(SkillcellError):  # The registry may hold a newer signature.
                return releases.verify(ref, evidence, keys)
        evidence = images.fetch_evidence(self._registry, ref.repository, ref.digest)
        release = releases.verify(ref, evidence, keys)
        with self._lock:
            self._evidence[ref] = evidence
            if len(self._evidence) > _KEPT:
                self._evidence.popitem(last=False)
        return release
