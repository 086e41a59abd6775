"""Topics: the kinds of notification, each with its channels and defaults."""

from litestar import delete, get, put
from litestar.params import FromPath, JSONBody

from mailsvc.model.paging import Deleted, Page, Paging
from mailsvc.router.topics import Topic, TopicRequest
from mailsvc.web.api.base import ApiController, CurrentCaller, Mail
from mailsvc.web.api.bodies import keywords
from mailsvc.web.api.query import Query, query


class TopicController(ApiController):
    path = "/topics"
    tags = ("Notifications",)

    @get(dependencies={"paging": query(Paging)})
    async def list_topics(self, mail: Mail, paging: Query[Paging]) -> Page[Topic]:
        """List the declared topics, by name."""
        return await mail.topics.list(**keywords(paging))

    @get("/{name:str}")
    async def get_topic(self, mail: Mail, name: FromPath[str]) -> Topic:
        """Read a declared topic."""
        return await mail.topics.get(name)

    @put("/{name:str}", example={"channels": ["email", "inbox"]})
    async def put_topic(
        self, mail: Mail, caller: CurrentCaller, name: FromPath[str], data: JSONBody[TopicRequest]
    ) -> Topic:
        """Declare or replace a topic."""
        return await mail.topics.put(name, caller=caller, **keywords(data))

    @delete("/{name:str}", status_code=200)
    async def delete_topic(self, mail: Mail, caller: CurrentCaller, name: FromPath[str]) -> Deleted:
        """Delete a topic. Its notifications then go to `email` and `inbox`."""
        return await mail.topics.delete(name, caller=caller)

    field_descriptions = {
        TopicRequest: {
            "title": "What recipients see on their preference page, in place of the name."
        }
    }
