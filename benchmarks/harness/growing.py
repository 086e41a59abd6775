"""Grows a request's example, one field at a time, as far as its JSON Schema allows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

Schema = dict[str, Any]
#: Gives a value of about that many bytes, or the largest that the schema allows.
Grow = Callable[[int], Any]

_DEEPEST = 3
#: For a list whose schema states no limit.
_LENGTHS = (100, 200_000)
_ADDRESSES = frozenset({"from", "to", "cc", "bcc", "reply_to", "email"})
#: Tags that are never closed are the slowest HTML to read.
_FILLERS = {"html": "<a><b>x", "": "Wörds, "}


def ways_to_grow(
    schema: Schema, example: Any, schemas: dict[str, Schema], path: str = ""
) -> Iterator[tuple[str, Grow]]:
    """Each field's path, and a function that gives the example with that field grown."""
    if "$ref" in schema:
        schema = schemas[schema["$ref"].rpartition("/")[2]]
    if path.count(".") > _DEEPEST or "enum" in schema or "const" in schema:
        return
    for choice in (*schema.get("oneOf", ()), *schema.get("anyOf", ())):
        limits = {name: value for name, value in schema.items() if name.startswith("max")}
        yield from ways_to_grow(choice | limits, example, schemas, path)
    kinds = schema.get("type", () if {"oneOf", "anyOf"} & schema.keys() else ("string", "object"))
    if "string" in kinds:
        yield path, partial(_text, path.rpartition(".")[2].rstrip("[]"), schema)
    if "array" in kinds:
        item = example[0] if isinstance(example, list) and example else None
        for inner, grow in ways_to_grow(schema.get("items", {}), item, schemas, f"{path}[]"):
            for most in [schema["maxItems"]] if "maxItems" in schema else _LENGTHS:
                yield f"{inner} x {most:,}", partial(_list, grow, most)
    if "object" in kinds and "properties" in schema:
        rest = dict.fromkeys(schema.get("required", ()), "ada")
        rest |= example if isinstance(example, dict) else {}
        for name, field in schema["properties"].items():
            for inner, grow in ways_to_grow(field, rest.get(name), schemas, f"{path}.{name}"):
                yield inner, partial(_with, rest, name, grow)
    elif "object" in kinds:
        yield f"{path}{{}}", lambda size: {"many": [{}] * (size // 3)}
        yield f"{path}{{text}}", partial(_texts, schema)


def _text(name: str, schema: Schema, size: int) -> str:
    size = min(size, schema.get("maxLength", size))
    filler = _FILLERS.get(name, _FILLERS[""])
    if name in _ADDRESSES:
        return f'"{filler * (size // 9)}" <ada@example.com>'
    if name.endswith(("url", "urls", "endpoint")):
        return "https://example.com/" + "a" * size
    return "A" * (size // 4 * 4) if name == "content" else (filler * (size // 8 + 1))[:size]


def _texts(schema: Schema, size: int) -> dict[str, str]:
    return {f"X-{number}": _text("", schema, size // 100) for number in range(100)}


def _list(grow: Grow, most: int, size: int) -> list[Any]:
    count = max(1, min(most, size // 200))
    return [grow(size // count)] * count


def _with(rest: dict[str, Any], name: str, grow: Grow, size: int) -> dict[str, Any]:
    bodies = ("html", "text") if name == "template" else ()
    return {key: value for key, value in rest.items() if key not in bodies} | {name: grow(size)}
