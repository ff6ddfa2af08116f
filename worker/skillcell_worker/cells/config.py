"""What a cell is given beside its image, on any backend. All of it is fixed for the cell's life."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from skillcell import limits
from skillcell.contract import hosts
from skillcell.contract.hosts import Destination
from skillcell.contract.manifest import Manifest

GVISOR = "runsc"
# Where the supervisor listens for clients that use a proxy.
PROXY = ("127.0.0.2", 3128)

_MAX_DIRECT_HOSTS = 100
# The loopback addresses that stand in for the names of declared hosts.
_ALIAS_PREFIX = "127.1.0."


@dataclass(frozen=True)
class CellConfig:
    """The part of a cell that comes from the policy. A cell whose config is out of date takes no more calls."""

    runtime: str = "runc"
    # Placeholders, and the values of secrets that the skill may see. They cross the stream, so no backend stores them.
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    # The certificate authorities that the skill trusts, as PEM.
    certificates: str = field(default="", repr=False)


class DirectListener(NamedTuple):
    """A loopback address at which a client that knows no proxy reaches a declared host, on that host's own port."""

    address: str
    destination: Destination


def direct_listeners(manifest: Manifest) -> list[DirectListener]:
    """The listeners of a cell, other than the proxy's. Wildcards and remote IP addresses need the proxy."""
    if manifest.candidate:
        return []
    listeners = []
    aliases = {"localhost": "127.0.0.1"}
    taken = {PROXY}
    for declared in map(hosts.pattern, manifest.permissions.network[:_MAX_DIRECT_HOSTS]):
        if declared.is_address and declared.host.startswith("127."):
            address = declared.host
        elif declared.is_address or declared.host.startswith("*"):
            continue
        else:
            address = aliases.setdefault(declared.host, f"{_ALIAS_PREFIX}{len(aliases)}")
        for port in declared.ports:
            if (address, port) not in taken:
                taken.add((address, port))
                listeners.append(DirectListener(address, Destination(declared.host, port)))
    return listeners


def host_aliases(manifest: Manifest) -> dict[str, str]:
    """The entries of a cell's hosts file, which point each declared name at its listener."""
    return {
        destination.host: address
        for address, destination in direct_listeners(manifest)
        if address.startswith(_ALIAS_PREFIX) and not destination.is_address
    }


def max_calls(manifest: Manifest, runtime: str) -> int:
    """How many calls a cell may serve.

    gVisor lets a call signal PID 1 and open its descriptors, and it counts no inodes. So nothing could show that a
    gVisor cell is clean again after a call.
    """
    return 1 if runtime == GVISOR else manifest.max_calls_per_cell


def output_bytes(manifest: Manifest) -> int:
    """The limit on a call's result."""
    return int(manifest.limits.output_mb * limits.MB)


def printed_bytes(manifest: Manifest) -> int:
    """The limit on each of stdout and stderr. What a command prints is its result, so it gets the result's limit."""
    return output_bytes(manifest) if manifest.traits.runs_command else limits.PRINTED_BYTES


def extra_buffer_mb(manifest: Manifest, input_bytes: int) -> int:
    """The most that the worker may have to keep for a call, beyond what its cell's memory limit stands for."""
    # The input is copied twice on its way to the cell.
    most_bytes = 3 * input_bytes + output_bytes(manifest) + 2 * printed_bytes(manifest)
    return max(math.ceil(most_bytes / limits.MB - limits.BUFFER_SHARE * manifest.limits.memory_mb), 0)
