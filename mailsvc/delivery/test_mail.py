"""The test mail: one attempt on a new connection, ignoring breaker, rate and suppression."""

import asyncio
import dataclasses

from msgspec.structs import replace
from sqlalchemy import Connection

from mailsvc.config.live import Settings
from mailsvc.delivery import holding
from mailsvc.delivery.accept import EMAIL_JOB, EmailStore
from mailsvc.delivery.attempt import Attempt, AttemptRunner, begin_attempts, record_attempts
from mailsvc.delivery.outcome import AttemptReport
from mailsvc.delivery.prepare import Draft, Preparer
from mailsvc.delivery.queries import Email
from mailsvc.delivery.status import Lifecycle, describe_recipients
from mailsvc.delivery.suppressions import NOT_ALLOWED, screened
from mailsvc.mime.addresses import parse_addresses
from mailsvc.model.callers import LOCAL
from mailsvc.model.emails import Status, TestMailResult
from mailsvc.model.errors import InvalidRequestError, UnavailableError, quoted
from mailsvc.model.requests import SendRequest, TestMailRequest
from mailsvc.providers.active import ActiveProvider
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
    email_store: EmailStore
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
        draft = self.preparer.build(mail, Rendered(), LOCAL, None)
        return replace(draft, email=replace(draft.email, is_test=True))

    async def _send(self, draft: Draft, spec: ProviderSpec, is_saved: bool) -> TestMailResult:
        database, provider = self.runner.database, self.registry.create_for_test(spec)
        try:
            begun = await database.write(self._begin, draft, provider)
            if isinstance(begun, Email):
                hint = "This copy only mails the addresses in MAILSVC_ALLOW_RECIPIENTS."
                refusal = Result(begun.error or NOT_ALLOWED, stage=Stage.RECIPIENT, hint=hint)
                return _answer(False, begun, spec, refusal)
            report: AttemptReport = (await self.attempt_runner.run(begun, None)).detail
        finally:
            provider.retire()
        worst = max(report.results.values(), key=lambda result: result.fault is not None)
        await database.write(self._end, report, worst if is_saved else None)
        return _answer(worst.fault is None, report.email, spec, worst)

    def _begin(self, conn: Connection, draft: Draft, provider: ActiveProvider) -> Attempt | Email:
        """Gives just the email if ALLOW_RECIPIENTS leaves it nobody to go to."""
        blocked = self.email_store.screen.not_allowed(draft.recipients)
        [email] = self.email_store.store(conn, [draft], blocked)
        if email.status != Status.QUEUED:
            return email
        [permit] = provider.take(conn, email.priority, 1)
        attempt = Attempt(email, screened(draft.recipients, blocked), permit, draft.content)
        begin_attempts(conn, self.lifecycle, [attempt])
        return attempt

    def _end(self, conn: Connection, report: AttemptReport, result: Result | None) -> None:
        """`result` is None for unsaved settings, which must not change the provider's health."""
        outcome = report.outcome(0)
        if not isinstance(outcome, Done):
            outcome = Dead(describe_recipients(report.recipients_after()) or "", report)
        record_attempts(conn, self.lifecycle, [(report.email.id, outcome)])
        active = self.registry.selector.active_providers.get(report.tries[0][0])
        if not (active and result):
            return
        if result.fault:
            active.breaker.note_failure(result)
            active.publish_health(conn)
        else:
            holding.release(conn, active.name, active.suspicion.hold)
            active.breaker.close()
            active.suspicion.forget()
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
