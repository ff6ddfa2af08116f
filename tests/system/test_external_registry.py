"""A registry that Skillcell did not configure, with TLS and htpasswd."""

import json
import ssl
from contextlib import suppress

import httpx2
import pytest

from skillcell.local import engine
from tests.support import web
from tests.support.stack import Stack, free_port, until

# bcrypt, of the passwords in LOGINS.
HTPASSWD = """\
services:$2b$04$SkillcellpullTestSalt.csPBZleDV//U7jMv.pLQRuRMTS4btje
ada:$2b$04$SkillcellpushTestSalt.IDpfGJSZ30M7BVSoxgtGZclLqi/T.Xu
"""
LOGINS = {"services": "pull-password", "ada": "push-password"}


@pytest.fixture(scope="module")
def registry(tmp_path_factory, machine_engine):
    folder, port = tmp_path_factory.mktemp("external"), free_port()
    web.AUTHORITY.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "tls.pem")
    (folder / "htpasswd").write_text(HTPASSWD)
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": "/data"}},
        "http": {"addr": f"127.0.0.1:{port}", "tls": {"certificate": "/given/tls.pem", "key": "/given/tls.pem"}},
        "auth": {"htpasswd": {"realm": "external", "path": "/given/htpasswd"}},
    }
    (folder / "config.yml").write_text(json.dumps(config))
    container = machine_engine.containers.run(
        engine.prepare(machine_engine, print)["registry"],
        entrypoint=["registry", "serve", "/given/config.yml"],
        volumes=[f"{folder}:/given:ro"],
        network_mode="host",
        detach=True,
    )
    authority = web.write_authority(folder)
    verify = ssl.create_default_context(cafile=authority)
    try:
        with httpx2.Client(base_url=f"https://127.0.0.1:{port}", verify=verify, trust_env=False) as client:

            def closed():
                with suppress(httpx2.TransportError):
                    return client.get("/v2/").status_code == 401

            until(closed)
            yield client, authority
    finally:
        container.remove(force=True, v=True)


@pytest.fixture(scope="module")
def external(registry, tmp_path_factory):
    client, authority = registry
    environment = {
        "SKILLCELL_EXTERNAL_REGISTRY_URL": client.base_url.join("/team/agents"),
        "SKILLCELL_REGISTRY_CA_FILE": authority,
        "SKILLCELL_REGISTRY_USER": "services",
        "SKILLCELL_REGISTRY_PASSWORD": LOGINS["services"],
        "SKILLCELL_PUSH_USER": "ada",
        "SKILLCELL_PUSH_PASSWORD": LOGINS["ada"],
    }
    with Stack(tmp_path_factory.mktemp("home"), **environment).running() as running:
        yield running


def test_a_skill_is_published_to_an_external_registry_and_called(external, registry):
    tenant, client = external.tenant("acme"), registry[0]
    (published,) = external.json("publish", tenant.write("one", "def run(): return 'far'"), "--tenant", "acme")[
        "skills"
    ]
    assert tenant.data("one") == "far"
    assert published["reference"].startswith(f"127.0.0.1:{client.base_url.port}/team/agents/skills/acme/one@")
    assert published["reference"] in [cell["Image"] for cell in external.cells("acme/one@1.0.0")]
    held = client.get("/v2/_catalog", auth=("ada", LOGINS["ada"])).json()["repositories"]
    assert held == ["team/agents/bases/python", "team/agents/skills/acme/one"]
    assert not list(external.home.registry.rglob("_manifests"))
    told = json.dumps([external.admin("GET", "site"), tenant.events()])
    told += "".join(log.read_text() for log in external.home.logs.glob("*.log"))
    assert not any(password in told for password in LOGINS.values())


@pytest.mark.parametrize(
    ("variable", "value", "said"),
    [
        ("SKILLCELL_PUSH_USER", "", "Set SKILLCELL_PUSH_USER"),
        ("SKILLCELL_PUSH_PASSWORD", "wrong", "refused access"),
        ("SKILLCELL_REGISTRY_CA_FILE", "", "certificate verify failed"),
    ],
)
def test_a_publisher_needs_its_own_credentials_and_the_authority(external, variable, value, said):
    folder = external.tenant("other").write("two")
    done = external.cli("publish", folder, "--tenant", "other", check=False, **{variable: value})
    assert done.returncode
    assert said in done.stderr
