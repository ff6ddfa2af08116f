import shutil

import pytest

from skillcell.contract import SkillcellError
from skillcell.core.catalog import verification
from skillcell.core.crypto import cosign, keys
from skillcell.core.registry import images, oci
from skillcell.publish import source

CODE = "def run(): return 'genuine'"


def unsigned(tenant, /, **changes):
    """An image in the repository of skill `one` whose manifest may claim anything."""
    publisher, skill = tenant.publisher(), source.load(tenant.write("one", CODE))
    assembly, manifest = publisher.assemble(skill, publisher.manifest(skill), [])
    pushed = assembly.push(manifest.model_copy(update=changes))
    return pushed.model_copy(update={"tenant": tenant.name, "name": "one", "version": "1.0.0"})


def refusal(tenant, ref):
    with pytest.raises(SkillcellError) as raised:
        tenant.stack.admin("POST", "releases", ref)
    assert raised.value.error.code == "untrusted_image"
    assert tenant.call("one").error.code == "not_found"
    return raised.value.error.rule


def storage(tenant):
    return tenant.stack.home.registry / "data/docker/registry/v2"


def test_no_signature_or_an_unknown_key_is_refused_and_audited(tenant):
    ref = unsigned(tenant)
    assert refusal(tenant, ref) == "signature"
    assert refusal(tenant, tenant.publisher(keys.generate()).sign(ref)) == "signature"
    assert [event["outcome"] for event in tenant.events() if event["type"] == "request.refused"] == [
        "untrusted_image"
    ] * 2


def test_an_altered_or_unrelated_statement_is_refused(tenant):
    ref, key = unsigned(tenant), tenant.stack.home.key.read_text()
    good, other = cosign.sign(key, "x", ref.digest), cosign.sign(key, "x", "sha256:" + "0" * 64)
    attestation = good.payload.replace(b"cosign container image signature", b"attestation")
    for signature in (
        other,
        cosign.Signature(good.payload, other.value),
        cosign.Signature(good.payload, b""),
        cosign.Signature(attestation, keys.sign(key, attestation)),
        cosign.Signature(b"[]", keys.sign(key, b"[]")),
    ):
        images.push_signature(tenant.access.registry, ref.repository, ref.digest, signature)
    assert refusal(tenant, ref) == "signature"

    images.push_signature(tenant.access.registry, ref.repository, ref.digest, good)
    with pytest.raises(SkillcellError, match="no trusted key"):
        verification.verify(ref, images.fetch_signed_image(tenant.access.registry, ref.repository, ref.digest), {})
    tenant.stack.admin("POST", "releases", ref)
    assert tenant.data("one") == "genuine"


def test_the_worker_checks_the_signature_for_itself(tenant):
    ref = unsigned(tenant)
    tenant.stack.admin("POST", "releases", tenant.publisher().sign(ref))
    shutil.rmtree(storage(tenant) / "repositories" / ref.repository / "_manifests/tags" / cosign.tag(ref.digest))
    assert tenant.call("one").error.code == "untrusted_image"
    assert not tenant.stack.cells(f"{tenant.name}/one@1.0.0")


@pytest.mark.parametrize("claim", [{"name": "two"}, {"version": "2.0.0"}, {"tenant": "other"}])
def test_a_signature_for_another_identity_is_refused(tenant, claim):
    assert refusal(tenant, tenant.publisher().sign(unsigned(tenant, **claim))) == "identity"


def test_a_key_holds_only_in_its_tenant_and_domains_until_it_is_revoked(stack, tenant):
    key = keys.generate()
    ref, public = tenant.publisher(key).sign(unsigned(tenant)), keys.public_half(key)
    stack.admin("POST", "keys", {"tenant": stack.tenant(tenant.name + "-x").name, "public_key": public})
    assert refusal(tenant, ref) == "signature"
    stack.admin("POST", "keys", {"tenant": tenant.name, "public_key": public, "domains": ["finance"]})
    assert refusal(tenant, ref) == "key-scope"
    stack.admin("POST", "keys", {"tenant": tenant.name, "public_key": public, "domains": ["orders"]})
    stack.admin("POST", "releases", ref)
    assert tenant.data("one") == "genuine"
    stack.admin("POST", f"keys/{keys.key_id(public)}/revoke", tenant=tenant.name)
    assert tenant.call("one").error.code == "untrusted_image"
    assert tenant.release("one", CODE).ref == ref
    assert tenant.data("one") == "genuine"


def test_what_runs_is_the_digest_that_was_verified(tenant):
    ref, other = tenant.publish("one", CODE), tenant.publish("one", "def run(): return 'other'", version="2.0.0")
    registry = tenant.access.registry
    for tag in ("1.0.0", "latest"):
        registry.put_manifest(ref.repository, tag, registry.manifest(ref.repository, other.digest))
    envelope = tenant.call("one")
    assert (envelope.data, envelope.digest) == ("genuine", ref.digest)
    assert all(cell["Image"].endswith(ref.digest) for cell in tenant.stack.cells(f"{tenant.name}/one@1.0.0"))


def test_a_registry_that_serves_other_bytes_is_refused(tenant):
    ref, other = unsigned(tenant), unsigned(tenant, description="Another image.")
    tenant.stack.admin("POST", "releases", tenant.publisher().sign(ref))
    blob = storage(tenant) / "blobs/sha256" / ref.digest[7:9] / ref.digest[7:] / "data"
    blob.write_bytes(tenant.access.registry.manifest(ref.repository, other.digest))
    error = tenant.call("one").error
    assert (error.code, "another digest" in error.message) == ("untrusted_image", True)


@pytest.mark.parametrize(
    "steering",
    [
        {"User": "root"},
        {"Entrypoint": ["sh"]},
        {"Volumes": {"/data": {}}},
        {"Healthcheck": {"Test": ["CMD", "true"]}},
        {"Env": ["LD_PRELOAD=/skill/x.so"]},
        {"Labels": {"dev.skillcell.worker": "another"}},
    ],
    ids=lambda steering: next(iter(steering)),
)
def test_a_signed_image_that_steers_the_runtime_is_refused(tenant, steering):
    ref, registry = unsigned(tenant), tenant.access.registry
    image = images.fetch_image(registry, ref.repository, ref.digest)
    config = oci.Config.model_validate_json(image.config)
    config.config = {**steering, "Labels": config.config["Labels"] | steering.get("Labels", {})}
    digest = images.push_image(registry, ref.repository, config, images.parse(image.manifest).layers)
    assert refusal(tenant, tenant.publisher().sign(ref.model_copy(update={"digest": digest}))) == "image-config"


def test_keys_that_only_the_engine_would_read_and_unapproved_bases_are_refused(tenant):
    ref, registry = unsigned(tenant), tenant.access.registry
    fetched = images.fetch_image(registry, ref.repository, ref.digest)
    image = images.parse(fetched.manifest)
    hidden = images.put(registry, ref.repository, oci.CONFIG, fetched.config[:-1] + b',"Config":{"User":"root"}}')
    for changed in (image.model_copy(update={"config": hidden}), image.model_copy(update={"layers": image.layers[1:]})):
        digest = oci.digest_of(changed.encode())
        registry.put_manifest(ref.repository, digest, changed.encode())
        assert refusal(tenant, tenant.publisher().sign(ref.model_copy(update={"digest": digest}))) == "image-config"
