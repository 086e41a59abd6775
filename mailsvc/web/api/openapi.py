"""Writes the OpenAPI 3.1 document from the table of routes, so that the two cannot differ."""

import inspect
import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, get_type_hints

import msgspec
from litestar.response.base import ASGIResponse

from mailsvc.model.callers import Permission
from mailsvc.model.paging import Page
from mailsvc.web.access import Access
from mailsvc.web.api import free_shapes, notes
from mailsvc.web.api.free_shapes import Schema
from mailsvc.web.api.route import Route

_SCHEMAS = "#/components/schemas/"
_ERROR = {
    "type": "object",
    "required": ["statusCode", "name", "message"],
    "properties": {
        "statusCode": {"type": "integer"},
        "name": {"type": "string", "description": "Such as `validation_error` or `not_found`."},
        "message": {"type": "string", "description": "Names the field and the cause."},
        "id": {"type": "string", "description": "With a 502: the email that failed inline."},
    },
}


class _Provider(msgspec.Struct):
    """Holds the place of a schema from `free_shapes`."""


def openapi_document(routes: Sequence[Route]) -> dict[str, Any]:
    shapes = [shape for route in routes for shape in (route.body, _answer(route))]
    described = [shape for shape in dict.fromkeys(shapes) if _is_json(shape)]
    found, components = msgspec.json.schema_components(described, ref_template=_SCHEMAS + "{name}")
    schemas = dict(zip(described, found, strict=True))
    components |= {
        "_Provider": free_shapes.provider(),
        "ProviderFields": free_shapes.provider_fields(),
        "SettingsChange": free_shapes.settings_change(),
        "Error": _ERROR,
    }
    for name, fields in notes.FIELDS.items():
        for field, description in fields.items():
            components[name]["properties"][field]["description"] = description
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    error = {"description": "An error.", "content": {"application/json": {"schema": _ref("Error")}}}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "mailsvc",
            "version": version("mailsvc"),
            "description": notes.INTRODUCTION,
        },
        "tags": [{"name": topic} for topic in dict.fromkeys(route.topic for route in routes)],
        "paths": _tidied(paths),
        "components": {
            "schemas": {_name(name): _tidied(schema) for name, schema in components.items()},
            "responses": {"Error": error},
            "securitySchemes": {"apiKey": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route, schemas: dict[Any, Schema]) -> dict[str, Any]:
    line, answer = f"{route.method} {route.path}", _answer(route)
    summary, *rest = re.split(r"(?<=\.)\s+", inspect.getdoc(route.endpoint) or line, maxsplit=1)
    permissions = [
        permission.value for permission in Permission if permission in route.access.value
    ]
    keys = " or ".join(f"`{permission}`" for permission in permissions)
    who = f"Needs a key with {keys}." if keys else "Needs no key."
    if _is_json(answer):
        content = {"application/json": {"schema": schemas[answer]}}
    else:
        content = {notes.MEDIA_TYPES.get(line, "*/*"): {}}
    operation: dict[str, Any] = {
        "operationId": re.sub(r"\W+", "_", line.lower()).strip("_"),
        "tags": [route.topic],
        "summary": summary.removesuffix("."),
        "description": " ".join([*rest, who]),
        "security": [] if route.access is Access.PUBLIC else [{"apiKey": []}],
        "parameters": _parameters(route),
        "responses": {
            "200": {"description": "Success.", "content": content},
            **dict.fromkeys(("4XX", "5XX"), {"$ref": "#/components/responses/Error"}),  # noqa: RUF024
        },
    }
    if route.body is not None:
        operation["requestBody"] = _request_body(route, schemas)
    return operation


def _request_body(route: Route, schemas: dict[Any, Schema]) -> dict[str, Any]:
    if route.body is bytes:
        return {"required": True, "content": {"message/rfc822": {"schema": {"type": "string"}}}}
    free = {"/settings": "SettingsChange", "/providers/{name}": "ProviderFields"}.get(route.path)
    media = {"schema": _ref(free) if free else schemas[route.body]}
    if example := notes.EXAMPLES.get(f"{route.method} {route.path}"):
        media["example"] = example
    return {"required": True, "content": {"application/json": media}}


def _parameters(route: Route) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"\{(\w+)\}", route.path)
    ]
    for field in msgspec.structs.fields(route.query) if route.query else ():
        schema = msgspec.json.schema(field.type)
        # A query has no null: the parameter is left out instead.
        options = [o for o in schema.get("anyOf", [schema]) if o.get("type") != "null"]
        schema = options[0] if len(options) == 1 else {"anyOf": options}
        if field.default not in (None, msgspec.NODEFAULT):
            schema["default"] = field.default
        name = field.encode_name
        found.append({"name": name, "in": "query", "required": field.required, "schema": schema})
        if name in notes.PARAMETERS:
            found[-1]["description"] = notes.PARAMETERS[name]
    text = {"schema": {"type": "string"}}
    return found + [
        {"name": h, "in": "header", **notes.HEADERS.get(h, text)} for h in route.headers
    ]


def _answer(route: Route) -> Any:
    answer = get_type_hints(route.endpoint, include_extras=True)["return"]
    if route.path.startswith("/providers"):
        return {dict[str, Any]: _Provider, Page[dict[str, Any]]: Page[_Provider]}.get(
            answer, answer
        )
    return answer


def _is_json(shape: Any) -> bool:
    return shape not in (None, bytes, ASGIResponse)


def _ref(name: str) -> Schema:
    return {"$ref": _SCHEMAS + name}


def _name(generated: str) -> str:
    """msgspec's `Page_Webhook_` is `WebhookPage`, which makes a better class in a client."""
    return re.sub(r"^Page_(.+)_$", r"\1Page", generated).strip("_")


def _tidied(part: Any) -> Any:
    """With schemas renamed, and without their titles, which hold Python's names."""
    if isinstance(part, list):
        return [_tidied(item) for item in part]
    if not isinstance(part, dict):
        return part
    tidied = {key: value if key == "example" else _tidied(value) for key, value in part.items()}
    if isinstance(part.get("$ref"), str) and part["$ref"].startswith(_SCHEMAS):
        tidied |= _ref(_name(part["$ref"].removeprefix(_SCHEMAS)))
    if isinstance(part.get("title"), str):
        del tidied["title"]
    return tidied
