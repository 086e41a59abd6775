"""Topics: the steps, template and defaults of each kind of notification."""

from contextlib import suppress
from typing import Any

from litestar import Controller, get, post
from litestar.params import FromPath, URLEncodedBody
from litestar.response import Redirect, Template
from msgspec import field

from mailsvc.model.errors import ConflictError, NotFoundError, quoted
from mailsvc.router.steps.definition import MAX_STEPS
from mailsvc.router.topics import Topic
from mailsvc.service.mail_service import MailService
from mailsvc.web.console.forms import DIGEST_HELP, read_digest, reworded_errors, split_list
from mailsvc.web.console.requests import ConsoleRequest, Mail, Paging, filled
from mailsvc.web.console.responses import done, on_error, page, url
from mailsvc.web.console.steps_form import COLUMNS, LABELS, edit_steps, posted_steps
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
    limit: str = ""
    priority: str = ""
    mandatory: str = ""
    #: The button that was pressed, if it was not Save.
    edit: str = ""


async def _topic_page(
    request: ConsoleRequest, mail: MailService, name: str | None = None, focus: int | None = None
) -> Template:
    topic = await mail.topics.get(name) if name else Topic(id="", name="")
    request.posted.labels |= LABELS
    return page(
        request,
        "topic",
        url("topics", name) if name else url("new-topic"),
        topic=topic,
        steps=posted_steps(request.posted) if "title" in request.posted else topic.steps,
        focus=focus,
        columns=COLUMNS,
        max_steps=MAX_STEPS,
        templates=[template.name for template in mail.templates.list().data],
        channels=mail.channel_names,
        digest_help=DIGEST_HELP,
    )


class TopicsController(Controller):
    @get("/topics")
    async def index(self, request: ConsoleRequest, mail: Mail, paging: Paging) -> Template:
        found = await mail.topics.list(**paging)
        return page(request, "topics", url("topics"), topics=found, problems=mail.topics.problems())

    @get("/new-topic")
    async def new(self, request: ConsoleRequest, mail: Mail) -> Template:
        return await _topic_page(request, mail)

    @post("/new-topic")
    @on_error(_topic_page)
    async def create(
        self, request: ConsoleRequest, mail: Mail, data: URLEncodedBody[TopicForm]
    ) -> Redirect | Template:
        return await _submit(request, mail, None, data)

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
    ) -> Redirect | Template:
        return await _submit(request, mail, name, data)

    @post("/topics/{name:str}/delete")
    @on_error(_topic_page)
    async def delete(self, request: ConsoleRequest, mail: Mail, name: FromPath[str]) -> Redirect:
        await mail.topics.delete(name, caller=request.user)
        return done(mail, f"Deleted the topic {name}.", url("topics"))


async def _submit(
    request: ConsoleRequest, mail: MailService, name: str | None, form: TopicForm
) -> Redirect | Template:
    """Saves the topic, unless the button that was pressed only changes the rows of its steps."""
    if form.edit:
        focus = edit_steps(request.posted, form.edit, ticked(form.channels))
        return await _topic_page(request, mail, name, focus)
    if name is None:
        name = form.name
        with suppress(NotFoundError):
            await mail.topics.get(name)
            raise ConflictError(f"name: there is already a topic {quoted(name)}")
    routing: dict[str, Any] = {"channels": ticked(form.channels)}
    if rows := posted_steps(request.posted):
        routing = {"steps": [filled(**row) for row in rows]}
    with reworded_errors():
        await mail.topics.put(
            name,
            caller=request.user,
            providers=split_list(form.providers),
            mandatory=bool(form.mandatory),
            digest=read_digest(form.digest),
            **routing,
            **filled(title=form.title, template=form.template, reply_to=form.reply_to),
            **filled(priority=form.priority, limit=form.limit.lower(), **{"from": form.from_}),
        )
    return done(mail, f"Saved the topic {name}.", url("topics"))
