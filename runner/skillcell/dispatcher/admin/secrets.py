"""Admins' changes on secrets. A value goes in encrypted, and no route gives it back."""

from typing import Any

from skillcell.contract import SkillcellError
from skillcell.contract.admin import SecretRequest
from skillcell.contract.errors import did_you_mean, quote
from skillcell.core.catalog.entries import Change, Secret, Token
from skillcell.core.catalog.state import Catalog
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.events.types import SecretChanged
from skillcell.dispatcher.admin.writer import LedgerWriter, Mutation


def put(writer: LedgerWriter, cipher: Cipher, by: Token, tenant: str, request: SecretRequest) -> Secret:
    """Setting it again rotates it. Without `hosts` it keeps the ones that it has."""
    made: list[Secret] = []

    def decide(catalog: Catalog) -> list[Mutation]:
        domains = catalog.policy(tenant).domains
        if request.domain not in domains:
            hint = did_you_mean(request.domain, domains) or "Add it to the policy first."
            raise SkillcellError("not_found", f"Tenant {tenant} has no domain {request.domain}.", hint)
        old, value = catalog.secret(tenant, request.domain, request.name), request.value.get_secret_value()
        hosts = request.hosts if request.hosts is not None else old.hosts if old else ()
        if hosts and not (value.isascii() and value.isprintable() and value == value.strip()):
            message = "The value cannot stand in a header: it has a line break, spaces at its ends, or is not ASCII."
            raise SkillcellError("invalid_request", message, "Check what was pasted.")
        made[:] = [secret := Secret.of(cipher, tenant, request.domain, request.name, hosts, value)]
        event = SecretChanged(
            type="secret.rotated" if old else "secret.created", domain=secret.domain, secret=secret.name, hosts=hosts
        )
        change = Change("secret", tenant, f"{secret.domain}/{secret.name}", secret)
        return [Mutation(tenant, event, [change])]

    writer.commit(by, decide)
    return made[0]


def delete(writer: LedgerWriter, by: Token, tenant: str, domain: str, name: str) -> None:
    def decide(catalog: Catalog) -> list[Mutation]:
        if catalog.secret(tenant, domain, name) is None:
            raise SkillcellError("not_found", f"There is no secret {quote(name)} in that domain.", "See `secret list`.")
        change = Change("secret", tenant, f"{domain}/{name}", None)
        return [Mutation(tenant, SecretChanged(type="secret.deleted", domain=domain, secret=name), [change])]

    writer.commit(by, decide)


def shown(secret: Secret) -> dict[str, Any]:
    return secret.model_dump(mode="json", exclude={"sealed"})
