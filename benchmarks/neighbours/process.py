"""Runs a tenant's loads in a process of their own, at the lowest priority: they stand for clients on other machines."""

import multiprocessing
import os
import resource
import time
from pathlib import Path

# The process ends by itself after this long, even if the benchmark has died.
_LONGEST_S = 90


class LoadProcess:
    def __init__(self, url, loads):
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_run, args=(url, loads, theirs), daemon=True)
        self._process.start()
        theirs.close()
        self._pipe.recv()

    def start(self):
        self._pipe.send("start")

    def finish(self):
        """Ends the loads, and returns a tally for each."""
        self._pipe.send("finish")
        tallies = self._pipe.recv()
        self._process.join()
        return tallies


def _run(url, loads, pipe):
    _lower_priority()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    pipe.send("ready")
    if pipe.poll(_LONGEST_S):
        pipe.recv()
        for load in loads:
            load.start(url)
        pipe.poll(_LONGEST_S)
        pipe.send([load.finish() for load in loads])


def _lower_priority():
    """Where Linux groups processes by session, `nice` counts only within one, so the session needs it too."""
    os.setsid()
    group = Path("/proc/self/autogroup")
    while group.exists():
        try:
            group.write_text("19")
            break
        except BlockingIOError:
            # The kernel takes ten such writes a second.
            time.sleep(0.1)
    os.nice(19)
