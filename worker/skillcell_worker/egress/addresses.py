"""Decides which addresses the proxy may dial. It does no I/O."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from skillcell.contract import hosts
from skillcell.contract.hosts import Destination

Address = IPv4Address | IPv6Address

# Listed here, because what `ipaddress` calls global differs between Python's patch releases.
_NOT_PUBLIC = [
    ip_network(network)
    for network in (
        *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12"),
        *("192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "192.168.0.0/16", "198.18.0.0/15", "198.51.100.0/24"),
        *("203.0.113.0/24", "224.0.0.0/3", "2001::/23", "2001:db8::/32", "2002::/16", "3fff::/20"),
    )
]
_GLOBAL_V6, _NAT64 = ip_network("2000::/3"), ip_network("64:ff9b::/96")
# Clouds' metadata services. An `internal` entry allows these only if it is the address itself, not a name.
_METADATA = [
    ip_network(network)
    for network in (
        "169.254.0.0/16",
        "100.100.100.200",
        "168.63.129.16",
        "192.0.0.192",
        "fe80::/10",
        "fd00:ec2::/32",
        "fd20:ce::254",
    )
]


def _effective(address: Address) -> Address:
    """The IPv4 address that an IPv6 address stands for, if it does."""
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        return IPv4Address(int(address) & 0xFFFFFFFF)
    return address


def is_public(address: Address) -> bool:
    address = _effective(address)
    routed = isinstance(address, IPv4Address) or address in _GLOBAL_V6
    return routed and not any(address in network for network in (*_NOT_PUBLIC, *_METADATA))


def may_dial(wanted: Destination, text: str, internal: tuple[str, ...]) -> bool:
    """Whether `wanted` may be reached at the address `text`. `internal` has the operator's private destinations."""
    address = ip_address(text.partition("%")[0])
    if is_public(address) or hosts.covered(internal, Destination(str(address), wanted.port)):
        return True
    return hosts.covered(internal, wanted) and not any(_effective(address) in network for network in _METADATA)
