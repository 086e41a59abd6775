"""The test mail: always inline, one attempt on a new connection, past breaker and suppression."""

import asyncio
import dataclasses

from msgspec.structs import replace
from sqlalchemy import Connection

from mailsvc.config.live import Settings
from mailsvc.delivery import queries
from mailsvc.delivery.accept import EMAIL_JOB, EmailStore
from mailsvc.delivery.attempt import AttemptRunner, record_attempts
from mailsvc.delivery.message_builder import MessageBuilder
from mailsvc.delivery.outcome import AttemptReport
from mailsvc.delivery.prepare import Draft, Preparer
from mailsvc.delivery.queries import Email
from mailsvc.delivery.status import Lifecycle, describe_recipients
from mailsvc.delivery.suppressions import NOT_ALLOWED, RecipientScreen
from mailsvc.mime.addresses import parse_addresses
from mailsvc.model.emails import Status, TestMailResult
from mailsvc.model.errors import InvalidRequestError, UnavailableError, quoted
from mailsvc.model.requests import SendRequest, TestMailRequest
from mailsvc.providers import calling
from mailsvc.providers.contract import Result, Stage
from mailsvc.providers.registry import BrokenProvider, ProviderRegistry
from mailsvc.providers.selector import NO_PROVIDER
from mailsvc.providers.spec import ProviderSpec, merge_fields, parse_spec
from mailsvc.queue.handler import Dead, Done
from mailsvc.queue.queries import job_control
from mailsvc.queue.runner import Runner
from mailsvc.templating.source import Rendered


@dataclasses.dataclass(frozen=True, slots=True)
class TestMail:
    runner: Runner
    settings: Settings
    registry: ProviderRegistry
    preparer: Preparer
    screen: RecipientScreen
    email_store: EmailStore
    builder: MessageBuilder
    attempt_runner: AttemptRunner
    lifecycle: Lifecycle

    async def send(self, request: TestMailRequest) -> TestMailResult:
        spec = self._spec(request)
        draft = self._draft(request, spec)
        # Its row is finished even if the caller hangs up.
        return await asyncio.shield(
            self.runner.spawn(self._send(draft, spec, not request.overrides))
        )

    def _spec(self, request: TestMailRequest) -> ProviderSpec:
        name, overrides, entries = request.provider, request.overrides or {}, self.registry.entries
        if name is None and "kind" not in overrides:
            enabled = (
                s.name for s in self.registry.selector.active_providers.values() if s.spec.enabled
            )
            name = next(enabled, next(iter(entries), None))
        saved = entries[name].spec if name in entries else None
        if isinstance(saved, ProviderSpec):
            merged = merge_fields(saved, overrides, replace=False) if overrides else None
            return saved if merged is None else parse_spec(saved.name, merged)
        if overrides:
            return parse_spec(name or "unsaved", overrides)
        if isinstance(saved, BrokenProvider):
            raise UnavailableError(f"the provider {quoted(name)} is unusable: {saved.error}")
        if name:
            raise InvalidRequestError(f"provider: there is no provider {quoted(name)}")
        raise UnavailableError(NO_PROVIDER)

    def _draft(self, request: TestMailRequest, spec: ProviderSpec) -> Draft:
        sender = request.from_ or self.settings.current.sender
        if not sender and (recipients := parse_addresses(request.to, "to")):
            own = spec.from_domains and f"mailsvc@{spec.from_domains[0]}"
            sender = own or recipients[0].mailbox
        mail = SendRequest(
            from_=sender or "mailsvc@localhost",
            to=request.to,
            subject="Test mail from mailsvc",
            text=f"If you can read this, the provider “{spec.name}” delivers your mail.\n",
            priority="high",
        )
        draft = self.preparer.build(mail, Rendered(), None, None)
        return dataclasses.replace(draft, email=replace(draft.email, is_test=True))

    async def _send(self, draft: Draft, spec: ProviderSpec, is_saved: bool) -> TestMailResult:
        database = self.runner.database
        report = await database.write(self._begin, draft, spec.name)
        email = report.email
        if email.status == Status.SUPPRESSED:
            hint = "This copy only mails the addresses in MAILSVC_ALLOW_RECIPIENTS."
            refusal = Result(email.error or NOT_ALLOWED, stage=Stage.RECIPIENT, hint=hint)
            return _answer(False, email, spec, refusal)
        content = await self.builder.content(email, draft.content)
        assert content
        wire = await self.builder.wire(email, content)
        provider, handover = self.registry.create(spec), calling.Handover()
        try:
            mail = await self.attempt_runner.outgoing(
                email, content, wire, report.to_offer(), provider, handover
            )
            results = await calling.offer(provider, spec, mail, handover)
        finally:
            await calling.close(provider, spec.name)
        report.signature = wire.signature
        report.add(spec.name, results, probe_at=None)
        worst = max(results.values(), key=lambda result: result.fault is not None)
        await database.write(self._end, report, is_saved and worst.fault is None)
        return _answer(worst.fault is None, email, spec, worst)

    def _begin(self, conn: Connection, draft: Draft, provider: str) -> AttemptReport:
        keys = (recipient.address_key for recipient in draft.recipients)
        barred = {key: NOT_ALLOWED for key in keys if not self.screen.allows(key)}
        [email] = self.email_store.store(conn, [draft], barred)
        if email.status == Status.QUEUED:
            before = email
            email = replace(email, status=Status.SENDING.value, attempt_count=1, provider=provider)
            self.lifecycle.change(conn, [(before, email)])
            queries.open_attempts(conn, [email])
        return AttemptReport(email, queries.load_recipients(conn, [email.id])[email.id])

    def _end(self, conn: Connection, report: AttemptReport, proves_provider: bool) -> None:
        outcome = report.outcome(0)
        if not isinstance(outcome, Done):
            outcome = Dead(describe_recipients(report.recipients_after()) or "", report)
        record_attempts(conn, self.lifecycle, [(report.email.id, outcome)])
        if proves_provider and (
            active := self.registry.selector.active_providers.get(report.tries[0][0])
        ):
            active.breaker.close()
            active.publish_health(conn)
            job_control.hasten_retries(conn, EMAIL_JOB)


def _answer(ok: bool, email: Email, spec: ProviderSpec, result: Result) -> TestMailResult:
    return TestMailResult(
        ok=ok,
        id=email.id,
        provider=spec.name,
        stage=str(result.stage),
        reply=result.reply,
        hint=result.hint,
    )
