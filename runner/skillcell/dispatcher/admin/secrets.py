"""Sets, lists and deletes secrets. A value is encrypted before it enters the ledger, and nothing here returns one."""

from skillcell.contract import SkillcellError
from skillcell.contract.admin import SecretInfo, SecretList, SecretRequest
from skillcell.contract.errors import did_you_mean, quote
from skillcell.contract.paging import PageRequest
from skillcell.core.catalog.entries import Change, Secret, Token
from skillcell.core.catalog.state import Catalog
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.events.types import SecretChanged
from skillcell.dispatcher.admin.writer import LedgerWriter, Mutation


class SecretStore:
    """An admin's side of the secrets. Workers read the values from their own copy of the catalog."""

    def __init__(self, writer: LedgerWriter, cipher: Cipher) -> None:
        self._writer = writer
        self._cipher = cipher

    def put(self, by: Token, tenant: str, request: SecretRequest) -> SecretInfo:
        """Setting a secret that exists rotates it."""
        value = request.value.get_secret_value()

        def decide(catalog: Catalog) -> list[Mutation]:
            domains = catalog.policy(tenant).domains
            if request.domain not in domains:
                hint = did_you_mean(request.domain, domains) or "Add it to the policy first."
                raise SkillcellError("not_found", f"Tenant {tenant} has no domain {request.domain}.", hint)
            old = catalog.secret(tenant, request.domain, request.name)
            hosts = request.hosts
            if hosts is None:
                hosts = old.hosts if old else ()
            if hosts:
                _check_fits_a_header(value)
            secret = Secret.of(self._cipher, tenant, request.domain, request.name, hosts, value)
            event = SecretChanged(
                type="secret.rotated" if old else "secret.created",
                domain=secret.domain,
                secret=secret.name,
                hosts=hosts,
            )
            return [Mutation(tenant, event, [Change("secret", tenant, f"{secret.domain}/{secret.name}", secret)])]

        (mutation,) = self._writer.commit(by, decide)
        return SecretInfo.of(mutation.changes[0].value)

    def listing(self, tenant: str, paging: PageRequest) -> SecretList:
        secrets = self._writer.catalog.secrets.get(tenant, {})
        page, cursor = paging.select(sorted(secrets), lambda name: (name,))
        return SecretList(secrets=[SecretInfo.of(secrets[name]) for name in page], next_cursor=cursor)

    def delete(self, by: Token, tenant: str, domain: str, name: str) -> None:
        def decide(catalog: Catalog) -> list[Mutation]:
            if catalog.secret(tenant, domain, name) is None:
                message = f"There is no secret {quote(name)} in that domain."
                raise SkillcellError("not_found", message, "See `secret list`.")
            change = Change("secret", tenant, f"{domain}/{name}", None)
            return [Mutation(tenant, SecretChanged(type="secret.deleted", domain=domain, secret=name), [change])]

        self._writer.commit(by, decide)


def _check_fits_a_header(value: str) -> None:
    """The egress proxy puts a secret that has hosts into HTTP headers."""
    if not (value.isascii() and value.isprintable() and value == value.strip()):
        message = "The value cannot stand in a header: it has a line break, spaces at its ends, or is not ASCII."
        raise SkillcellError("invalid_request", message, "Check what was pasted.")
