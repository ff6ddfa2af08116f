"""The command line that `skillcell-dispatcher` and `skillcell-worker` share."""

import argparse
import os
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import structlog

from skillcell.contract import SkillcellError
from skillcell.core import logs


def run_service(serve: Callable[[Path], None]) -> None:
    """Call `serve` with the state folder that the command line names. If it refuses to start, log why and exit."""
    parser = argparse.ArgumentParser()
    parser.add_argument("state", metavar="STATE_FOLDER", type=Path, help="the folder with the service's settings.json")
    parser.add_argument("--version", action="version", version=f"%(prog)s {version('skillcell')}")
    state = parser.parse_args().state
    logs.configure()
    # Only the service's own user may read the files that it writes.
    os.umask(0o077)
    try:
        serve(state)
    except SkillcellError as error:
        structlog.get_logger().error("refusing to serve", reason=error.error.message, hint=error.error.hint)
        sys.exit(1)
