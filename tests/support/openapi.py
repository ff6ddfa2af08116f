"""Checks real responses against the OpenAPI document that a stack serves."""

import json
import re

import jsonschema_rs


def closed(schema):
    """A copy in which an object has no key beyond those that it lists, unless it says that it may."""
    if isinstance(schema, list):
        return [closed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    copy = {key: closed(value) for key, value in schema.items()}
    if schema.get("type") == "object" and "properties" in schema:
        copy.setdefault("additionalProperties", False)
    return copy


class ApiDescription:
    def __init__(self, stack):
        self.document = stack.operator.request("GET", "/openapi.json")
        self.operations = {
            (method.upper(), path): operation
            for path, methods in self.document["paths"].items()
            for method, operation in methods.items()
        }
        self._components = closed(self.document["components"])
        # The method, path and media type of each successful response that was checked.
        self.succeeded = set()

    def route_of(self, request):
        for method, path in self.operations:
            if method == request.method and re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", path), request.url.path):
                return method, path
        raise AssertionError(f"{request.method} {request.url.path} is not described")

    def check(self, response):
        route, status = self.route_of(response.request), str(response.status_code)
        described = self.operations[route]["responses"]
        content = (described.get(status) or described[f"{status[0]}XX"])["content"]
        media_type = response.headers["content-type"].partition(";")[0]
        assert media_type in content, (route, status, media_type)
        body = response.read()
        if media_type == "application/json":
            self._validate(content[media_type]["schema"], [json.loads(body)], route)
        elif media_type == "application/jsonl":
            self._validate(content[media_type]["itemSchema"], map(json.loads, body.splitlines()), route)
        if response.is_success:
            self.succeeded.add((*route, media_type))

    def _validate(self, schema, values, route):
        validator = jsonschema_rs.Draft202012Validator({**closed(schema), "components": self._components})
        for value in values:
            assert [str(error) for error in validator.iter_errors(value)] == [], route
