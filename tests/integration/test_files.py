import base64
import hashlib
import os
import random

import pytest
from obstore.store import LocalStore

from skillcell.contract import SkillcellError
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.files.records import FileRecords
from skillcell.core.files.store import Upload
from skillcell.core.settings import ServiceSettings
from tests.support.stack import until

SHELL = {"scripts/do.sh": 'eval "$1"'}
BINARY = random.Random(1).randbytes(7_000_000)


@pytest.fixture(scope="module")
def shell(stack):
    tenant = stack.tenant("files", agents={name: {"domains": ["orders"]} for name in ("bot", "other")})
    tenant.publish("shell", None, SHELL, limits={"scratch_mb": 32})

    def do(command, *files, agent="bot", **options):
        return tenant.client(agent).call(
            "shell", {"script": "scripts/do.sh", "argv": [command]}, files=files, **options
        )

    tenant.do = do
    tenant.outputs = lambda envelope: {file.path: tenant.client().download(file) for file in envelope.files}
    return tenant


def test_text_binary_and_trees_go_in_and_only_what_changed_comes_out(shell):
    envelope = shell.do(
        "mkdir -p out/deep; cp data/a.bin out/deep/copy; printf X | dd of=same-size conv=notrunc status=none; "
        "mv moved renamed; : > empty; ./tool > 结果.txt",
        {"path": "data/a.bin", "ref": shell.client().upload(BINARY)},
        {"path": "same-size", "text": "abc"},
        {"path": "moved", "base64": base64.b64encode(b"\0\xff").decode()},
        {"path": "./tool", "text": "#!/bin/sh\necho ran", "executable": True},
    )
    assert shell.outputs(envelope) == {
        "out/deep/copy": BINARY,
        "same-size": b"Xbc",
        "renamed": b"\0\xff",
        "empty": b"",
        "结果.txt": b"ran\n",
    }
    copy = next(file for file in envelope.files if file.path == "out/deep/copy")
    assert (copy.size, copy.sha256) == (len(BINARY), hashlib.sha256(BINARY).hexdigest())
    assert all(BINARY[:64] not in path.read_bytes() for path in shell.stack.home.redis.rglob("*.aof"))
    assert shell.do("ls -A").data["stdout"] == ""


def test_an_output_is_the_next_calls_input_with_its_executable_bit(shell):
    (made,) = shell.do("echo 'echo chained' > next; chmod +x next").files
    assert shell.do("./next", made).data["stdout"] == "chained\n"
    assert shell.do("cat other", {"path": "other", "ref": made.url}).data["stdout"] == "echo chained\n"


def test_a_function_has_files_too_and_a_failed_call_keeps_them(tenant):
    tenant.publish("upper", "def run():\n    open('out', 'w').write(open('in').read().upper())\n    raise ValueError")
    envelope = tenant.call("upper", files=[{"path": "in", "text": "é"}])
    assert (envelope.status, tenant.client().download(envelope.files[0]).decode()) == ("error", "É")


def test_a_file_is_its_agents_alone(shell, tenant):
    (made,) = shell.do("echo secret > a").files
    assert shell.do("cat a", made, agent="other").error.code == "not_found"
    for client in (shell.client("other"), tenant.client()):
        with pytest.raises(SkillcellError, match="no file"):
            client.download(made)


def test_only_regular_files_leave_a_cell(shell):
    envelope = shell.do(
        "ln -s /etc/passwd link; ln -s / root; mkfifo pipe; echo x > $'new\\nline'; echo x > $'\\xff'; "
        "mkdir locked; echo kept > locked/a; chmod 0 locked/a locked; (while :; do ln -sf /etc/passwd swap; done) &"
    )
    assert shell.outputs(envelope) == {"locked/a": b"kept\n"}
    assert "left out" in envelope.warnings[0]
    assert shell.do("cd /tmp; rmdir work; ln -s /etc work").files == []
    assert shell.do("rm -f /tmp/.inputs; mkfifo /tmp/.inputs; echo > a").status == "success"


@pytest.mark.parametrize(
    "command",
    ["truncate -s 1T sparse", "head -c 9M /dev/zero > a; for n in 1 2 3 4; do ln a $n; done", "touch $(seq 1001)"],
)
def test_holes_links_and_many_files_are_capped(shell, command):
    envelope = shell.do(command)
    assert (envelope.error.code, envelope.data["exit_code"]) == ("output_too_large", 0)
    assert shell.do("true").status == "success"


@pytest.mark.parametrize(
    "files",
    [
        *([{"path": path, "text": ""}] for path in ("../a", "/a", "a//b", "", "a\\b", "a\0", "x" * 256)),
        [{"path": "a", "text": ""}, {"path": "a/b", "text": ""}],
        [{"path": "a", "text": "", "base64": ""}],
        [{"path": "a", "base64": "not base64!"}],
    ],
)
def test_a_bad_input_file_is_refused(shell, files):
    assert shell.do("true", *files).error.code == "invalid_request"


def test_inputs_that_cannot_fit_are_refused_before_the_queue(shell):
    ref = shell.client().upload(BINARY)
    envelope = shell.do("true", *({"path": str(n), "ref": ref} for n in range(5)))
    assert (envelope.error.code, envelope.attempts) == ("too_large", 0)


@pytest.mark.parametrize("ending", [b"!", b""])
def test_a_file_that_was_changed_in_the_store_reaches_nobody(shell, ending):
    ref = shell.client().upload(BINARY)
    (shell.stack.home.path / "files/files" / ref).write_bytes(BINARY[:-1] + ending)
    envelope = shell.do("echo ran", {"path": "a", "ref": ref})
    assert ("was changed" in envelope.result_summary, envelope.data) == (True, None)
    assert shell.do("true").status == "success"


def test_an_upload_that_overruns_or_is_abandoned_leaves_nothing(stack, tmp_path):
    records = FileRecords(stack.redis, Cipher("00" * 32), ServiceSettings.model_construct())
    upload = Upload(LocalStore(tmp_path), records, "abandoned", "bot", 2)
    with pytest.raises(SkillcellError, match="longer"):
        upload.write(b"abc")
    upload.abandon()
    upload = Upload(LocalStore(tmp_path), records, "abandoned", "bot", 2)
    upload.write(b"ab")
    assert (tmp_path / "abandoned" / upload.finish().id).exists()
    upload.abandon()
    assert (list(tmp_path.glob("abandoned/*")), stack.redis.hget("sc:file-bytes", "abandoned")) == ([], b"0")


def test_the_command_line_takes_local_files_and_saves_the_results(shell, tmp_path):
    (tmp_path / "in/sub").mkdir(parents=True)
    (tmp_path / "in/sub/a.bin").write_bytes(BINARY[:100_000])
    (tmp_path / "note.txt").write_text("one")
    args = '{"script": "scripts/do.sh", "argv": ["cp in/sub/a.bin b.bin; chmod +x b.bin; echo two >> doc/note.txt"]}'
    options = ("--args", args, "--file", "in", "--file", "note.txt=doc/note.txt")
    done = shell.stack.json("call", "shell", *options, cwd=tmp_path, SKILLCELL_TOKEN=shell.client().token)
    saved = tmp_path / "skillcell-out" / done["call_id"]
    assert ((saved / "b.bin").read_bytes(), os.access(saved / "b.bin", os.X_OK)) == (BINARY[:100_000], True)
    assert ((saved / "doc/note.txt").read_text(), (tmp_path / "note.txt").read_text()) == ("onetwo\n", "one")


def test_a_tenants_files_have_a_quota_and_expire(tight):
    tenant, other = tight.tenant("quota"), tight.tenant("neighbour")
    tenant.publish("shell", None, SHELL, limits={"memory_mb": 64})
    tenant.data("shell", {"script": "scripts/do.sh", "argv": ["true"]})
    over = tenant.call("shell", {"script": "scripts/do.sh", "argv": ["head -c 2M /dev/zero > a"]})
    assert (over.error.code, over.error.kind, over.data["exit_code"]) == ("quota_exceeded", "fatal", 0)
    stored = tight.home.path / "files/quota" / tenant.client().upload(BINARY[:600_000])
    with pytest.raises(SkillcellError, match="no room"):
        tenant.client().upload(BINARY[:600_000])
    assert other.client().upload(BINARY[:600_000])
    assert stored.exists()
    until(lambda: not stored.exists() and tight.redis.hget("sc:file-bytes", "quota") == b"0")
    assert tenant.client().upload(BINARY[:600_000])
