"""`make bench`, or `make bench ONLY=name` for one part."""

import importlib
import os
import platform
import sys
import tempfile
from pathlib import Path

from tests.support import web
from tests.support.stack import Stack

PARTS = (
    # First, before results of the other parts begin to expire from Redis.
    "cost",
    "calls",
    "catalog",
    "plans",
    "egress",
    "fairness",
    "files",
    "publishing",
    "arguments",
    "routing",
    "search",
    "audit",
    "ledger",
    "neighbours",
)

with (
    tempfile.TemporaryDirectory() as scratch,
    Stack(Path(scratch, "home"), SKILLCELL_EGRESS_CA_FILE=web.write_authority(Path(scratch))).running() as stack,
):
    engine = stack.engine.version()["Version"]
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, Docker {engine}")
    for part in sys.argv[1:] or PARTS:
        importlib.import_module(f"benchmarks.{part}").run(stack)
