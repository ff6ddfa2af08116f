"""The proxy's decisions, with a resolver and a dialer of the test's own, so that no packet leaves."""

import base64
import ipaddress
import socket
from contextlib import closing, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillcell.contract import hosts
from skillcell.contract.manifest import Manifest
from skillcell_worker.egress import proxy
from skillcell_worker.egress.masking import Masker
from skillcell_worker.egress.secrets import ReleaseSecrets
from skillcell_worker.egress.session import EgressSession, Network, RefusedError

PUBLIC = "93.184.215.14"


class World:
    def __init__(self, declared, *answers, internal=()):
        self.answers, self.asked, self.dialled, self.events = list(answers), [], [], []
        facts = {"name": "a", "description": "d", "version": "1.0.0", "domain": "d", "tenant": "t", "kind": "function"}
        manifest = Manifest(**facts, parameters={}, source_hash="sha256:" + "0" * 64, permissions={"network": declared})
        self.session = EgressSession(manifest, internal, ReleaseSecrets(), self.audit, Network(self.resolve, self.dial))

    def audit(self, details):
        self.events.append((details.type, getattr(details, "rule", None)))

    def resolve(self, destination):
        self.asked.append(destination.host)
        return self.answers.pop(0)

    def dial(self, address, port):
        self.dialled.append((address, port))
        raise ConnectionRefusedError

    def send(self, data):
        with closing(proxy.accept(self.session, None, None)) as skill, suppress(ConnectionError):
            skill.setblocking(True)
            skill.sendall(data)
            skill.shutdown(socket.SHUT_WR)
            return skill.makefile("rb").read()
        return b""

    def connect(self, target):
        return self.send(b"CONNECT %b HTTP/1.1\r\nHost: api.example\r\n\r\n" % target.encode())


@pytest.mark.parametrize(
    "target",
    [
        *(
            "api.example:22",
            "api.example.evil.example:443",
            "evilapi.example:443",
            "sub.api.example:443",
            "api.example",
        ),
        *("api.example@evil.example:443", "evil.example#@api.example:443", "api.example.:443", "[api.example]:443"),
        *("api.example:0443", "api.example:443:1", "api%2eexample:443", "wild.example:443", "*.wild.example:443"),
        *("a..wild.example:443", "0x7f.1:443", "2130706433:443", "127.1:443", "api.example:65979"),
    ],
)
def test_only_a_declared_host_and_port_is_even_looked_up(target):
    world = World(["api.example", "*.wild.example"])
    assert world.connect(target).startswith(b"HTTP/1.1 403")
    assert (world.asked, world.dialled, world.events) == ([], [], [("egress.denied", "egress")])


def test_plain_http_goes_by_its_url_not_its_host_header():
    world = World(["api.example"])
    assert world.send(b"GET http://evil.example/ HTTP/1.1\r\nHost: api.example\r\n\r\n").startswith(b"HTTP/1.1 403")
    assert world.asked == []


@pytest.mark.parametrize(
    "address",
    [
        *(
            "127.0.0.1",
            "10.1.2.3",
            "172.31.0.1",
            "192.168.0.1",
            "169.254.169.254",
            "100.64.0.1",
            "0.0.0.0",
            "224.0.0.1",
        ),
        *("168.63.129.16", "198.18.0.1", "255.255.255.255", "::1", "::", "fe80::1%eth0", "fd00::1", "ff02::1"),
        *("::ffff:10.0.0.1", "64:ff9b::a00:1", "64:ff9b:1::1", "2002:a00:1::", "2001::1", "::10.0.0.1"),
    ],
)
def test_one_address_that_is_not_public_denies_the_name(address):
    world = World(["api.example"], [PUBLIC, address])
    world.connect("api.example:443")
    assert (world.dialled, world.events) == ([], [("egress.denied", "private-address")])


def test_the_address_that_was_checked_is_the_one_dialled():
    world = World(["*.wild.example"], [PUBLIC, "64:ff9b::5db8:d70e"], ["127.0.0.1"])
    assert world.connect("A.B.wild.example:443").startswith(b"HTTP/1.1 502")
    assert (world.asked, world.dialled) == (["a.b.wild.example"], [(PUBLIC, 443), ("64:ff9b::5db8:d70e", 443)])


@pytest.mark.parametrize(
    ("internal", "address", "dialled"),
    [
        ("api.example", "10.0.0.1", True),
        ("10.0.0.1", "10.0.0.1", True),
        ("10.0.0.1:8443", "10.0.0.1", False),
        ("other.example", "10.0.0.1", False),
        ("api.example", "169.254.169.254", False),
        ("api.example", "::ffff:169.254.169.254", False),
        ("169.254.169.254", "169.254.169.254", True),
    ],
)
def test_a_private_destination_opens_only_as_the_policy_names_it(internal, address, dialled):
    world = World(["api.example"], [address], internal=(internal,))
    world.connect("api.example:443")
    assert bool(world.dialled) is dialled


def test_nothing_is_dialled_once_the_call_has_ended():
    world = World(["api.example"], [PUBLIC])
    world.session.close()
    with pytest.raises((RefusedError, ConnectionAbortedError)):
        world.session.connect(hosts.parse("api.example:443"), secure=True)
    assert (world.dialled, world.events) == ([], [])


PIECES = [*".:[]@*-_%/#\\ \t\r\n\0aA09fé\u212a\u3002", "api", "example", "0x", "127", "::", "443", "65536", "xn--"]


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_whatever_the_host_parser_accepts_has_one_meaning(text):
    try:
        parsed = hosts.parse(text)
    except ValueError:
        return
    assert hosts.parse(str(parsed)) == parsed
    assert set(parsed.host) <= set("abcdefghijklmnopqrstuvwxyz0123456789.:-_")
    if parsed.is_address:
        assert str(ipaddress.ip_address(parsed.host)) == parsed.host
    else:
        with pytest.raises(OSError, match="illegal IP address"):
            socket.inet_aton(parsed.host)


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@given(
    st.sampled_from(["CONNECT ", "GET http://", "GET ", "\x16\x03"]),
    st.lists(st.sampled_from(PIECES), max_size=8).map("".join),
    st.sampled_from(
        [" HTTP/1.1\r\nHost: a\r\n\r\n", " HTTP/1.0\r\n\r\n", " HTTP/1.1\r\nContent-Length: 5\r\nHost: a\r\n\r\nx", ""]
    ),
)
def test_the_proxy_ends_any_request_and_dials_nothing_undeclared(start, target, end):
    world = World([])
    answer = world.send((start + target + end).encode())
    assert (answer[:12] in (b"", b"HTTP/1.1 403"), world.dialled) == (True, [])


@given(
    st.lists(st.sampled_from([b"sec", b"ret/", b"value", b"secret/value", b"s", b" "]), max_size=12), st.integers(1, 9)
)
def test_a_value_is_masked_however_the_stream_is_cut(pieces, size):
    data, masker = b"".join(pieces), Masker(["secret/value"])
    masked = b"".join(masker.feed(data[at : at + size]) for at in range(0, len(data), size)) + masker.flush()
    assert masked == data.replace(b"secret/value", b"*" * 12)


def test_where_a_stream_is_cut_says_nothing_of_the_value():
    assert len({len(Masker(["secret/value"]).feed(b"no such page, named " + guess)) for guess in (b"s", b"x")}) == 1
    assert Masker(["secret/value"]).feed(b"data: s\n\n") == b"data: s\n\n"


@pytest.mark.parametrize("user", ["", "a", "ab", "abc"])
def test_a_value_is_masked_inside_base64(user):
    encoded = base64.b64encode(f"{user}:secret/value".encode())
    assert Masker(["secret/value"]).mask(encoded).count(b"*") >= 15


def test_refusals_count_against_the_cap_on_connections():
    world = World([])
    for _ in range(150):
        world.send(b"GET http://a..b/ HTTP/1.1\r\nHost: a\r\n\r\n")
    assert len(world.events) == 101
