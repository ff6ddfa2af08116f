"""Responses that FastAPI does not serialise, and what OpenAPI must be told about them."""

from typing import Any

from fastapi import Response
from pydantic import BaseModel, TypeAdapter
from pydantic_core import from_json, to_json

from skillcell.contract.service import ErrorResponse
from skillcell.dispatcher.calls.results import Reply

# The `responses` argument of a route.
Documented = dict[int | str, dict[str, Any]]

BYTES = "application/octet-stream"
CSV = "text/csv"
JSON_LINES = "application/jsonl"
# A browser must save what a skill wrote, never render it.
DOWNLOAD_HEADERS = {"Content-Disposition": "attachment", "X-Content-Type-Options": "nosniff"}

# Entries of an OpenAPI `content` object.
BYTES_CONTENT = {BYTES: {"schema": {"type": "string", "contentMediaType": BYTES}}}
CSV_CONTENT = {CSV: {"schema": {"type": "string"}}}


def respond(reply: Reply) -> Response:
    """Sends JSON that is serialised already."""
    headers = {}
    if reply.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    elif reply.status in (429, 503):
        headers["Retry-After"] = str(reply.retry_after_s or 1)
    return Response(reply.body, reply.status, headers, "application/json")


def failures(body: Any = ErrorResponse) -> Documented:
    return {
        "4XX": {"model": body, "description": "The request was refused."},
        "5XX": {"model": body, "description": "The dispatcher, or a service that it needs, failed."},
    }


def envelopes(envelope: type[BaseModel]) -> Documented:
    return {
        200: {"model": envelope, "description": "It has ended, in success or in error."},
        202: {"model": envelope, "description": "It has not ended yet."},
    }


def json_lines_content(line: Any) -> dict[str, Any]:
    return {JSON_LINES: {"itemSchema": _inline_schema(line)}}


def reads_own_body(model: type[BaseModel]) -> dict[str, Any]:
    """The `openapi_extra` of a route that authenticates and parses its body without FastAPI's help."""
    content = {"application/json": {"schema": _inline_schema(model)}}
    return {"security": [{"bearer": []}], "requestBody": {"required": True, "content": content}}


def _inline_schema(model: Any) -> Any:
    """A schema with its definitions written in place, because FastAPI has not put them among the components."""
    schema = TypeAdapter(model).json_schema()
    definitions = schema.pop("$defs", {})
    text = to_json(schema)
    for name, definition in definitions.items():
        text = text.replace(b'{"$ref":"#/$defs/%b"}' % name.encode(), to_json(definition))
    return from_json(text)
