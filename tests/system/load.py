"""Callers that keep calling while something breaks, and the account of their calls afterwards."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.support.stack import until

_MOST_CALLS, _MOST_S = 3000, 300
_OPEN = ("queued", "running")


class Load:
    def __init__(self, clients, skills, args):
        self._clients, self._skills, self._args = clients, skills, args
        # What each call was told to echo, and the first answer to it.
        self.answers = {}

    @contextmanager
    def running(self):
        stop, callers = threading.Event(), [(client, skill) for client in self._clients for skill in self._skills]
        with ThreadPoolExecutor(len(callers)) as pool:
            work = [pool.submit(self._call, stop, number, *caller) for number, caller in enumerate(callers)]
            try:
                yield self
            finally:
                stop.set()
        for one in work:
            one.result()

    def _call(self, stop, caller, client, skill):
        deadline = time.monotonic() + _MOST_S
        for number in range(_MOST_CALLS):
            if stop.wait(0.05) or time.monotonic() > deadline:
                return
            echo = f"{caller}-{number}"
            self.answers[echo] = client.call(skill, self._args | {"echo": echo}, wait_s=1)

    def await_successes(self, count):
        def successes():
            return sum(one.status == "success" for one in list(self.answers.values()))

        before = successes()
        until(lambda: successes() >= before + count, 120)

    def settle(self, events):
        """Checks that every accepted call has one envelope and one final event, and returns the envelopes."""
        accepted = {one["call_id"] for one in events() if one["type"] == "call.accepted"}
        envelopes = []
        for echo, first in self.answers.items():
            if first.call_id not in accepted:
                assert first.status == "error", first
                assert first.error.code in ("unavailable", "outcome_unknown"), first
                continue
            final, *others = (client.wait(first.call_id, 120) for client in self._clients)
            assert final.status not in _OPEN, final
            assert all(other == final for other in others)
            assert final.data["echo"] == echo if final.status == "success" else final.error.code == "outcome_unknown"
            envelopes.append(final)
        counts = Counter((one["type"], one.get("call_id")) for one in events())
        for one in envelopes:
            assert (counts["call.accepted", one.call_id], counts["call.finished", one.call_id]) == (1, 1), one
        return envelopes
