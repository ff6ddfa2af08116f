"""The console's sessions and headers, without a browser."""

import hashlib
from http.cookies import SimpleCookie

import httpx2
import pytest

from skillcell.contract import SkillcellError
from skillcell.core.catalog.entries import token_hash
from skillcell.core.catalog.state import Catalog
from skillcell.core.crypto.cipher import Cipher
from skillcell.dispatcher.console import sessions
from skillcell.dispatcher.console.sessions import ConsoleSession, Sessions, SessionSecrets
from tests.support.stack import until


def send(stack, method, path, headers=None, body=None):
    given = {name: value for name, value in (headers or {}).items() if value is not None}
    return httpx2.request(method, stack.url + path, headers=given, json=body, trust_env=False, timeout=60)


def sign_in(stack, token, **headers):
    return send(stack, "POST", "/console/session", {"Authorization": f"Bearer {token}", "Origin": stack.url} | headers)


def cookie_of(answer):
    (cookie,) = SimpleCookie(answer.headers["set-cookie"]).values()
    return cookie


def refusal(answer):
    return answer.status_code, answer.json()["error"]["rule"]


class Tab:
    """Sends what the console's pages send, but for the headers that a test replaces."""

    def __init__(self, stack, token):
        answer = sign_in(stack, token)
        assert answer.status_code == 200, answer.text
        self.stack, self.cookie, self.csrf = stack, cookie_of(answer), answer.json()["csrf"]
        self.key = f"sc:session:{hashlib.sha256(self.cookie.value.encode()).hexdigest()}"

    def send(self, method, path, body=None, **headers):
        usual = {"Cookie": f"{self.cookie.key}={self.cookie.value}", "Origin": self.stack.url, "csrf": self.csrf}
        given = usual | headers
        given["Skillcell-CSRF"] = given.pop("csrf")
        return send(self.stack, method, path, given, body)

    def status(self):
        return self.send("GET", "/console/api/v1/admin/releases").status_code


@pytest.fixture
def tab(stack, tenant):
    return Tab(stack, tenant.token("ada", "admin")["token"])


def test_the_cookie_is_hidden_from_scripts_and_other_sites_and_is_secure_on_https(stack, tenant):
    token = tenant.token()["token"]
    plain = cookie_of(sign_in(stack, token))
    assert (plain["httponly"], plain["samesite"], plain["path"]) == (True, "strict", "/console")
    assert (plain["secure"], int(plain["max-age"])) == ("", sessions.LIFE_S)
    assert cookie_of(sign_in(stack, token, Origin=stack.url.replace("http:", "https:")))["secure"] is True


def test_neither_the_browser_nor_redis_gets_the_token(stack, tenant):
    token = tenant.token("ada", "admin")["token"]
    answer, tab = sign_in(stack, token), Tab(stack, token)
    kept = answer.text + str(answer.headers) + tab.key + stack.redis.get(tab.key).decode("latin-1")
    assert [secret for secret in (token, token_hash(token), tab.cookie.value, tab.csrf) if secret in kept] == []
    assert 0 < stack.redis.ttl(tab.key) <= sessions.LIFE_S


def test_a_session_has_its_tokens_rights_and_no_more(stack, tenant):
    auditor, other = Tab(stack, tenant.token("iris", "auditor")["token"]), stack.tenant(f"{tenant.name}-other")
    assert auditor.send("GET", "/console/session").json() == {"role": "auditor", "name": "iris", "tenant": tenant.name}
    assert auditor.status() == 200
    assert auditor.send("GET", f"/console/api/v1/admin/releases?tenant={other.name}").status_code == 404
    stronger = {"Authorization": f"Bearer {stack.operator.token}"}
    assert refusal(auditor.send("GET", "/console/api/v1/admin/tokens", **stronger)) == (403, "role")
    assert Tab(stack, stack.operator.token).send("GET", "/console/session").json()["role"] == "operator"


def test_a_session_opens_no_stream_that_could_outlive_it(tab):
    assert tab.send("GET", "/console/api/v1/admin/audit/events?follow=true").status_code == 400


def test_the_cookie_opens_nothing_outside_the_consoles_api(tab):
    assert tab.send("GET", "/v1/admin/releases").status_code == 401
    assert tab.send("GET", "/console/api/openapi.json").status_code == 404


def test_every_request_needs_its_own_sessions_csrf_value(stack, tenant, tab):
    other = Tab(stack, tenant.token("ada", "admin")["token"])
    requests = [("GET", "api/v1/admin/releases"), ("POST", "api/v1/calls"), ("GET", "session"), ("DELETE", "session")]
    for method, path in requests:
        for csrf in (None, "wrong", other.csrf):
            assert refusal(tab.send(method, f"/console/{path}", csrf=csrf)) == (403, "csrf")
        assert tab.send(method, f"/console/{path}", Cookie=None).status_code == 401
    # Another port is sent the cookie, so nothing may trade it for the value.
    assert tab.csrf not in tab.send("GET", "/console/session").text
    assert tab.status() == 200


@pytest.mark.parametrize("origin", [None, "null", "http://127.0.0.1:1", "https://elsewhere.example"])
def test_signing_in_and_writing_need_the_consoles_origin(stack, tenant, tab, origin):
    foreign, token = {"Origin": origin, "Sec-Fetch-Site": "same-site"}, {"role": "auditor", "name": "new"}
    assert refusal(sign_in(stack, tenant.token()["token"], **foreign)) == (403, "origin")
    assert refusal(tab.send("POST", "/console/api/v1/admin/tokens", token, **foreign)) == (403, "origin")
    assert refusal(tab.send("DELETE", "/console/session", **foreign)) == (403, "origin")
    assert tab.send("POST", "/console/api/v1/admin/tokens", token).status_code == 200


def test_it_works_behind_a_proxy_that_rewrites_the_host(stack, tenant):
    browser = {"Origin": "https://skillcell.example", "Sec-Fetch-Site": "same-origin"}
    assert cookie_of(sign_in(stack, tenant.token()["token"], **browser))["secure"] is True


def test_an_unknown_token_gets_no_session(stack):
    for token in ("skc_wrong", stack.settings["operator_token_hash"]):
        answer = sign_in(stack, token)
        assert (answer.status_code, "set-cookie" in answer.headers) == (401, False)


def test_a_role_with_no_pages_gets_no_session(stack, tenant):
    assert refusal(sign_in(stack, tenant.token("prometheus", "monitor")["token"])) == (403, "role")


def test_signing_out_ends_the_session_on_the_server_and_both_ends_are_audited(tenant, tab):
    assert cookie_of(tab.send("DELETE", "/console/session"))["max-age"] == "0"
    assert tab.status() == 401
    first, last = (event for event in tenant.events() if event["type"].startswith("console."))
    assert (first["type"], last["type"], last["actor"]) == ("console.signed_in", "console.signed_out", "admin:ada")
    assert first["session"] == last["session"]


def test_a_session_dies_with_its_token(stack, tenant):
    revoked, brief = tenant.token("ada", "admin"), tenant.token("bea", "admin", expires_in_s=4)
    expiring, tab = Tab(stack, brief["token"]), Tab(stack, revoked["token"])
    assert tab.status() == 200
    stack.admin("POST", f"tokens/{revoked['id']}/revoke")
    assert (tab.status(), tab.send("GET", "/console/session").status_code) == (401, 401)
    assert sign_in(stack, revoked["token"]).status_code == 401
    until(lambda: expiring.status() == 401)


def test_a_token_keeps_only_its_newest_sessions(stack, tenant):
    token = tenant.token("ada", "admin")["token"]
    tabs = [Tab(stack, token) for _ in range(sessions.PER_TOKEN + 1)]
    assert [one.status() for one in (tabs[0], tabs[1], tabs[-1])] == [401, 200, 200]


def test_a_worker_or_a_writer_to_redis_cannot_make_a_session(stack, tab):
    operator = Tab(stack, stack.operator.token)
    csrf_hash, hashed = hashlib.sha256(tab.csrf.encode()).hexdigest(), stack.settings["operator_token_hash"]
    wanted = ConsoleSession(id="0", token_hash=hashed, csrf_hash=csrf_hash, until=2**40).model_dump_json().encode()
    for forged in (wanted, Cipher(stack.settings["data_key"]).encrypt(wanted, tab.key), stack.redis.get(operator.key)):
        stack.redis.set(tab.key, forged, ex=60)
        assert tab.send("GET", "/console/session").status_code == 401


def test_a_session_needs_only_redis_and_the_root_key_and_stops_at_its_encrypted_end(stack, tab):
    def dispatcher(later_s):
        cipher, root_key = Cipher(stack.settings["data_key"]), stack.settings["root_key"]
        return Sessions(stack.redis, cipher, None, root_key, Catalog(), lambda: stack.redis.time()[0] + later_s)

    keys = SessionSecrets(tab.cookie.value, tab.csrf)
    assert dispatcher(sessions.LIFE_S - 600).find(keys).token_hash
    with pytest.raises(SkillcellError, match="has ended"):
        dispatcher(sessions.LIFE_S + 600).find(keys)


def test_every_answer_has_the_strict_headers(tab):
    cached = dict.fromkeys(("", "/", "/app.js", "/console.css"), "no-cache")
    cached |= dict.fromkeys(("/session", "/api/v1/admin/releases", "/api/v1/absent", "/absent"), "no-store")
    for path, cache in cached.items():
        headers = tab.send("GET", f"/console{path}").headers
        policy = dict(one.split(" ", 1) for one in headers["content-security-policy"].split("; "))
        assert set(policy.values()) == {"'none'", "'self'", "'script'"}
        closed = ("default-src", "frame-ancestors", "base-uri", "form-action", "trusted-types")
        assert {policy[name] for name in closed} == {"'none'"}
        others = [headers[name] for name in ("x-content-type-options", "referrer-policy", "cache-control")]
        assert others == ["nosniff", "no-referrer", cache]


def test_only_the_consoles_own_files_are_served(stack):
    script = send(stack, "GET", "/console/app.js")
    assert script.headers["content-type"].startswith("text/javascript")
    assert send(stack, "GET", "/console/app.js", {"If-None-Match": script.headers["etag"]}).status_code == 304
    for path in ("/console/..%2fsite.py", "/console/pages", "/consoleapp.js"):
        assert send(stack, "GET", path).status_code == 404
    assert [path for path in send(stack, "GET", "/openapi.json").json()["paths"] if "console" in path] == []
