"""Guesses sample variables from how a template uses them, so that it can be previewed."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from jinja2 import TemplateSyntaxError, nodes

from mailsvc.templating.catalog import Catalog
from mailsvc.templating.render.sandbox import PROVIDED, Sandbox
from mailsvc.templating.source import PARTS, TemplateSource

#: The keys that lead to a value, such as `("order", "lines", None)`. None is a list's item.
_Path = tuple[str | None, ...]

_MOMENT = "2027-01-04T09:00:00Z"
_BY_FILTER: dict[str, Any] = {
    **dict.fromkeys(("date", "time", "datetime"), _MOMENT),
    **dict.fromkeys(("number", "currency", "round", "int", "float", "abs"), 1234.5),
    **dict.fromkeys(("join", "first", "last", "sort"), ("one", "two")),
    "percent": 0.25,
    "duration": 3600,
}
#: Parsing runs in the caller's process, so it is bounded by size.
_MOST_CHARACTERS = 500_000


def guess_variables(source: TemplateSource, catalog: Catalog) -> dict[str, Any]:
    uses: list[tuple[_Path, Any]] = [(tuple(name.split(".")), None) for name in source.required]
    pending = [(source, part) for part in PARTS]
    budget, local = _MOST_CHARACTERS, set[str]()
    for current, part in pending:
        text = getattr(current, part) or ""
        if (budget := budget - len(text)) < 0:
            break
        with suppress(TemplateSyntaxError, RecursionError, ValueError):
            tree = Sandbox(part).parse(text)
            local.update(_local_names(tree))
            uses += _uses(tree, {}, None)
            for link in tree.find_all((nodes.Extends, nodes.Include)):
                target = getattr(link, "template", None)
                name = str(target.value) if isinstance(target, nodes.Const) else ""
                found = catalog.include(name, part, source.locale)
                if found and found not in pending and not found[0].name.startswith("mailsvc_"):
                    pending.append(found)
    example: dict[str, Any] = {}
    # Deep paths go first and typed uses next, since the first to claim a place keeps it.
    for path, value in sorted(uses, key=lambda use: (-len(use[0]), use[1] is None)):
        if path[0] in source.required or path[0] not in local | PROVIDED:
            _place(example, path, _sample(path) if value is None else value)
    return example


def _local_names(tree: nodes.Template) -> Iterator[str]:
    yield from (name.name for name in tree.find_all(nodes.Name) if name.ctx != "load")
    yield from (macro.name for macro in tree.find_all(nodes.Macro))
    yield from (module.target for module in tree.find_all(nodes.Import))
    for statement in tree.find_all(nodes.FromImport):
        yield from (name if isinstance(name, str) else name[1] for name in statement.names)


def _uses(node: nodes.Node, loops: dict[str, _Path], value: Any) -> Iterator[tuple[_Path, Any]]:
    if path := _path(node, loops):
        yield path, value
    elif isinstance(node, nodes.For) and (path := _path(node.iter, loops)):
        yield (*path, None), None
        if isinstance(node.target, nodes.Name):
            loops = loops | {node.target.name: (*path, None)}
        for child in node.body:
            yield from _uses(child, loops, None)
    elif isinstance(node, nodes.Call) and isinstance(node.node, nodes.Getattr):
        for child in (node.node.node, *node.iter_child_nodes(exclude=("node",))):
            yield from _uses(child, loops, None)
    else:
        numeric = isinstance(node, nodes.Add | nodes.Sub | nodes.Mul | nodes.Div) or (
            isinstance(node, nodes.Compare) and node.ops[0].op in ("gt", "gteq", "lt", "lteq")
        )
        for child in node.iter_child_nodes():
            if isinstance(node, nodes.Filter) and child is node.node:
                yield from _uses(child, loops, _BY_FILTER.get(node.name))
            else:
                yield from _uses(child, loops, 2 if numeric else None)


def _path(node: nodes.Node, loops: dict[str, _Path]) -> _Path:
    if isinstance(node, nodes.Name):
        return loops.get(node.name, (node.name,))
    if isinstance(node, nodes.Getattr) and (parent := _path(node.node, loops)):
        return (*parent, node.attr)
    if isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Const):
        parent, key = _path(node.node, loops), node.arg.value
        return parent and (*parent, key if isinstance(key, str) else None)
    return ()


def _place(holder: Any, path: _Path, value: Any) -> None:
    key, rest = path[0], path[1:]
    fresh = ([] if rest[0] is None else {}) if rest else value
    if key is None and isinstance(holder, list):
        if not holder:
            holder.append(fresh)
        inner = holder[0]
    elif key is not None and isinstance(holder, dict):
        inner = holder.setdefault(key, fresh)
    else:
        return
    if rest:
        _place(inner, rest, value)


def _sample(path: _Path) -> str:
    name = next(key for key in reversed(path) if key is not None)
    if name.lower().endswith(("url", "link")):
        return "https://example.com/"
    if name.lower().endswith("email"):
        return "ada@example.com"
    return "EUR" if name == "currency" else f"[{name}]"
