"""Real tool schemas and calls, from the file that BFCL_CALLS names. It needs no stack."""

import json
import os
import re
from collections import Counter
from pathlib import Path

from benchmarks.measure import print_table
from skillcell.contract import SkillcellError
from skillcell.core.schema.arguments import Arguments


def _outcome(row):
    try:
        arguments = Arguments(row["schema"], row["name"])
        arguments.check_defaults()
    except SkillcellError as error:
        return "schema refused", re.sub(
            r"The default .* breaks its own schema.*", "a default breaks it", error.error.message
        )
    try:
        return ("repaired" if arguments.check(row["arguments"])[1] else "accepted"), ""
    except SkillcellError as error:
        issue = error.error.issues[0]
        unknown = issue.received.startswith("an unknown name")
        return "refused", "an unknown name" if unknown else re.sub(
            r"one of .*", "one of an enum", f"expected {issue.expected}"
        )


def run(_stack):
    if "BFCL_CALLS" not in os.environ:
        print("\nSet BFCL_CALLS to a JSON Lines file of {name, schema, arguments, valid} for the arguments part.")
        return
    rows = map(json.loads, Path(os.environ["BFCL_CALLS"]).read_text().splitlines())
    counts = Counter(("valid" if row["valid"] else "invalid", *_outcome(row)) for row in rows)
    print_table(("call", "outcome", "reason", "count"), [(*key, count) for key, count in sorted(counts.items())])
