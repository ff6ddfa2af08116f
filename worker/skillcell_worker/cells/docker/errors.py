"""Turns a failed request to the engine into an error that a caller can act on."""

from collections.abc import Iterator
from contextlib import contextmanager

import requests
from docker.errors import APIError, DockerException

from skillcell.contract import SkillcellError

REQUEST_ERRORS = (DockerException, requests.RequestException)


@contextmanager
def engine_errors(action: str) -> Iterator[None]:
    """`action` completes the sentence "The Docker engine could not ..."."""
    try:
        yield
    except (*REQUEST_ERRORS, OSError) as error:
        reason = error.explanation if isinstance(error, APIError) else error
        raise SkillcellError(
            "unavailable",
            f"The Docker engine could not {action}: {reason}",
            "Run `skillcell doctor` where the worker runs.",
        ) from error
