"""How fast a holder and its tenant may send requests, and how fast they are told of refusals."""

import math
import time
from collections.abc import Callable, Hashable

from skillcell import limits
from skillcell.core.catalog.state import Catalog
from skillcell.core.policy.model import TenantQuotas
from skillcell.dispatcher.traffic.holder import Holder, rate_limited

Clock = Callable[[], float]
_DEFAULT_QUOTAS = TenantQuotas()
_KEPT_BUCKETS = 1000


class LeakyBuckets:
    """A leaky bucket for each key, kept as the time at which it will be empty."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._empty_at: dict[Hashable, float] = {}
        self._prune_at = _KEPT_BUCKETS

    def level_s(self, key: Hashable) -> float:
        """How long the bucket needs to drain."""
        return max(self._empty_at.get(key, 0) - self._clock(), 0)

    def add(self, key: Hashable, seconds: float) -> None:
        now = self._clock()
        self._empty_at[key] = max(self._empty_at.get(key, 0), now) + seconds
        if len(self._empty_at) > self._prune_at:
            self._empty_at = {key: empty_at for key, empty_at in self._empty_at.items() if empty_at > now}
            self._prune_at = _KEPT_BUCKETS + 2 * len(self._empty_at)


def quotas_of(catalog: Catalog, tenant: str) -> TenantQuotas:
    """The operator and strangers have no policy, and get the defaults."""
    policy = catalog.policies.get(tenant)
    return policy.quotas if policy else _DEFAULT_QUOTAS


class RequestRates:
    """Says how long a request must wait. New calls and plans are counted in Redis instead, unless they are refused."""

    def __init__(self, catalog: Catalog, clock: Clock = time.monotonic) -> None:
        self._catalog = catalog
        self._requests, self._refusals = LeakyBuckets(clock), LeakyBuckets(clock)

    def count_request(self, holder: Holder) -> float:
        """Returns the seconds to wait before it starts. Raises, and counts nothing, if that would be too long."""
        tenant_rate, holder_rate = self._rates(holder)
        holder_wait_s = self._wait_s(self._requests, holder)
        wait_s = max(holder_wait_s, self._wait_s(self._requests, holder.tenant))
        if wait_s > limits.PACING_S:
            rule = "agent-rate" if holder_wait_s > limits.PACING_S else "tenant-rate"
            raise rate_limited(holder, rule, "sends requests faster than its quota allows", math.ceil(wait_s))
        self._requests.add(holder, 1 / holder_rate)
        self._requests.add(holder.tenant, 1 / tenant_rate)
        return wait_s

    def count_refusal(self, holder: Holder) -> float:
        """Returns the seconds to wait before the refusal is sent, which is what slows a retry loop."""
        wait_s = max(self._wait_s(self._refusals, holder), self._wait_s(self._refusals, holder.tenant))
        if wait_s >= limits.PACING_S:
            return limits.PACING_S
        self._refusals.add(holder, 1 / limits.REFUSALS_PER_S)
        self._refusals.add(holder.tenant, 1 / limits.TENANT_REFUSALS_PER_S)
        return wait_s

    @staticmethod
    def _wait_s(buckets: LeakyBuckets, key: Holder | str) -> float:
        """A tenant's burst has room for all that one holder may have in line, so one holder delays no other."""
        burst_s = limits.REQUEST_BURST_S if isinstance(key, Holder) else limits.REQUEST_BURST_S + limits.PACING_S
        return max(buckets.level_s(key) - burst_s, 0)

    def _rates(self, holder: Holder) -> tuple[float, float]:
        """A quota of few calls must not keep an agent from fetching their results, nor an admin from raising it."""
        tenant_rate = max(quotas_of(self._catalog, holder.tenant).rate_per_s, 2 * limits.LEAST_REQUESTS_PER_S)
        holder_rate = tenant_rate / 2
        policy = self._catalog.policies.get(holder.tenant)
        if policy and holder.name in policy.agents:
            holder_rate = min(holder_rate, policy.agents[holder.name].quotas.rate_per_s)
        return tenant_rate, max(holder_rate, limits.LEAST_REQUESTS_PER_S)
