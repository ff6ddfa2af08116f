"""Responses that belong to no one part of the API."""

from typing import Literal

from pydantic import BaseModel, Field

from skillcell.contract.errors import Error


class ErrorResponse(BaseModel):
    """The body of a refusal or a failure. A refused call or plan has these fields too, within its envelope."""

    status: Literal["error"]
    result_summary: str
    error: Error


class Healthy(BaseModel):
    """The answer of a health check that passed."""

    status: Literal["ok"]


class RegistryToken(BaseModel):
    """A bearer token for the image registry, as the Docker registry's token protocol has it."""

    token: str
    expires_in: int


class UploadedFile(BaseModel):
    """A file that was stored."""

    ref: str = Field(description="What a call names it by.")
    url: str
    size: int
    sha256: str
