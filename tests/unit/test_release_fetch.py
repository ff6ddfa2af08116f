"""A worker that dies while it fetches a release must leave a call that another worker may run."""

from unittest.mock import MagicMock, Mock

from skillcell.contract.admin import ImageRef
from skillcell.core.images import verifier
from skillcell_worker import execute
from skillcell_worker.job_checks import JobChecker


def test_a_call_is_not_marked_as_started_while_its_release_is_fetched(monkeypatch):
    steps = []

    def set_started(lease, started):
        steps.append(f"started={started}")
        lease.started = started
        return True

    def fetch(*_):
        steps.append("fetch")
        return Mock()

    def invoke(*_):
        steps.append("run")
        return Mock(result=Mock(flags=0, size=0))

    monkeypatch.setattr(verifier.images, "fetch_signed_image", fetch)
    monkeypatch.setattr(verifier.verification, "verify", lambda *_, **__: Mock(manifest=Mock(candidate=True)))
    monkeypatch.setattr(execute, "extra_buffer_mb", lambda *_: 0)
    monkeypatch.setattr(execute.outcomes, "of_invocation", lambda *_: Mock(transient=False))
    ledger = Mock(version=1)
    ref = ImageRef(tenant="acme", name="refund", version="1.0.0", digest="sha256:" + "0" * 64)
    job = Mock(ref=ref, ledger_version=1, accepted_ms=1, deadline_ms=2, traits=Mock(only_gives_instructions=False))
    cell, active_calls = Mock(), MagicMock()
    executor = execute.Executor(
        records=Mock(set_started=set_started, replication=Mock(needed=False)),
        active_calls=active_calls,
        checker=JobChecker(ledger, verifier.ReleaseVerifier(ledger, Mock()).verified, Mock(), 0),
        entitlements=Mock(resolve=lambda _: Mock(cell_config=cell.config)),
        bundles=Mock(),
        pool=Mock(take_idle=lambda _: cell),
        invoker=Mock(invoke=invoke),
        capacity=MagicMock(),
        extra_buffers=Mock(),
    )

    def steps_of_a_call():
        steps.clear()
        lease = Mock(job=job, started=True)
        executor.records.claim.return_value = Mock(lease=lease, now_ms=1, input=b"{}")
        active_calls.track.return_value.__enter__.return_value = Mock(lease=lease, stop_reason=None)
        executor.execute("id")
        return steps

    assert steps_of_a_call() == ["started=False", "fetch", "started=True", "run"]
    assert steps_of_a_call() == ["run"]
    ledger.version += 1
    assert steps_of_a_call() == ["run"]
