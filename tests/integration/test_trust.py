import base64
import gzip
import itertools
import json
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import pytest
import redis
from cryptography.hazmat.primitives import serialization

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.core.crypto import cosign, keys
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.ledger import ledger
from skillcell.core.registry import images, oci
from skillcell.core.registry.client import Registry
from skillcell.core.registry.login import Login, check_private
from skillcell.core.settings import WorkerSettings
from skillcell.publish import source
from tests.support import probe
from tests.support.ledger import entries_key, restore, save
from tests.support.stack import until


def trusted(tenant):
    key = keys.generate()
    request = {"tenant": tenant.name, "public_key": keys.public_half(key)}
    return key, tenant.stack.admin("POST", "keys", request)["id"]


def publish(tenant, key, **settings):
    publisher, skill = tenant.publisher(key), source.load(tenant.write("one", probe.CODE, **settings))
    assembly, manifest = publisher.assemble(skill, publisher.manifest(skill), [])
    tenant.stack.admin("POST", "releases", publisher.sign(assembly.push(manifest)))


def test_a_worker_never_goes_back_to_older_trust_data_even_after_a_restart(stack, tenant, tmp_path):
    stack.admin("POST", f"keys/{trusted(tenant)[1]}/revoke", tenant=tenant.name)
    # A copy in another database, which can be rolled back without harm to the stack.
    url = f"redis://127.0.0.1:{stack.ports['redis']}/9"
    copy = redis.Redis.from_url(url, password=stack.settings["redis_password"], protocol=2)
    restore(copy, save(stack.redis))
    stored = json.loads((stack.home.worker / "settings.json").read_text())
    stored |= {"installation": "rolled-back", "redis_url": url, "registry_url": "", "registry_token_url": ""}
    (tmp_path / "settings.json").write_text(json.dumps(stored))
    running = ledger.Ledger(copy, WorkerSettings.load(tmp_path), Cipher(stored["data_key"]))
    running.sync()

    revocation = copy.rpop(entries_key(copy))
    with pytest.raises(SkillcellError, match="older or other trust data"):
        running.sync()
    copy.rpush(entries_key(copy), copy.lindex(entries_key(copy), -1))  # As long as before, by a replay.
    with pytest.raises(SkillcellError, match="older or other trust data"):
        running.sync()
    command = [sys.executable, "-m", "skillcell_worker.main", tmp_path]
    restarted = subprocess.run(command, env=stack.environment, capture_output=True, text=True, timeout=60)
    assert restarted.returncode != 0
    assert "older or other trust data" in restarted.stdout + restarted.stderr

    copy.rpush(entries_key(copy), revocation)
    assert [key.revoked for key in running.sync().keys[tenant.name].values()] == [True]
    copy.flushdb()


@pytest.mark.parametrize("what", ["release", "key"])
def test_a_revocation_stops_running_queued_and_new_calls(stack, tenant, what):
    key, key_id = trusted(tenant)
    publish(tenant, key, max_concurrency=1, limits={"timeout_s": 30})
    tenant.data("one")
    running = tenant.call("one", {"sleep": 25}, wait_s=0)
    until(lambda: tenant.client().wait(running.call_id, 0).status == "running")
    queued = tenant.call("one", wait_s=0)
    assert queued.status == "queued"

    stack.admin(
        "POST", "releases/one/1.0.0/revoke" if what == "release" else f"keys/{key_id}/revoke", tenant=tenant.name
    )
    for envelope in (tenant.call("one"), *(tenant.client().wait(one.call_id) for one in (running, queued))):
        assert (envelope.status, envelope.error and envelope.error.code) == ("error", "untrusted_image")


def test_a_warm_cell_serves_nothing_after_its_key_is_revoked(stack, tenant):
    key, key_id = trusted(tenant)
    publish(tenant, key)
    tenant.data("one")
    assert stack.cells(f"{tenant.name}/one@1.0.0")
    stack.admin("POST", f"keys/{key_id}/revoke", tenant=tenant.name)
    assert tenant.call("one").error.code == "untrusted_image"
    with pytest.raises(SkillcellError, match="proves nothing"):
        tenant.publisher().resign(tenant.publisher().releases("one")[0])


def test_a_key_is_rotated_while_calls_go_on(stack, tenant, tmp_path):
    old, old_id = trusted(tenant)
    publish(tenant, old)
    outcomes, done = [tenant.call("one").status], threading.Event()

    def keep_calling():
        while not done.wait(0.02):
            outcomes.append(tenant.call("one").status)

    caller = threading.Thread(target=keep_calling)
    caller.start()
    try:
        new, new_id = trusted(tenant)
        (tmp_path / "new.pem").write_text(new)
        moved = stack.json("resign", old_id, "--key", tmp_path / "new.pem", "--tenant", tenant.name)
        stack.admin("POST", f"keys/{old_id}/revoke", tenant=tenant.name)
        outcomes.append(tenant.call("one").status)
    finally:
        done.set()
        caller.join()
    assert moved == {"signers": {"one@1.0.0": new_id}}
    assert set(outcomes) == {"success"}


@contextmanager
def listening(handle):
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(OSError):
                handle(self)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def relay(port, heard):
    def handle(client):
        with socket.create_connection(("127.0.0.1", port)) as server:

            def answer():
                with suppress(OSError, ValueError), server.makefile("rb", 0) as said:
                    shutil.copyfileobj(said, client.wfile)
                    client.request.shutdown(socket.SHUT_RDWR)

            threading.Thread(target=answer, daemon=True).start()
            while data := client.request.recv(65536):
                heard.extend(data)
                server.sendall(data)

    return listening(handle)


def test_no_private_key_reaches_the_server(stack, tenant, tmp_path):
    key, heard, path = trusted(tenant)[0], bytearray(), tmp_path / "key.pem"
    path.write_text(key)
    with relay(stack.ports["dispatcher"], heard) as url, relay(stack.ports["registry"], heard) as registry:
        through = {"SKILLCELL_URL": url, "SKILLCELL_TOKEN": stack.operator.token, "SKILLCELL_REGISTRY_URL": registry}
        assert stack.cli("key", "trust", path, "--tenant", tenant.name, check=False, **through).returncode
        stack.cli("publish", tenant.write("one"), "--tenant", tenant.name, "--key", path, **through)
    assert b"POST /v1/admin/releases " in heard
    assert cosign.ANNOTATION.encode() in heard
    scalar = keys.private_key(key).private_numbers().private_value.to_bytes(32)
    der = keys.private_key(key).private_bytes(
        serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    for form in (b"PRIVATE KEY", key.splitlines()[2].encode(), scalar, scalar.hex().encode(), base64.b64encode(der)):
        assert form not in heard


CONFIG = b"{}"
MANIFEST = oci.Image(config=oci.Descriptor(mediaType=oci.CONFIG, digest=oci.digest_of(CONFIG), size=2), layers=[])
DIGEST = oci.digest_of(MANIFEST.encode())
IMAGE = {f"manifests/{DIGEST}": MANIFEST.encode(), f"blobs/{oci.digest_of(CONFIG)}": CONFIG}
SIGNATURES, REFERRERS = f"manifests/{cosign.tag(DIGEST)}", f"referrers/{DIGEST}"
OK = b"HTTP/1.1 200 OK\r\n"


@contextmanager
def mock(answers, pause=0):
    """A registry whose answer to a path is a body, or a function that yields the raw response."""
    seen = []

    def handle(client):
        head = b"".join(iter(lambda: client.rfile.readline().rstrip(b"\r\n"), b"")).decode()
        seen.append(head)
        answer = answers.get(head.split()[1].removeprefix("/v2/r/").partition("?")[0])
        time.sleep(pause)
        if answer is None:
            client.wfile.write(b"HTTP/1.1 404 Not Found\r\n\r\n")
        else:
            for piece in answer() if callable(answer) else [OK + b"\r\n" + answer]:
                client.wfile.write(piece)

    with listening(handle) as url:
        yield url, seen


def fetch(url):
    return images.fetch_signed_image(Registry(url, lambda _: "Bearer marker"), "r", DIGEST)


def flood(head, sent):
    """Endless to a client that keeps to its caps, but one that does not still lets the test end."""

    def pieces():
        yield head + b"\r\n"
        for _ in range(1024):
            sent.append(65536)
            yield b" " * 65536
        sent.append("all")

    return pieces


@pytest.mark.parametrize("path", [*IMAGE, SIGNATURES, REFERRERS], ids=["manifest", "config", "signatures", "referrers"])
def test_an_endless_body_is_cut_off(path):
    sent = []
    with mock(IMAGE | {path: flood(OK, sent)}) as (url, _), pytest.raises(SkillcellError, match="larger than"):
        fetch(url)
    assert "all" not in sent


def test_a_compressed_body_is_never_inflated():
    packed = OK + b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(MANIFEST.encode() + b" " * limits.MB)
    with mock(IMAGE | {SIGNATURES: lambda: [packed]}) as (url, _), pytest.raises(SkillcellError, match="compressed"):
        fetch(url)


def test_a_redirect_is_not_read_and_carries_no_credentials_elsewhere():
    sent = []
    with mock(IMAGE) as (elsewhere, seen):
        head = f"HTTP/1.1 307 Moved\r\nLocation: {elsewhere}/v2/r/manifests/{DIGEST}\r\n".encode()
        with mock(IMAGE | {f"manifests/{DIGEST}": flood(head, sent)}) as (url, own):
            assert fetch(url).manifest == MANIFEST.encode()
    assert "all" not in sent
    assert ["marker" in head for head in seen] == [False]
    assert all("marker" in head for head in own)


def test_redirects_are_counted():
    again = f"HTTP/1.1 307 Moved\r\nLocation: /v2/r/{SIGNATURES}\r\n\r\n".encode()
    with mock(IMAGE | {SIGNATURES: lambda: [again]}) as (url, _), pytest.raises(SkillcellError, match="too often"):
        fetch(url)


@pytest.mark.parametrize("path", [SIGNATURES, REFERRERS], ids=["signatures", "referrers"])
def test_signatures_are_counted_before_any_is_fetched(path):
    kind = cosign.PAYLOAD_TYPE if path == SIGNATURES else oci.MANIFEST
    many = [oci.Descriptor(mediaType=kind, digest=oci.digest_of(b"%d" % n), size=1) for n in range(200)]
    listing = MANIFEST.model_copy(update={"layers": many}) if path == SIGNATURES else oci.Index(manifests=many)
    with mock(IMAGE | {path: listing.model_dump_json().encode()}) as (url, seen):
        fetch(url)
    assert sum(one.digest in head for one in many for head in seen) == limits.SIGNATURES


@pytest.mark.parametrize(
    ("start", "drop"),
    [(OK + b"\r\n", b" "), (OK + b"X-Slow: ", b"x"), (b"", b"HTTP/1.1 102 Processing\r\n\r\n")],
    ids=["body", "headers", "interim"],
)
def test_a_dripping_answer_is_cut_off(monkeypatch, start, drop):
    monkeypatch.setattr(limits, "REGISTRY_READ_S", 0.3)
    ended = []

    def drip():
        for piece in itertools.chain([start], itertools.repeat(drop, 500)):
            yield piece
            time.sleep(0.02)
        ended.append(True)

    with mock({f"manifests/{DIGEST}": drip}) as (url, _), pytest.raises(SkillcellError, match="too slowly"):
        fetch(url)
    assert not ended


def test_many_slow_answers_share_one_deadline(monkeypatch):
    monkeypatch.setattr(limits, "REGISTRY_READ_S", 0.5)
    with mock(IMAGE, pause=0.15) as (url, _), pytest.raises(SkillcellError, match="too slowly"):
        fetch(url)


def challenge(realm):
    head = f'HTTP/1.1 401 No\r\nWWW-Authenticate: Bearer realm="{realm}",service="a, b"\r\n\r\n'
    return {"/v2/": lambda: [head.encode()]}


def test_a_bearer_challenge_sends_the_password_only_to_its_realm():
    password = base64.b64encode(b"ada:secret").decode()
    with mock({"/token": b'{"access_token": "granted"}'}) as (realm, asked):
        with mock(IMAGE | challenge(f"{realm}/token")) as (url, seen):
            assert Registry(url, Login(url, "ada", "secret")).manifest("r", DIGEST)
        assert [password in head and "service=a%2C+b&scope=repository%3Ar%3Apull" in head for head in asked] == [True]
        assert "Bearer granted" in seen[-1]
        assert not any(password in head for head in seen)

        moved = {"/token": lambda: [f"HTTP/1.1 307 Moved\r\nLocation: {realm}/token\r\n\r\n".encode()]}
        with mock(moved) as (other, _), mock(challenge(f"{other}/token")) as (url, _):
            with pytest.raises(SkillcellError, match="no registry token"):
                Login(url, "ada", "secret")(["scope"])
            assert len(asked) == 1


def test_a_token_answer_is_capped():
    with mock({"/token": flood(OK, [])}) as (realm, _), mock(challenge(f"{realm}/token")) as (url, _):
        login = Login(url, "ada", "secret")
        with pytest.raises(SkillcellError, match="larger than"):
            login(["scope"])


@pytest.mark.parametrize(
    ("target", "registry"),
    [
        ("http://registry.example", "http://registry.example"),
        ("http://auth.example/token", "https://registry.example"),
        ("http://127.0.0.1:1/token", "https://registry.example"),
        ("http://localhost.example/token", "http://127.0.0.1:1"),
        ("", "https://registry.example"),
    ],
)
def test_a_password_needs_https_or_loopback(target, registry):
    with pytest.raises(SkillcellError, match="not HTTPS"):
        check_private(target, registry)
