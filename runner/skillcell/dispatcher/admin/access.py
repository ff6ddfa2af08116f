"""Admins' changes to who is trusted: policies, tokens and publisher keys."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

from pydantic_core import to_json

from skillcell.contract import SkillcellError, hosts
from skillcell.contract.admin import KeyRequest, TokenRequest
from skillcell.contract.errors import did_you_mean, quote
from skillcell.contract.names import SYSTEM, new_id
from skillcell.core.catalog.entries import Change, PublisherKey, Token, new_secret, token_hash
from skillcell.core.catalog.growth import check_policy_size
from skillcell.core.catalog.state import Catalog
from skillcell.core.crypto import keys
from skillcell.core.events.types import KeyChanged, PolicyApplied, TokenChanged
from skillcell.core.policy import ceilings
from skillcell.core.policy.model import Policy, TenantQuotas
from skillcell.core.settings import DispatcherSettings
from skillcell.dispatcher.admin.writer import LedgerWriter, Mutation


def _token_mutation(hashed: str, token: Token) -> Mutation:
    tenant = token.tenant or SYSTEM
    event = TokenChanged(
        type="token.revoked" if token.revoked else "token.created",
        token=token.id,
        holder=token.actor,
        expires_at=token.expires_at,
    )
    return Mutation(tenant, event, [Change("token", tenant, hashed, token)])


def _key_mutation(tenant: str, key: PublisherKey) -> Mutation:
    event = KeyChanged(type="key.revoked" if key.revoked else "key.trusted", key=key.id, domains=key.domains)
    return Mutation(tenant, event, [Change("key", tenant, key.id, key)])


def _publisher_key(pem: str, domains: tuple[str, ...] | None = None) -> PublisherKey:
    return PublisherKey(id=keys.key_id(pem), pem=keys.to_pem(keys.public_key(pem)), domains=domains)


def bootstrap(writer: LedgerWriter, settings: DispatcherSettings) -> None:
    """Give an empty ledger the operator's token and key from the settings. Any other ledger is left as it is."""
    operator = Token(id=new_id(), tenant=None, role="admin", name="operator", expires_at=None)
    first = [
        _token_mutation(settings.operator_token_hash, operator),
        _key_mutation(SYSTEM, _publisher_key(settings.operator_public_key)),
    ]
    writer.bootstrap(operator, first)


def apply_policies(writer: LedgerWriter, by: Token, policies: Sequence[Policy]) -> list[str]:
    """Apply all of the policies or none. Returns the tenants whose policy changed."""

    def decide(catalog: Catalog) -> Iterator[Mutation]:
        for policy in as_applied(catalog, by, policies):
            tenant = policy.tenant
            if catalog.policies.get(tenant) != policy:
                yield Mutation(tenant, PolicyApplied(), [Change("policy", tenant, tenant, policy)], to_json(policy))

    return [mutation.tenant for mutation in writer.commit(by, decide)]


def as_applied(catalog: Catalog, by: Token, policies: Sequence[Policy]) -> Iterator[Policy]:
    """The policies as they would be stored if `by` applied them. Raises if `by` may not."""
    seen = set()
    for policy in policies:
        if policy.tenant in seen:
            raise SkillcellError("invalid_policy", f"Tenant {policy.tenant} has two policies.", "Merge them into one.")
        seen.add(policy.tenant)
        if by.tenant is None:
            if catalog.tenant_status.get(policy.tenant) == "removed":
                message = f"Tenant {policy.tenant} was removed, and its name stays with its audit log."
                raise SkillcellError("conflict", message, "Choose another name.")
            ceilings.check_consistent(policy)
            yield policy
        else:
            current = catalog.policy(catalog.tenant_for(by, policy.tenant))
            check_policy_size(policy, current)
            applied = _with_operators_part(policy, current)
            ceilings.check_not_raised(applied, current)
            yield applied


def _with_operators_part(policy: Policy, current: Policy) -> Policy:
    """A tenant admin's policy, with the settings that only the operator may change taken from the current one.

    The admin may leave those settings out or repeat them. They include addresses and `internal` hosts, because these
    reach into the network that the workers run in, which is the operator's.
    """
    if policy.quotas not in (current.quotas, TenantQuotas()):
        raise _only_the_operator("changes a tenant's `quotas`")
    if policy.ceilings not in (current.ceilings, None):
        raise _only_the_operator("changes a tenant's `ceilings`")
    allowed = current.named_destinations
    if not all(hosts.covered(allowed, hosts.pattern(destination)) for destination in policy.named_destinations):
        raise _only_the_operator("names an address or an `internal` host")
    # An admin may turn gVisor on, but not off.
    runtime = "runsc" if "runsc" in (current.runtime, policy.runtime) else "runc"
    kept = {"quotas": current.quotas, "ceilings": current.ceilings, "internal": current.internal}
    return policy.model_copy(update=kept | {"runtime": runtime})


def _only_the_operator(what: str) -> SkillcellError:
    return SkillcellError("forbidden", f"Only the operator {what} (rule role).", "Leave it as it is.", rule="role")


def create_token(writer: LedgerWriter, by: Token, request: TokenRequest) -> tuple[str, Token]:
    """Returns the secret and the token. The ledger keeps only the secret's hash."""
    scope = writer.catalog.tenant_for(by, request.tenant, system=request.role in ("admin", "monitor"))
    tenant = None if scope == SYSTEM else scope
    if request.role == "agent" and request.name not in (agents := writer.catalog.policy(scope).agents):
        hint = did_you_mean(request.name, agents) or "Add it under `agents` and apply the policy first."
        raise SkillcellError("not_found", f"The policy of {tenant} has no agent {quote(request.name)}.", hint)
    expires_at = datetime.now(UTC) + timedelta(seconds=request.expires_in_s)
    secret = new_secret()
    token = Token(id=new_id(), tenant=tenant, role=request.role, name=request.name, expires_at=expires_at)
    writer.commit(by, lambda _: [_token_mutation(token_hash(secret), token)])
    return secret, token


def revoke_token(writer: LedgerWriter, by: Token, token_id: str) -> None:
    def decide(catalog: Catalog) -> list[Mutation]:
        for hashed, token in catalog.tokens.items():
            # The operator has no tenant, and may revoke any tenant's token.
            if token.id == token_id and by.tenant in (None, token.tenant):
                if token.tenant is None and token.id == by.id:
                    hint = "Make another with `--tenant _system --role admin`, and revoke this one with that."
                    raise SkillcellError("conflict", "An operator's token cannot revoke itself.", hint)
                revoked = token.model_copy(update={"revoked": True})
                return [] if token.revoked else [_token_mutation(hashed, revoked)]
        raise SkillcellError("not_found", "There is no such token.", "`skillcell token list` shows the ids.")

    writer.commit(by, decide)


def trust_key(writer: LedgerWriter, by: Token, request: KeyRequest) -> PublisherKey:
    key = _publisher_key(request.public_key, request.domains)

    def decide(catalog: Catalog) -> list[Mutation]:
        tenant = catalog.tenant_for(by, request.tenant, system=True)
        known = catalog.keys.get(tenant, {}).get(key.id)
        if known and known.revoked:
            raise SkillcellError("conflict", "That key was revoked, which is final.", "Make a new key.")
        return [] if known == key else [_key_mutation(tenant, key)]

    writer.commit(by, decide)
    return key


def revoke_key(writer: LedgerWriter, by: Token, tenant: str, key_id: str) -> None:
    """A tenant may also revoke one of the operator's keys, which then counts as revoked for that tenant alone."""

    def decide(catalog: Catalog) -> list[Mutation]:
        key = catalog.keys.get(tenant, {}).get(key_id) or catalog.keys.get(SYSTEM, {}).get(key_id)
        if key is None:
            raise SkillcellError("not_found", "There is no such key.", "`skillcell key list` shows the ids.")
        return [] if key.revoked else [_key_mutation(tenant, key.model_copy(update={"revoked": True}))]

    writer.commit(by, decide)
