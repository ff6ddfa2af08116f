"""`python -m benchmarks.neighbours [ROW ...]`"""

import sys

from benchmarks.neighbours.runner import run_rows

sys.exit(0 if run_rows(sys.argv[1:]) else 1)
