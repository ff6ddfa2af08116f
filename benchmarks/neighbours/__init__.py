"""What a quiet tenant gets while a greedy one, inside its limits, takes all that it can of one resource.

It runs on a stack of its own with default settings, and tenants use only the HTTP interface. Start with `runner.py`.
The greedy tenants' rows are in `rows/`, and the quiet tenant is in `quiet.py`.

`ROWS=sleep,floats make bench ONLY=neighbours` chooses rows, and so does `python -m benchmarks.neighbours sleep floats`.
"""

import os

from benchmarks.neighbours.runner import run_rows


def run(_shared_stack):
    run_rows(os.environ.get("ROWS", "").replace(",", " ").split())
