"""Renders an OpenAPI document as one page, which needs no script and nothing from elsewhere."""

import json
import re
from collections import ChainMap
from dataclasses import dataclass
from typing import Any

from mailsvc.web.pages import environment

#: How many levels of nested objects the page lists.
_MAX_DEPTH = 4
_BOUNDS = {
    "minimum": "from {:,.0f}",
    "maximum": "up to {:,.0f}",
    "maxLength": "up to {:,} characters",
    "maxItems": "up to {:,} items",
}


@dataclass(frozen=True, slots=True)
class Field:
    """One row of the page: a parameter, or a field of a body."""

    name: str
    type: str
    required: bool
    description: str
    #: Its bounds and default.
    facts: list[str]
    members: list["Field"]


def render_reference(document: dict[str, Any], prefix: str = "") -> str:
    reader = _Reader(document["components"]["schemas"])
    topics: dict[str, list[dict[str, Any]]] = {tag["name"]: [] for tag in document["tags"]}
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            topics[operation["tags"][0]].append(reader.operation(method.upper(), path, operation))
    error = reader.members(document["components"]["schemas"]["Error"])
    template = environment.get_template("docs/reference.html")
    return template.render(info=document["info"], topics=topics, error=error, prefix=prefix)


class _Reader:
    """Turns operations and their JSON Schemas into what the template shows."""

    def __init__(self, schemas: dict[str, Any]) -> None:
        self._schemas = schemas

    def operation(self, method: str, path: str, operation: dict[str, Any]) -> dict[str, Any]:
        takes, body = _content(operation.get("requestBody"))
        gives, answer = _content(operation["responses"]["200"])
        parameters = {
            place: [
                self._field(p["name"], p["schema"] | p, p.get("required", False), 0)
                for p in operation.get("parameters", ())
                if p["in"] == place
            ]
            for place in ("query", "header")
        }
        return operation | {
            "method": method,
            "path": path,
            **parameters,
            "takes": takes and self._body_type(takes, body),
            "body": self.members(body.get("schema", {})),
            "gives": self._body_type(gives, answer),
            "answer": self.members(answer.get("schema", {})),
            "curl": _curl(method, path, operation, takes, body),
        }

    def members(self, schema: dict[str, Any], depth: int = 0) -> list[Field]:
        """The fields of an object, or of those that a list, a map or a choice holds."""
        found: list[Field] = []
        for option in self._options(schema) if depth < _MAX_DEPTH else ():
            required = option.get("required", ())
            for name, member in option.get("properties", {}).items():
                found.append(self._field(name, member, name in required, depth))
            if isinstance(inner := option.get("items") or option.get("additionalProperties"), dict):
                found += self.members(inner, depth + 1)
        return found

    def _field(self, name: str, schema: dict[str, Any], required: bool, depth: int) -> Field:
        # A bound may stand on a union or on one of its members.
        merged = ChainMap(schema, *self._options(schema))
        facts = [words.format(merged[key]) for key, words in _BOUNDS.items() if key in merged]
        if schema.get("default") not in (None, "", []) and "const" not in schema:
            facts.append(f"by default {json.dumps(schema['default'])}")
        description = schema.get("description", "")
        members = self.members(schema | {"required": ()}, depth + 1)
        return Field(name, self._type(schema), required, description, facts, members)

    def _body_type(self, media_type: str, media: dict[str, Any]) -> str:
        return self._type(media["schema"]) if media_type == "application/json" else media_type

    def _type(self, schema: dict[str, Any]) -> str:
        names: list[str] = []
        for option in self._options(schema):
            types = option.get("type", "any")
            if "const" in option:
                names.append(json.dumps(option["const"]))
            elif "enum" in option:
                names += map(json.dumps, option["enum"])
            elif types == "array":
                names.append(f"list of {self._item_type(option.get('items', {}))}")
            elif values := option.get("additionalProperties"):
                names.append(f"map of {self._item_type(values)}")
            else:
                names += [option.get("format", types)] if isinstance(types, str) else types
        return " | ".join(dict.fromkeys(names))

    def _item_type(self, schema: dict[str, Any]) -> str:
        name = self._type(schema)
        return f"({name})" if " | " in name else name

    def _options(self, schema: dict[str, Any]) -> list[dict[str, Any]]:
        """The members of a union, or else the schema alone, with references followed."""
        if "$ref" in schema:
            return self._options(self._schemas[schema["$ref"].rpartition("/")[2]])
        if "anyOf" in schema:
            return [option for choice in schema["anyOf"] for option in self._options(choice)]
        return [schema]


def _content(message: dict[str, Any] | None) -> tuple[str, dict[str, Any]]:
    """The media type of a request body or a response, and its schema and example."""
    return next(iter(message["content"].items())) if message else ("", {})


def _curl(
    method: str, path: str, operation: dict[str, Any], takes: str, body: dict[str, Any]
) -> str:
    target = re.sub(r"\{(\w+)\}", lambda name: f"${name[1].upper()}", path)
    is_implied = method == ("POST" if takes else "GET")
    lines = [f"curl {'' if is_implied else f'-X {method} '}$MAILSVC_URL{target}"]
    if operation["security"]:
        lines.append('-H "Authorization: Bearer $KEY"')
    if takes == "application/json":
        example = json.dumps(body.get("example", {}), indent=2).replace("\n", "\n  ")
        lines.append(f"--json '{example}'")
    elif takes:
        lines.append(f'-H "Content-Type: {takes}" --data-binary @message.eml')
    return " \\\n  ".join(lines)
