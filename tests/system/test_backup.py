from concurrent.futures import ThreadPoolExecutor

from skillcell import Client
from tests.support import probe
from tests.support.stack import Stack


def test_a_backup_made_under_load_restores_into_an_empty_home(tmp_path):
    with Stack(tmp_path / "old").running() as old:
        tenant = old.tenant("shop")
        tenant.publish("pay", probe.CODE)
        tenant.publish("single", probe.CODE, max_concurrency=1)
        tenant.publish("cat", None, {"scripts/cat.sh": "cat a"})
        done, ref, token = tenant.call("pay"), tenant.client().upload(b"kept"), tenant.client().token
        waiting = [tenant.call("single", {"sleep": 6}, wait_s=0).call_id for _ in range(3)][-1]
        key = old.cli("audit", "key").stdout.strip()
        old.cli("audit", "verify", "--checkpoint", tmp_path / "kept")
        with ThreadPoolExecutor() as pool:
            saving = pool.submit(old.cli, "backup", tmp_path / "backup.tar")
            while not saving.done():
                assert tenant.call("pay").status == "success"
            saving.result()
        tenant.client().cancel(waiting)
    old.cli("backup", tmp_path / "stopped.tar")
    assert (tmp_path / "backup.tar").stat().st_mode & 0o077 == 0
    assert "not empty" in old.cli("restore", tmp_path / "backup.tar", check=False).stderr

    new = Stack(tmp_path / "new")
    (tmp_path / "cut.tar").write_bytes((tmp_path / "backup.tar").read_bytes()[:5_000_000])
    assert "not a whole" in new.cli("restore", tmp_path / "cut.tar", check=False).stderr
    new.cli("restore", tmp_path / "backup.tar")
    with new.running():
        client = Client(new.url, token)
        assert client.wait(done.call_id) == done
        assert (
            client.call("cat", {"script": "scripts/cat.sh"}, files=[{"path": "a", "ref": ref}]).data["stdout"] == "kept"
        )
        # It may have run after the backup was made, so it does not run now.
        assert client.wait(waiting, 60).error.code == "outcome_unknown"
        new.cli("audit", "verify", "--key", key, "--checkpoint", tmp_path / "kept")
        ends = [event["call_id"] for event in new.events("shop") if event["type"] == "call.finished"]
        assert len(ends) == len(set(ends))

    again = Stack(tmp_path / "again")
    again.cli("restore", tmp_path / "stopped.tar")
    with again.running():
        assert Client(again.url, token).wait(waiting).error.code == "cancelled"
