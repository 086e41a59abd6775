"""Renders an OpenAPI document as one page, which needs no script and nothing from elsewhere."""

import json
import re
from dataclasses import dataclass
from typing import Any

from mailsvc.web.pages import environment

_DEEPEST = 4
_BOUNDS = {
    "minimum": "from {}",
    "maximum": "up to {}",
    "maxLength": "up to {} characters",
    "maxItems": "up to {} items",
}


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    type: str
    required: bool
    description: str
    #: Its bounds and default.
    facts: list[str]
    members: list["Field"]


def render_reference(document: dict[str, Any]) -> str:
    reader = _Reader(document["components"]["schemas"])
    topics: dict[str, list[dict[str, Any]]] = {tag["name"]: [] for tag in document["tags"]}
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            topics[operation["tags"][0]].append(reader.operation(method.upper(), path, operation))
    error = reader.members(document["components"]["schemas"]["Error"])
    template = environment.get_template("docs/reference.html")
    return template.render(info=document["info"], topics=topics, error=error)


class _Reader:
    def __init__(self, schemas: dict[str, Any]) -> None:
        self._schemas = schemas

    def operation(self, method: str, path: str, operation: dict[str, Any]) -> dict[str, Any]:
        takes, body = _only(operation.get("requestBody"))
        gives, answer = _only(operation["responses"]["200"])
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
            "takes": takes and self._kind(takes, body),
            "body": self.members(body.get("schema", {})),
            "gives": self._kind(gives, answer),
            "answer": self.members(answer.get("schema", {})),
            "curl": _curl(method, path, operation, takes, body),
        }

    def members(self, schema: dict[str, Any], depth: int = 0) -> list[Field]:
        """The fields of an object, or of those that a list, a map or a choice holds."""
        found: list[Field] = []
        for option in self._options(schema) if depth < _DEEPEST else ():
            required = option.get("required", ())
            for name, member in option.get("properties", {}).items():
                found.append(self._field(name, member, name in required, depth))
            if isinstance(inner := option.get("items") or option.get("additionalProperties"), dict):
                found += self.members(inner, depth + 1)
        return found

    def _field(self, name: str, schema: dict[str, Any], required: bool, depth: int) -> Field:
        facts = [
            words.format(option[key])
            for option in self._options(schema)
            for key, words in _BOUNDS.items()
            if key in option
        ]
        if schema.get("default") not in (None, "", []) and len(schema.get("enum", "..")) > 1:
            facts.append(f"by default {json.dumps(schema['default'])}")
        description = schema.get("description", "")
        members = self.members(schema | {"required": ()}, depth + 1)
        return Field(name, self._type(schema), required, description, facts, members)

    def _kind(self, media_type: str, media: dict[str, Any]) -> str:
        return self._type(media["schema"]) if media_type == "application/json" else media_type

    def _type(self, schema: dict[str, Any]) -> str:
        names: list[str] = []
        for option in self._options(schema):
            types = option.get("type", "any")
            if "enum" in option:
                names += map(json.dumps, option["enum"])
            elif types == "array":
                names.append(f"list of {self._inner(option.get('items', {}))}")
            elif isinstance(values := option.get("additionalProperties"), dict):
                names.append(f"map of {self._inner(values)}")
            else:
                names += [option.get("format", types)] if isinstance(types, str) else types
        return " | ".join(dict.fromkeys(names))

    def _inner(self, schema: dict[str, Any]) -> str:
        name = self._type(schema)
        return f"({name})" if " | " in name else name

    def _options(self, schema: dict[str, Any]) -> list[dict[str, Any]]:
        if "$ref" in schema:
            return self._options(self._schemas[schema["$ref"].rpartition("/")[2]])
        if "anyOf" in schema:
            return [option for choice in schema["anyOf"] for option in self._options(choice)]
        return [schema]


def _only(message: dict[str, Any] | None) -> tuple[str, dict[str, Any]]:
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
