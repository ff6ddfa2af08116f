"""Callers that keep calling while a test changes things."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.support.stack import until


@contextmanager
def steady(client, skill, args=None, callers=4):
    """Yields the envelopes so far."""
    envelopes, stop = [], threading.Event()

    def keep_calling():
        while not stop.is_set():
            envelopes.append(client.call(skill, args))

    with ThreadPoolExecutor(callers) as pool:
        running = [pool.submit(keep_calling) for _ in range(callers)]
        try:
            until(lambda: len(envelopes) > 20)
            yield envelopes
        finally:
            stop.set()
    for one in running:
        one.result()
