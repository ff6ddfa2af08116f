"""`make bench`, or `make bench ONLY=name` for one part."""

import importlib
import os
import platform
import sys
import tempfile

from tests.support.stack import Stack

PARTS = ("calls", "fairness", "files", "publishing", "arguments")

with tempfile.TemporaryDirectory() as home, Stack(home).running() as stack:
    engine = stack.engine.version()["Version"]
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, Docker {engine}")
    for part in sys.argv[1:] or PARTS:
        importlib.import_module(f"benchmarks.{part}").run(stack)
