import os
import shutil

import httpx2
import pytest

from skillcell.client.connection import Connection
from skillcell.contract import SkillcellError
from skillcell.core.registry.client import Registry
from skillcell.core.registry.tokens import TokenSource
from skillcell.publish import source
from skillcell.publish.access import RegistryAccess

VERSIONED = "import idna, helper\ndef run(args): return [idna.__version__, helper.WORD]"
FILES = {"requirements.txt": "idna==3.7\n", "helper.py": "WORD = 'first'"}


def releases(tenant):
    return tenant.stack.admin("GET", "releases", tenant=tenant.name)["releases"]


def test_a_release_is_locked_reproducible_and_callable_at_once(tenant, tmp_path, monkeypatch):
    ref = tenant.release("locked", VERSIONED, FILES).ref
    assert tenant.data("locked") == ["3.7", "first"]
    assert releases(tenant)[0]["manifest"]["packages"] == ["idna==3.7"]

    # Another place, other times and modes, and an empty cache.
    copy = shutil.copytree(tenant.folder / "locked", tmp_path / "elsewhere")
    for path in copy.iterdir():
        os.utime(path, (1, 1))
        path.chmod(0o600)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    publisher, skill = tenant.publisher(), source.load(copy)
    assembly, manifest = publisher.assemble(skill, publisher.manifest(skill), [])
    assert assembly.push(manifest).digest == ref.digest


def test_a_version_is_immutable_and_a_name_stays_in_its_domain(tenant):
    ref = tenant.release("one", "def run(): return 1").ref
    again = tenant.publisher().publish(source.load(tenant.folder / "one"))
    assert (again.changed, again.ref) == (False, ref)
    with pytest.raises(SkillcellError, match="never changes"):
        tenant.release("one", "def run(): return 2")
    with pytest.raises(SkillcellError, match="belongs to domain orders"):
        tenant.release("one", "def run(): return 2", version="1.0.1", domain="finance")
    assert tenant.data("one") == 1
    assert [event["digest"] for event in tenant.events() if event["type"] == "release.published"] == [ref.digest]


def test_no_skill_code_runs_on_the_admins_machine(tenant, tmp_path):
    touch = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    shadows = dict.fromkeys(("setup.py", "sitecustomize.py", "py_compile.py", "helper.py"), touch)
    guarded = f"try:\n    {touch}except OSError:\n    pass\ndef run(): pass"
    tenant.release("eager", guarded, shadows)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("files", "settings", "said"),
    [
        ({"requirements.txt": "docopt==0.6.2"}, {}, "belongs in a base image"),
        ({"schema.json": '{"properties": {"a": {"type": "strng"}}}'}, {}, "at properties.a.type"),
        ({}, {"base": "pyhton"}, "Did you mean 'python'"),
        ({}, {"domain": "order"}, "Did you mean 'orders'"),
    ],
)
def test_a_failed_publish_leaves_nothing(tenant, files, settings, said):
    with pytest.raises(SkillcellError, match=said):
        tenant.release("broken", "def run(args): pass", files, **settings)
    assert releases(tenant) == []


def test_the_registry_is_closed_and_scoped_by_tenant(stack, tenant):
    ref = tenant.release("mine", "def run(): pass").ref
    url = tenant.access.site.registry_url
    assert httpx2.get(f"{url}/v2/{ref.repository}/manifests/{ref.digest}", trust_env=False).status_code == 401

    def as_admin(of):
        return RegistryAccess(Connection(stack.url, of.token("ada", "admin")["token"])).registry

    worker = Registry(url, TokenSource(f"{stack.url}/v1/registry/token", "worker", stack.settings["worker_password"]))
    manifest = as_admin(tenant).manifest(ref.repository, ref.digest)
    assert manifest
    assert worker.manifest(ref.repository, ref.digest) == manifest
    for act in (
        lambda: as_admin(stack.tenant(tenant.name + "-x")).manifest(ref.repository, ref.digest),
        lambda: as_admin(tenant).put_manifest("bases/python", "latest", manifest),
        lambda: worker.put_manifest(ref.repository, "tag", manifest),
    ):
        with pytest.raises(SkillcellError, match="refused access"):
            act()
    login = ("x", tenant.client().token)
    assert httpx2.get(f"{stack.url}/v1/registry/token", auth=login, trust_env=False).status_code == 403
