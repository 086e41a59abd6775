"""The Litestar DTOs that turn a request's body into a handler's `data` argument.

Litestar's own decoding refuses a byte order mark and lone surrogates, which real clients send, and
its errors are not ours. These DTOs use `model.parsing`, as the other doors do. Litestar does not
validate again what a DTO returns.
"""

from collections.abc import Generator
from typing import Any, Self

import msgspec
from litestar.dto import AbstractDTO, DTOFieldDefinition
from litestar.typing import FieldDefinition

from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.parsing import convert, decode_json
from mailsvc.model.text import clean_all


class DynamicObject(dict[str, Any]):
    """A JSON object whose fields are known only at run time. The service validates it."""

    @staticmethod
    def json_schema() -> dict[str, Any]:
        """Its `properties` and other keywords, for the OpenAPI document."""
        raise NotImplementedError


class Decoded(bytes):
    """Stands in for a body that has been through its DTO already."""

    data: Any

    def __new__(cls, data: Any) -> Self:
        # Not empty, because Litestar skips the DTO for a false body.
        decoded = super().__new__(cls, b"decoded")
        decoded.data = data
        return decoded


class BodyDTO(AbstractDTO[Any]):
    """Passes the bytes on as they are. Subclasses decode them to the type declared for `data`."""

    def decode_bytes(self, value: bytes) -> Any:
        return value.data if isinstance(value, Decoded) else self.decode(value)

    def decode(self, value: bytes) -> Any:
        return bytes(value)

    @property
    def declared_type(self) -> Any:
        return self.asgi_connection.route_handler.parsed_data_field.annotation

    @classmethod
    def create_openapi_schema(
        cls, field_definition: FieldDefinition, handler_id: str, schema_creator: Any
    ) -> Any:
        return schema_creator.for_field_definition(field_definition)

    # Litestar calls the next three to build a copy of the declared type. We use the type itself.

    @classmethod
    def create_for_field_definition(cls, *args: Any, **kwargs: Any) -> None:
        pass

    @classmethod
    def generate_field_definitions(cls, model_type: type[Any]) -> Generator[DTOFieldDefinition]:
        yield from ()

    @classmethod
    def detect_nested_field(cls, field_definition: FieldDefinition) -> bool:
        return False


class JsonDTO(BodyDTO):
    """The default: a JSON object, with its text cleaned. An empty body counts as `{}`.

    `request.state.sent_fields` tells a field that was left out from one sent with its default.
    """

    def decode(self, value: bytes) -> Any:
        fields = clean_all(decode_json(value)) if len(value) and not value.isspace() else {}
        if not isinstance(fields, dict):
            raise InvalidRequestError("body: expected a JSON object")
        # Resend's SDKs repeat the path's id in the body of a PATCH.
        is_patch = self.asgi_connection.scope.get("method") == "PATCH"
        if is_patch and fields.get("id") in self.asgi_connection.path_params.values():
            del fields["id"]
        self.asgi_connection.scope["state"]["sent_fields"] = list(fields)
        if issubclass(self.declared_type, DynamicObject):
            return self.declared_type(fields)
        return convert(fields, self.declared_type)


class EmailDTO(BodyDTO):
    """Leaves the text as it came: the service cleans or refuses each field of an email itself."""

    def decode(self, value: bytes) -> Any:
        return convert(decode_json(value, byte_lists=True), self.declared_type)


class BatchDTO(BodyDTO):
    """Only decodes. The service validates each message, since a batch may go on past a bad one."""

    def decode(self, value: bytes) -> Any:
        return decode_json(value)


class EmailBatchDTO(BodyDTO):
    """Like `BatchDTO`, but an attachment may be a long list of numbers."""

    def decode(self, value: bytes) -> Any:
        return decode_json(value, byte_lists=True)


def keywords(data: msgspec.Struct) -> dict[str, Any]:
    """A body or query as keyword arguments for the service, without fields at their default."""
    defaults = {field.encode_name: field.default for field in msgspec.structs.fields(data)}
    written = msgspec.to_builtins(data)
    return {name: value for name, value in written.items() if value != defaults[name]}
