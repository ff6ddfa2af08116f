"""Parses `host:port`. The policy and the egress proxy share this parser, so the host that is checked is the one
dialled.
"""

import ipaddress
import re
from dataclasses import dataclass
from functools import lru_cache

# A host that is written with no port means these.
WEB_PORTS = (443, 80)

_AUTHORITY = re.compile(
    r"(?:\[(?P<v6>[0-9a-f:.]{2,45})\]|(?P<name>[a-z0-9*_.-]{1,253}))(?::(?P<port>[1-9][0-9]{0,4}))?"
)
_LABEL = re.compile(r"(?!-)[a-z0-9_-]{1,63}(?<!-)")
# A resolver reads 0x7f.1 and 2130706433 as addresses. So a host that ends in a number must be a plain IPv4 address.
_NUMERIC = re.compile(r"[0-9]+|0x[0-9a-f]*")


@dataclass(frozen=True, slots=True)
class Destination:
    """A host that a skill connects to, or a pattern of the hosts that it may connect to."""

    # A name, or an address in its shortest form.
    host: str
    port: int | None

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    @property
    def is_address(self) -> bool:
        return ":" in self.host or self.host.rpartition(".")[2].isdigit()

    @property
    def ports(self) -> tuple[int, ...]:
        return (self.port,) if self.port else WEB_PORTS

    def covers(self, other: "Destination") -> bool:
        """Whether this pattern allows all of `other`. `*.a.example` covers its subdomains, but not `a.example`."""
        below = self.host.startswith("*.") and other.host.endswith(self.host[1:])
        return (below or self.host == other.host) and all(port in self.ports for port in other.ports)


def parse(text: str, wildcard: bool = False) -> Destination:
    match = _AUTHORITY.fullmatch(text.lower()) if text.isascii() else None
    if match is None or int(match["port"] or 0) > 65535:
        raise ValueError("a host such as api.example.com, *.example.com or db.example.com:5432, not a URL")
    port = int(match["port"]) if match["port"] else None
    if match["v6"]:
        return Destination(str(ipaddress.IPv6Address(match["v6"])), port)
    labels = match["name"].split(".")
    if _NUMERIC.fullmatch(labels[-1]):
        return Destination(str(ipaddress.IPv4Address(match["name"])), port)
    if wildcard and labels[0] == "*" and len(labels) > 1:
        labels = labels[1:]
    if not all(map(_LABEL.fullmatch, labels)):
        raise ValueError("a host name of letters, digits and '-', with '*.' only at its start")
    return Destination(match["name"], port)


@lru_cache(4096)
def pattern(text: str) -> Destination:
    return parse(text, wildcard=True)


def covered(patterns: tuple[str, ...], wanted: Destination) -> bool:
    return any(pattern(one).covers(wanted) for one in patterns)
