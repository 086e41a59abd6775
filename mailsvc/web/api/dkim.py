"""DKIM keys, and the DNS records to publish for them."""

from litestar import delete, get, put
from litestar.params import FromPath, JSONBody

from mailsvc.delivery.dkim_keys import DkimRecord, DkimRequest
from mailsvc.model.paging import Deleted, Page, Paging
from mailsvc.web.api.base import ApiController, CurrentCaller, Mail
from mailsvc.web.api.bodies import keywords
from mailsvc.web.api.query import Query, query


class DkimController(ApiController):
    path = "/dkim"
    tags = ("DKIM",)

    @get(dependencies={"paging": query(Paging)})
    async def list_dkim_keys(self, mail: Mail, paging: Query[Paging]) -> Page[DkimRecord]:
        """List the keys' DNS records, by domain."""
        return await mail.dkim.page(**keywords(paging))

    @put("/{domain:str}", example={"selector": "mail2027"})
    async def put_dkim_key(
        self, mail: Mail, caller: CurrentCaller, domain: FromPath[str], data: JSONBody[DkimRequest]
    ) -> DkimRecord:
        """Sign a domain's mail from now on. A repeat keeps the key, and gives the same record."""
        return await mail.dkim.put(domain, caller=caller, **keywords(data))

    @get("/{domain:str}")
    async def get_dkim_key(self, mail: Mail, domain: FromPath[str]) -> DkimRecord:
        """Read the DNS record of a domain's key. The private key is never shown."""
        return await mail.dkim.get(domain)

    @delete("/{domain:str}", status_code=200)
    async def delete_dkim_key(
        self, mail: Mail, caller: CurrentCaller, domain: FromPath[str]
    ) -> Deleted:
        """Delete a domain's key. Keep its DNS record for a week, for mail that is on its way."""
        return await mail.dkim.delete(domain, caller=caller)

    field_descriptions = {
        DkimRequest: {
            "selector": "The key's name in DNS. `mailsvc` for a first key, unless given.",
            "private_key": "An RSA key in PEM form, with no passphrase. Without it, one is made.",
            "replace": "Must be true to change the selector or key of a domain that has one.",
        },
        DkimRecord: {
            "dns_name": "The name of the TXT record to publish.",
            "dns_value": "Its value.",
            "zone_line": "The same record as a line of a zone file.",
        },
    }
