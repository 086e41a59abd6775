"""Topics: the channels, template and digest of each kind of notification."""

from litestar import Controller, get, post
from litestar.params import FromPath, URLEncodedBody
from litestar.response import Redirect, Template
from msgspec import field

from mailsvc.model.callers import Caller
from mailsvc.model.errors import ConflictError, NotFoundError, quoted
from mailsvc.router.topics import Topic
from mailsvc.service.mail_service import MailService
from mailsvc.web.console.forms import HELP, read_digest, words
from mailsvc.web.console.requests import ConsoleRequest, Mail, Paging, filled
from mailsvc.web.console.responses import done, on_error, page, url
from mailsvc.web.forms import Checkboxes, Form, ticked


class TopicForm(Form):
    #: Only the form for a new topic has this field.
    name: str = ""
    title: str = ""
    channels: Checkboxes = ""
    template: str = ""
    from_: str = field(default="", name="from")
    reply_to: str = ""
    providers: str = ""
    digest: str = ""
    mandatory: str = ""


async def _topic_page(
    request: ConsoleRequest, mail: MailService, name: str | None = None
) -> Template:
    return page(
        request,
        "topic",
        url("topics", name) if name else url("new-topic"),
        topic=await mail.topics.get(name) if name else Topic(id="", name=""),
        channels=mail.channel_names,
        digest_help=HELP,
    )


class TopicsController(Controller):
    @get("/topics")
    async def index(self, request: ConsoleRequest, mail: Mail, paging: Paging) -> Template:
        return page(request, "topics", url("topics"), topics=await mail.topics.list(**paging))

    @get("/new-topic")
    async def new(self, request: ConsoleRequest, mail: Mail) -> Template:
        return await _topic_page(request, mail)

    @post("/new-topic")
    @on_error(_topic_page)
    async def create(
        self, request: ConsoleRequest, mail: Mail, data: URLEncodedBody[TopicForm]
    ) -> Redirect:
        try:
            await mail.topics.get(data.name)
        except NotFoundError:
            return await _save(mail, request.user, data.name, data)
        raise ConflictError(f"name: there is already a topic {quoted(data.name)}")

    @get("/topics/{name:str}")
    async def show(self, request: ConsoleRequest, mail: Mail, name: FromPath[str]) -> Template:
        return await _topic_page(request, mail, name)

    @post("/topics/{name:str}")
    @on_error(_topic_page)
    async def update(
        self,
        request: ConsoleRequest,
        mail: Mail,
        name: FromPath[str],
        data: URLEncodedBody[TopicForm],
    ) -> Redirect:
        return await _save(mail, request.user, name, data)

    @post("/topics/{name:str}/delete")
    @on_error(_topic_page)
    async def delete(self, request: ConsoleRequest, mail: Mail, name: FromPath[str]) -> Redirect:
        await mail.topics.delete(name, caller=request.user)
        return done(mail, f"Deleted the topic {name}.", url("topics"))


async def _save(mail: MailService, caller: Caller, name: str, form: TopicForm) -> Redirect:
    await mail.topics.put(
        name,
        caller=caller,
        channels=ticked(form.channels),
        providers=words(form.providers),
        mandatory=bool(form.mandatory),
        digest=read_digest(form.digest),
        **filled(title=form.title, template=form.template, reply_to=form.reply_to),
        **filled(**{"from": form.from_}),
    )
    return done(mail, f"Saved the topic {name}.", url("topics"))
