"""API keys."""

from litestar import delete, get, patch, post
from litestar.params import FromPath, JSONBody

from mailsvc.model.paging import Deleted, Page
from mailsvc.operations.keys import ApiKey, IssuedKey, KeyChange, KeyFilter, KeyRequest, Rotation
from mailsvc.web.api.base import ApiController, CurrentCaller, Mail
from mailsvc.web.api.bodies import keywords
from mailsvc.web.api.query import Query, query


class KeyController(ApiController):
    path = "/api-keys"
    tags = ("Operations",)

    @get(dependencies={"filters": query(KeyFilter)})
    async def list_keys(self, mail: Mail, filters: Query[KeyFilter]) -> Page[ApiKey]:
        """List API keys, newest first, without their tokens."""
        return await mail.keys.list(**keywords(filters))

    @post(status_code=200, example={"name": "shop", "permission": "sending_access"})
    async def create(
        self, mail: Mail, caller: CurrentCaller, data: JSONBody[KeyRequest]
    ) -> IssuedKey:
        """Make an API key. Its token is shown this once."""
        return await mail.keys.create(caller=caller, **keywords(data))

    @get("/{id:str}")
    async def get_key(self, mail: Mail, id: FromPath[str]) -> ApiKey:
        """Read an API key, without its token."""
        return await mail.keys.get(id)

    @patch("/{id:str}", example={"rate": "10/s"})
    async def update(
        self, mail: Mail, caller: CurrentCaller, id: FromPath[str], data: JSONBody[KeyChange]
    ) -> ApiKey:
        """Change a key's name or rate limit."""
        return await mail.keys.update(id, caller=caller, **keywords(data))

    @post("/{id:str}/rotate", status_code=200, example={"grace": "1h"})
    async def rotate(
        self, mail: Mail, caller: CurrentCaller, id: FromPath[str], data: JSONBody[Rotation]
    ) -> IssuedKey:
        """Give a key a new token. The old one works for `grace`, or stops at once."""
        return await mail.keys.rotate(id, caller=caller, **keywords(data))

    @delete("/{id:str}", status_code=200)
    async def revoke(self, mail: Mail, caller: CurrentCaller, id: FromPath[str]) -> Deleted:
        """Revoke a key, in every process."""
        return await mail.keys.revoke(id, caller=caller)

    field_descriptions = {
        KeyRequest: {
            "rate": "Requests that each process allows, such as `10/s` or `600/m`.",
            "domain_id": "Refused: it is Resend's way to tie a key to one domain.",
            "tenant": "Binds it to that tenant: it sends email only, and reads only the tenant's.",
        },
        KeyChange: {"rate": "Null lifts the limit."},
    }
