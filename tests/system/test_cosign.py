"""Stock cosign 2 and 3, from scripts/install-test-tools."""

import base64
import json
import shlex
import subprocess

import pytest

from tests.support.stack import ROOT, free_port

CODE = "def run(): return 'genuine'"


class Cosign:
    def __init__(self, major, tenant, folder):
        self.program, self.folder = str(ROOT / f".tools/cosign{major}/bin/cosign"), folder
        login = base64.b64encode(f"ada:{tenant.token('ada', 'admin')['token']}".encode()).decode()
        auths = {f"127.0.0.1:{tenant.stack.ports['registry']}": {"auth": login}}
        (folder / "config.json").write_text(json.dumps({"auths": auths}))
        # Go sends all but loopback to the proxy, and nothing listens there.
        nowhere = f"http://127.0.0.1:{free_port()}"
        self.environment = {"DOCKER_CONFIG": str(folder), "COSIGN_PASSWORD": "", "TUF_ROOT": str(folder / "tuf")}
        self.environment |= {"HTTPS_PROXY": nowhere, "HTTP_PROXY": nowhere, "NO_PROXY": "", "no_proxy": ""}
        self.signing = ["--key", str(folder / "cosign.key"), "-y", "--allow-http-registry", "--tlog-upload=false"]
        self.signing += ["--use-signing-config=false"] * (major == 3)
        self.public = folder / "cosign.pub"
        self.run("generate-key-pair")

    def run(self, *arguments, check=True):
        environment = self.environment | {"HOME": str(self.folder)}
        done = subprocess.run([self.program, *arguments], env=environment, cwd=self.folder, capture_output=True)
        assert not check or done.returncode == 0, done.stderr
        return done

    def verifies(self, key, reference):
        flags = ["--key", key, "--insecure-ignore-tlog", "--allow-http-registry"]
        return self.run("verify", *flags, reference, check=False).returncode == 0


@pytest.fixture(params=[2, 3])
def cosign(request, tenant, tmp_path):
    return Cosign(request.param, tenant, tmp_path)


def trust(tenant, cosign):
    return tenant.stack.admin("POST", "keys", {"tenant": tenant.name, "public_key": cosign.public.read_text()})["id"]


def refusal(stack, reference):
    return stack.json("release", reference, check=False)["error"]["rule"]


def test_cosign_verifies_our_images(stack, tenant, cosign, tmp_path):
    reference = tenant.access.reference(tenant.publish("one", CODE))
    (tmp_path / "operator.pub").write_text(stack.settings["operator_public_key"])
    assert cosign.verifies(tmp_path / "operator.pub", reference)
    assert not cosign.verifies(cosign.public, reference)


def test_an_image_signed_with_cosign_is_released_but_an_attested_one_is_not(stack, tenant, cosign, tmp_path):
    (pushed,) = stack.json("publish", tenant.write("one", CODE), "--no-sign", "--tenant", tenant.name)["skills"]
    reference, key_id = pushed["reference"], trust(tenant, cosign)
    assert pushed["status"] == "unsigned"
    (tmp_path / "report.json").write_text('{"scanned": true}')
    cosign.run("attest", *cosign.signing, "--predicate", "report.json", "--type", "https://scan.example/v1", reference)
    assert refusal(stack, reference) == "signature"
    assert tenant.call("one").error.code == "not_found"

    cosign.run("sign", *cosign.signing, reference)
    stack.cli("release", reference)
    assert tenant.data("one") == "genuine"
    stack.admin("POST", f"keys/{key_id}/revoke", tenant=tenant.name)
    assert tenant.call("one").error.code == "untrusted_image"


def test_publish_signs_its_trial_and_release_with_cosign(stack, tenant, cosign):
    command = shlex.join([cosign.program, "sign", *cosign.signing])
    publish = ["publish", tenant.write("one", CODE), "--tenant", tenant.name, "--sign-with", command]
    assert stack.json(*publish, check=False, **cosign.environment)["skills"][0]["error"]["rule"] == "signature"
    key_id = trust(tenant, cosign)
    stack.cli(*publish, **cosign.environment)
    assert tenant.data("one") == "genuine"
    assert [one.signer for one in tenant.publisher().releases("one")] == [key_id]


def test_no_sign_leaves_nothing_to_sign_when_the_trial_fails(stack, tenant):
    folder = tenant.write("one", "def run(args): return args.missing")
    (report,) = stack.json("publish", folder, "--no-sign", "--tenant", tenant.name, check=False)["skills"]
    assert "failed its trial" in report["error"]["message"]
    assert "reference" not in report
