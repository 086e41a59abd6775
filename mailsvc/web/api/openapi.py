"""The OpenAPI document, which Litestar generates from the controllers.

It is generated from an application of its own, so that the one that serves requests carries none
of this in memory.
"""

import inspect
import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated, Any, get_args

import msgspec
from litestar import Litestar
from litestar.handlers import HTTPRouteHandler
from litestar.openapi import OpenAPIConfig
from litestar.openapi.spec import Components, Schema, SecurityScheme, Tag
from litestar.params import QueryParameter
from litestar.plugins import DIPlugin, OpenAPISchemaPlugin
from litestar.routes import HTTPRoute
from litestar.typing import FieldDefinition

from mailsvc.model import limits
from mailsvc.model.callers import Permission
from mailsvc.model.paging import Paging
from mailsvc.web.access import BOUND
from mailsvc.web.api.bodies import DynamicObject
from mailsvc.web.api.controllers import CONTROLLERS
from mailsvc.web.api.me import require_token
from mailsvc.web.api.query import QueryReader
from mailsvc.web.errors import ErrorBody

_INTRODUCTION = f"""\
Send `Authorization: Bearer KEY` with each request. Success is always 200. An error is \
`{{"statusCode", "name", "message"}}`, and its message names the field and the cause. An unknown \
field is an error.

Lists come newest first, and take `limit`, `after` and `before`. Times are RFC 3339. Durations \
are written `90s`, `10m`, `2h` or `5d`. A body may be {limits.REQUEST_BYTES >> 20} MB if it \
carries mail, a template, a notification or a batch of recipients, and \
{limits.SMALL_REQUEST_BYTES >> 20} MB on most other routes."""

_FIELD_DESCRIPTIONS = {
    Paging: {
        "after": "The id of the last item of a page: gives older items.",
        "before": "The id of the first item of a page: gives newer items.",
    },
    **{shape: fields for each in CONTROLLERS for shape, fields in each.field_descriptions.items()},
}
_SCHEMAS = "#/components/schemas/"


def openapi_document() -> dict[str, Any]:
    tags = dict.fromkeys(tag for controller in CONTROLLERS for tag in controller.tags or ())
    bearer = SecurityScheme("http", scheme="bearer")
    config = OpenAPIConfig(
        title="mailsvc",
        version=version("mailsvc"),
        description=_INTRODUCTION,
        tags=[Tag(name) for name in tags],
        components=Components(security_schemes={"apiKey": bearer, "recipientToken": bearer}),
    )
    app = Litestar(
        CONTROLLERS,
        openapi_config=config,
        plugins=[_QueryPlugin(), _StructPlugin(), _DynamicObjectPlugin()],
        logging_config=None,
    )
    document = app.openapi_schema.to_schema()
    generated, document["paths"] = document["paths"], {}
    for path, method, handler in _handlers_in_source_order(app):
        operation = generated[path][method]
        if fixed := handler.opt.get("only_id"):
            path = path.replace("{id}", fixed)
            operation["parameters"] = [p for p in operation["parameters"] if p["in"] != "path"]
        operation = _completed(operation, path, method, handler)
        document["paths"].setdefault(path, {})[method] = operation
    _add_error_response(document["components"])
    document["paths"] = _tidied(document["paths"])
    schemas = document["components"]["schemas"]
    document["components"]["schemas"] = {_short_name(n): _tidied(s) for n, s in schemas.items()}
    return document


class _QueryPlugin(DIPlugin):
    """Shows each field of a `query(Filter)` dependency as a query parameter."""

    def has_typed_init(self, type_: Any) -> bool:
        return isinstance(type_, QueryReader)

    def get_typed_init(self, type_: Any) -> tuple[inspect.Signature, dict[str, Any]]:
        descriptions, parameters, hints = _descriptions_of(type_.shape), [], {}
        for field in msgspec.structs.fields(type_.shape):
            # A query has no null: the parameter is left out instead.
            is_optional = FieldDefinition.from_annotation(field.type).is_optional
            kind = get_args(field.type)[0] if is_optional else field.type
            schema = msgspec.json.schema(kind)
            marker = QueryParameter(
                description=descriptions.get(field.encode_name),
                ge=schema.get("minimum"),
                le=schema.get("maximum"),
            )
            hints[field.encode_name] = Annotated[kind, marker]
            keyword = inspect.Parameter.KEYWORD_ONLY
            default = inspect.Parameter.empty if field.required else field.default
            parameters.append(inspect.Parameter(field.encode_name, keyword, default=default))
        return inspect.Signature(parameters), hints


class _StructPlugin(OpenAPISchemaPlugin):
    """Adds field descriptions to Litestar's schema of a Struct, and whether others are refused."""

    def is_plugin_supported_field(self, field_definition: FieldDefinition) -> bool:
        return not field_definition.is_union and field_definition.is_subclass_of(msgspec.Struct)

    @staticmethod
    def is_undefined_sentinel(value: Any) -> bool:
        return value is msgspec.UNSET or value is msgspec.UnsetType

    def to_openapi_schema(self, field_definition: FieldDefinition, schema_creator: Any) -> Schema:
        built_in = next(
            plugin
            for plugin in schema_creator.plugins
            if plugin is not self and schema_creator.plugin_supports_field(plugin, field_definition)
        )
        schema: Schema = built_in.to_openapi_schema(field_definition, schema_creator)
        shape = field_definition.type_
        if shape.__struct_config__.forbid_unknown_fields:
            schema.additional_properties = False
        for name, description in _descriptions_of(shape).items():
            (schema.properties or {})[name].description = description
        return schema


class _DynamicObjectPlugin(OpenAPISchemaPlugin):
    def is_plugin_supported_field(self, field_definition: FieldDefinition) -> bool:
        return field_definition.is_subclass_of(DynamicObject)

    def to_openapi_schema(self, field_definition: FieldDefinition, schema_creator: Any) -> Schema:
        schema: Schema = schema_creator.create_component_schema(
            field_definition, required=[], property_fields={}
        )
        for keyword, value in field_definition.annotation.json_schema().items():
            setattr(schema, Schema.field_aliases().get(keyword, keyword), value)
        return schema


def _descriptions_of(shape: type) -> dict[str, str]:
    inherited = (_FIELD_DESCRIPTIONS.get(base, {}) for base in reversed(shape.__mro__))
    return {name: text for fields in inherited for name, text in fields.items()}


def _handlers_in_source_order(app: Litestar) -> Sequence[tuple[str, str, HTTPRouteHandler]]:
    """Each path, method and handler. Litestar itself sorts a controller's handlers by name."""
    order: dict[type, int] = {controller: index for index, controller in enumerate(CONTROLLERS)}
    found = {}
    for route in app.routes:
        assert isinstance(route, HTTPRoute)
        for handler in route.route_handlers:
            if inspect.ismethod(fn := handler.fn):
                place = order[type(fn.__self__)], fn.__code__.co_firstlineno
                [method] = handler.http_methods
                found[place] = route.path_format, method.lower(), handler
    return [found[place] for place in sorted(found)]


def _completed(
    operation: dict[str, Any], path: str, method: str, handler: HTTPRouteHandler
) -> dict[str, Any]:
    """Adds what follows from the handler's docstring and its `access` and `example` options."""
    summary, *rest = re.split(r"(?<=\.)\s+", inspect.getdoc(handler.fn) or "", maxsplit=1)
    scheme, who = _who_may_call(handler)
    if "example" in handler.opt:
        operation["requestBody"]["content"]["application/json"]["example"] = handler.opt["example"]
    error = {"$ref": "#/components/responses/Error"}
    # Litestar's 400 describes its own error body, which we never send.
    operation["responses"].pop("400", None)
    return operation | {
        "operationId": re.sub(r"\W+", "_", f"{method} {path}").strip("_"),
        "summary": summary.removesuffix("."),
        "description": " ".join([*rest, who]),
        "security": [{scheme: []}] if scheme else [],
        "responses": operation["responses"] | {"4XX": error, "5XX": error},
    }


def _who_may_call(handler: HTTPRouteHandler) -> tuple[str | None, str]:
    """The name of the security scheme, if one is needed, and the same in words."""
    if require_token in handler.resolve_guards():
        return "recipientToken", "Needs a recipient's token."
    allowed = handler.opt["access"].value
    keys = " or ".join(f"`{permission}`" for permission in Permission if permission in allowed)
    bound = " A key bound to a tenant may call it." if BOUND in allowed else ""
    return ("apiKey", f"Needs a key with {keys}.{bound}") if keys else (None, "Needs no key.")


def _add_error_response(components: dict[str, Any]) -> None:
    _, schemas = msgspec.json.schema_components([ErrorBody])
    components["schemas"]["Error"] = schemas["ErrorBody"]
    content = {"application/json": {"schema": {"$ref": f"{_SCHEMAS}Error"}}}
    components["responses"] = {"Error": {"description": "An error.", "content": content}}


def _tidied(part: Any) -> Any:
    """Mends Litestar's schemas for client generators and validators.

    Titles hold Python's names, so they go. A union becomes `anyOf`, because `oneOf` refuses a
    value that fits two of its members, as 7 fits `int | float`.
    """
    if isinstance(part, list):
        return [_tidied(item) for item in part]
    if not isinstance(part, dict):
        return part
    tidied = {key: value if key == "example" else _tidied(value) for key, value in part.items()}
    if isinstance(part.get("title"), str):
        del tidied["title"]
    if "oneOf" in part:
        tidied["anyOf"] = tidied.pop("oneOf")
    if part.get("$ref", "").startswith(_SCHEMAS):
        tidied["$ref"] = _SCHEMAS + _short_name(part["$ref"].removeprefix(_SCHEMAS))
    return tidied


def _short_name(generated: str) -> str:
    """`Page_mailsvc.webhooks.Webhook_` becomes `WebhookPage`, a better class in a client."""
    return re.sub(r"^Page_.*\.(\w+)_$", r"\1Page", generated)
