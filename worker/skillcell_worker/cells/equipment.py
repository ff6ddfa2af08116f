"""What a cell is given beside its image. It is fixed for the cell's life."""

from dataclasses import dataclass, field

from skillcell.contract import hosts
from skillcell.contract.hosts import Destination
from skillcell.contract.manifest import Manifest

PROXY = ("127.0.0.2", 3128)
_DOORS = 100


@dataclass(frozen=True)
class Equipment:
    runtime: str = "runc"
    # Placeholders, and the values of secrets that the skill may see. They never reach the engine.
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    certificates: str = field(default="", repr=False)


def doors(manifest: Manifest) -> list[tuple[str, Destination]]:
    """A loopback address for each declared destination, so that a client that knows no proxy reaches it by name."""
    found: dict[Destination, str] = {}
    names: dict[str, str] = {"localhost": "127.0.0.1"}
    for declared in map(hosts.pattern, () if manifest.candidate else manifest.permissions.network[:_DOORS]):
        if declared.host.startswith("127.") and declared.is_address:
            address = declared.host
        elif declared.is_address or declared.host.startswith("*"):
            continue
        else:
            address = names.setdefault(declared.host, f"127.1.0.{len(names)}")
        for port in declared.ports:
            if (address, port) not in {PROXY, *((taken, one.port) for one, taken in found.items())}:
                found[Destination(declared.host, port)] = address
    return [(address, destination) for destination, address in found.items()]
