import base64
import json
import secrets
import shutil
from contextlib import ExitStack

import pytest
import trustme

from skillcell.client.connection import Connection
from skillcell.contract import SkillcellError
from tests.support import web
from tests.support.stack import ROOT, until

KEY, PASSWORD = f"key/{secrets.token_hex(12)}", f'pw"{secrets.token_hex(12)}'
CODE = """
import json, os, socket, ssl, subprocess, time, urllib.request

def get(url, headers=None, data=None):
    with urllib.request.urlopen(urllib.request.Request(url, data, headers or {})) as answer:
        return answer.read().decode()

def attempt(work):
    try:
        return work()
    except Exception as error:
        return type(error).__name__

KEY = os.environ["KEY"]
AT_IMPORT = attempt(lambda: get(open("/skill/url").read()))

def run(args):
    scope = {**globals(), **args}
    exec(args["do"], scope)
    return scope.get("out")
"""
SEARCH = """
import glob, re
get(url + "/echo", {"X-Key": KEY})
pattern = re.compile(b"%s(?=%s)" % (head.encode(), tail.encode()))
found = [path for path in glob.glob("/proc/*/environ") + glob.glob("/tmp/**/.*", recursive=True) + glob.glob("/etc/*")
         if attempt(lambda: bool(pattern.search(open(path, "rb").read()))) is True]
with open("/proc/self/mem", "rb", 0) as memory:
    for line in open("/proc/self/maps").readlines():
        start, end = (int(part, 16) for part in line.split()[0].split("-"))
        if attempt(lambda: (memory.seek(start), bool(pattern.search(memory.read(end - start))))[1]) is True:
            found.append(line)
out = found
"""


@pytest.fixture(scope="module")
def shop(stack):
    with ExitStack() as servers:
        kinds = {
            "api": {},
            "other": {},
            "undeclared": {},
            "plain": {"tls": False},
            "forged": {"authority": trustme.CA()},
            "misnamed": {"name": "elsewhere.example"},
        }
        made = {name: servers.enter_context(web.serve(**options)) for name, options in kinds.items()}
        network = [server.host for name, server in made.items() if name != "undeclared"]
        permissions = {"network": network, "secrets": ["KEY"], "secret_values": ["PASSWORD"]}
        tenant = stack.tenant("egress", domains={"orders": {"permissions": permissions}, "finance": {}})
        vars(tenant).update(made, permissions=permissions)
        tenant.bound = [made[name].host for name in ("api", "plain", "forged", "misnamed")]
        tenant.secret("KEY", KEY, *tenant.bound)
        tenant.secret("PASSWORD", PASSWORD)
        files = {"requirements.txt": "requests\nhttpx\n", "url": made["other"].url + "/at-import"}
        tenant.publish("net", CODE, files, permissions=permissions, limits={"egress_mb": 40, "connections": 20})
        tenant.do = lambda code, server=made["api"], **more: tenant.call("net", {"do": code, "url": server.url, **more})
        yield tenant


def egress(shop, envelope):
    return [(one["type"], one.get("host")) for one in shop.events(call_id=envelope.call_id) if "egress" in one["type"]]


@pytest.mark.parametrize(
    "fetch",
    [
        "get(url, headers)",
        "__import__('requests').get(url, headers=headers).text",
        "__import__('httpx').get(url, headers=headers).text",
    ],
    ids=["urllib", "requests", "httpx"],
)
def test_clients_work_unchanged_and_a_secret_reaches_only_its_own_host(shop, fetch):
    for server, value in ((shop.api, KEY), (shop.other, None), (shop.plain, None)):
        envelope = shop.do(f"headers = {{'X-Key': KEY}}; out = {fetch}", server)
        assert envelope.status == "success", envelope
        assert server.seen[-1]["X-Key"] == (value or "skillcell-placeholder-KEY-end")
        assert egress(shop, envelope) == [("egress.allowed", server.host)]
    assert "not HTTPS" in envelope.warnings[0]


def test_an_echoed_secret_is_masked_in_headers_bodies_and_basic_credentials(shop):
    code = """
import requests
answer = requests.get(url + "/echo?drip=1", headers={"X-Key": KEY, "Host": "elsewhere.example"}, auth=("me", KEY))
out = [answer.headers["X-Echo"], answer.json(), requests.get(url + "/gzip", headers={"X-Key": KEY}).status_code]
"""
    echoed, body, compressed = shop.do(code).data
    assert (echoed, body["X-Key"]) == ("*" * len(KEY),) * 2
    assert "*" * len(KEY) in body["Authorization"]
    assert shop.api.seen[-2]["Authorization"] == "Basic " + base64.b64encode(f"me:{KEY}".encode()).decode()
    assert (body["Host"], compressed) == (shop.api.host, 502)


def test_no_search_of_the_cell_finds_the_secret(shop):
    assert shop.do(SEARCH, head=KEY[:10], tail=KEY[10:]).data == []
    # The search does find a value that the skill was handed.
    assert shop.do(SEARCH, head=PASSWORD[:10], tail=PASSWORD[10:]).data


def test_each_hop_of_a_redirect_is_checked_and_carries_no_secret_on(shop):
    follow = "import requests; out = requests.get(url + '/redirect', {'to': to}, headers={'X-Key': KEY}).status_code"
    assert shop.do(follow, to=shop.other.url).data == 200
    assert "placeholder" in shop.other.seen[-1]["X-Key"]
    denied = shop.do(follow, to=shop.undeclared.url)
    assert (denied.error.code, denied.error.rule) == ("forbidden", "egress")
    assert f"permissions.network lacks {shop.undeclared.host}" in denied.result_summary
    assert egress(shop, denied) == [("egress.allowed", shop.api.host), ("egress.denied", shop.undeclared.host)]
    assert shop.undeclared.seen == []


def test_a_denial_that_the_skill_caught_is_a_warning_also_with_no_permission_at_all(shop):
    shop.publish("closed", CODE.replace('os.environ["KEY"]', "''"), {"url": ""})
    for skill in ("net", "closed"):
        envelope = shop.call(skill, {"do": f"out = attempt(lambda: get({shop.undeclared.url!r}))"})
        assert (envelope.data, "permissions.network lacks" in envelope.warnings[0]) == ("URLError", True)


def test_a_host_with_a_bad_certificate_gets_no_secret(shop):
    for server in (shop.forged, shop.misnamed):
        envelope = shop.do(
            "import httpx; httpx.get(url, headers={'X-Key': KEY}, verify=False)",
            server,
        )
        assert (envelope.error.rule, server.seen) == ("certificate", [])


def test_there_is_no_egress_during_import_or_after_the_call(shop):
    count = len(shop.other.seen)
    assert shop.do("out = AT_IMPORT").data in ("URLError", "ConnectionResetError", "RemoteDisconnected")
    assert len(shop.other.seen) == count
    hold = "import http.client; c = http.client.HTTPSConnection(url[8:]); c.request('GET', '/'); c.getresponse().read()"
    for server in (shop.other, shop.api):
        assert (
            shop.do(f"{hold}; subprocess.Popen(['sleep', '99'], pass_fds=[c.sock.fileno()])", server).status
            == "success"
        )
        until(lambda server=server: server.open == 0)


def test_a_declared_tcp_destination_is_reached_by_its_own_name_and_port(shop):
    code = "s = socket.create_connection(('localhost', port)); "
    code += "s.sendall(b'GET /bytes?n=3 HTTP/1.0\\r\\n\\r\\n'); out = s.makefile().read()"
    envelope = shop.do(code, port=shop.plain.port)
    assert (envelope.data[-3:], egress(shop, envelope)) == ("xxx", [("egress.allowed", shop.plain.host)])
    assert shop.do(code, port=shop.undeclared.port).status == "error"


def test_what_a_skill_writes_just_before_it_returns_arrives(shop):
    code = "socket.create_connection(('localhost', port)).sendall(b'GET / HTTP/1.0\\r\\nX-Last: words\\r\\n\\r\\n')"
    assert shop.do(code, port=shop.plain.port).warnings == []
    until(lambda: shop.plain.seen and shop.plain.seen[-1]["X-Last"] == "words")


def test_large_transfers_cross_whole_and_one_that_is_not_read_holds_up_no_other(shop):
    code = """
waiting = urllib.request.urlopen(url + "/bytes?n=20000000")
time.sleep(0.3)
data = os.urandom(2_000_000).hex()
out = [get(url + "/bytes", data=data.encode()) == data, len(waiting.read())]
"""
    for server in (shop.api, shop.other):
        assert shop.do(code, server).data == [True, 20_000_000]


def test_bytes_and_connections_are_capped(shop):
    assert "limits.egress_mb" in shop.do("get(url + '/bytes?n=50000000')", shop.other).result_summary
    many = shop.do("out = [attempt(lambda: get(url + '/bytes?n=1')) for _ in range(25)]", shop.plain)
    assert (many.data.count("x"), "limits.connections" in many.warnings[0]) == (20, True)


def test_a_rotated_or_deleted_secret_holds_from_the_next_call(shop):
    try:
        shop.secret("KEY", "a-rotated-key", *shop.bound)
        shop.secret("PASSWORD", "rotated-password")
        assert shop.do("get(url, {'X-Key': KEY}); out = os.environ['PASSWORD'][::-1]").data == "rotated-password"[::-1]
        assert shop.api.seen[-1]["X-Key"] == "a-rotated-key"
        shop.stack.admin("DELETE", "secrets/orders/KEY", tenant=shop.name)
        shop.secret("KEY", "of-another-domain", *shop.bound, domain="finance")
        assert "secret set KEY" in shop.do("pass").error.hint
    finally:
        shop.secret("KEY", KEY, *shop.bound)
        shop.secret("PASSWORD", PASSWORD)


def test_the_example_calls_an_authenticated_api(shop, tmp_path):
    folder = shutil.copytree(ROOT / "examples/order-status", tmp_path / "order-status")
    for path in (folder / "SKILL.md", folder / "run.py"):
        path.write_text(path.read_text().replace("localhost:8443", shop.api.host))
    permissions = {"network": [shop.api.host], "secrets": ["SHOP_KEY"]}
    tenant = shop.stack.tenant("example-shop", domains={"orders": {"permissions": permissions}, "finance": {}})
    where = ("--tenant", tenant.name, "--domain", "orders")
    shop.stack.cli("secret", "set", "SHOP_KEY", *where, "--host", shop.api.host, stdin=KEY + "\r\n")
    shop.api.key, count = KEY, len(shop.api.seen)
    assert shop.stack.json("publish", folder, *where)["skills"][0]["warnings"] == []
    assert len(shop.api.seen) == count
    assert tenant.call("order-status", {"order_id": "ORD123456"}).result_summary == "Order ORD123456 is shipped."


def test_only_the_operator_opens_a_private_destination(stack, tenant):
    admin = Connection(stack.url, tenant.token("ada", "admin")["token"])
    for more in (
        {"internal": ["db.example"]},
        *({"domains": {"orders": {"permissions": {"network": [one]}}}} for one in ("localhost:6379", "10.0.0.1")),
    ):
        with pytest.raises(SkillcellError, match="Only the operator"):
            admin.request("POST", "/v1/admin/policies", [{"tenant": tenant.name, **more}])


def test_a_secret_is_found_nowhere(shop):
    leak = "p = os.environ['PASSWORD']; print(p); open('out', 'w').write(p); open(p, 'w'); "
    leak += "out = [p, get(url + '/echo', {'X-Key': KEY})]"
    envelopes = [shop.do(leak), shop.do("raise ValueError(os.environ['PASSWORD'])")]
    assert envelopes[0].data[0].strip("*") == ""
    with pytest.raises(SkillcellError) as refusal:
        shop.secret("lower-case", KEY, "not a host")
    found = [str(refusal.value).encode(), *(one.model_dump_json().encode() for one in envelopes)]
    found += [shop.client().download(file) for file in envelopes[0].files]
    found += [
        json.dumps(shop.stack.engine.api.inspect_container(cell["Id"])).encode()
        for cell in shop.stack.cells("egress/net@1.0.0")
    ]
    found += [
        json.dumps([shop.events(), shop.stack.admin("GET", "secrets", tenant=shop.name)]).encode(),
        *shop.payloads(),
    ]
    home = shop.stack.home
    found += [
        path.read_bytes()
        for folder in (home.logs, home.redis, home.dispatcher, home.worker)
        for path in folder.rglob("*")
        if path.is_file()
    ]
    assert not [text[:200] for text in found if KEY[4:].encode() in text or PASSWORD[3:].encode() in text]
