"""Topics: how each kind of notification travels."""

from litestar.response.base import ASGIResponse

from mailsvc.model.errors import ConflictError, NotFoundError, quoted
from mailsvc.router.topics import Topic
from mailsvc.web.console.page import Pages
from mailsvc.web.console.schedules import read_digest
from mailsvc.web.console.visit import Visit

pages = Pages()
_SAVED, _NEW = "/topics/{name}", "/new-topic"


@pages.get("/topics")
async def topics(visit: Visit) -> ASGIResponse:
    return visit.show("topics", topics=await visit.mail.topics.list(**visit.paging()))


@pages.get(_NEW)
@pages.get(_SAVED)
async def topic(visit: Visit) -> ASGIResponse:
    name = visit.parameters.get("name")
    return visit.show(
        "topic",
        topic=await visit.mail.topics.get(name) if name else Topic(id="", name=""),
        channels=visit.mail.channel_names,
    )


@pages.post(_NEW, origin=_NEW)
async def create(visit: Visit) -> ASGIResponse:
    name = visit.form["name"]
    try:
        await visit.mail.topics.get(name)
    except NotFoundError:
        return await _put(visit, name)
    raise ConflictError(f"name: there is already a topic {quoted(name)}")


@pages.post(_SAVED, origin=_SAVED)
async def save(visit: Visit) -> ASGIResponse:
    return await _put(visit, visit["name"])


@pages.post(f"{_SAVED}/delete", origin=_SAVED)
async def delete(visit: Visit) -> ASGIResponse:
    await visit.mail.topics.delete(visit["name"], caller=visit.caller)
    return visit.done(f"Deleted the topic {visit['name']}.", "/admin/topics")


async def _put(visit: Visit, name: str) -> ASGIResponse:
    form = visit.form
    await visit.mail.topics.put(
        name,
        caller=visit.caller,
        channels=form.all("channels"),
        providers=form.words("providers"),
        mandatory=bool(form["mandatory"]),
        digest=read_digest(form["digest"]),
        **form.filled("title", "template", "from", "reply_to"),
    )
    return visit.done(f"Saved the topic {name}.", "/admin/topics")
