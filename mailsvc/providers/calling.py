"""Calls a provider's plug-in. An exception, a hang or a bad result fails only that attempt."""

import asyncio
import dataclasses
import logging
from collections.abc import Mapping

from mailsvc.model.logs import log
from mailsvc.model.text import one_line
from mailsvc.providers.contract import Fault, Outgoing, Provider, Result, Stage
from mailsvc.providers.kinds import find_kind
from mailsvc.providers.redaction import redact
from mailsvc.providers.spec import ProviderSpec

_REPLY_CHARACTERS = 1000
_ID_CHARACTERS = 255


class StopSendingError(Exception):
    """Raised through a provider by `Outgoing.handing_over`: the message must not go now."""


@dataclasses.dataclass(slots=True)
class Handover:
    """Passed as `Outgoing.handing_over`, and remembers whether it was called."""

    happened: bool = False

    def __call__(self) -> None:
        self.check()
        self.happened = True

    def check(self) -> None:
        """May raise `StopSendingError`."""


async def offer(
    provider: Provider, spec: ProviderSpec, mail: Outgoing, handover: Handover
) -> dict[str, Result]:
    """Sends, and returns a result for each recipient. Only `StopSendingError` is raised."""
    try:
        async with asyncio.timeout(provider.time_limit):
            results = await provider.send(mail)
        return {address: _checked(results, address) for address in mail.recipients}
    except StopSendingError:
        raise
    except Exception as error:
        return mail.for_all(_failure(error, provider, spec, handed_over=handover.happened))


async def check(provider: Provider, spec: ProviderSpec) -> Result | None:
    try:
        async with asyncio.timeout(provider.time_limit):
            return await provider.check()
    except Exception as error:
        return _failure(error, provider, spec, handed_over=False)


async def close(provider: Provider, name: str) -> None:
    try:
        async with asyncio.timeout(5):
            await provider.close()
    except Exception as error:
        log(logging.WARNING, "provider did not close", provider=name, error=type(error).__name__)


def stored_id(given: object) -> str | None:
    """A provider's id for a message, as it is stored and looked up. None if it can't be one.

    Vendors write the same id with angle brackets in one place and without in another.
    """
    id = "" if given is None else str(given).strip("<> ")
    return id if 0 < len(id) <= _ID_CHARACTERS and id.isprintable() else None


def _checked(results: Mapping[str, Result], address: str) -> Result:
    result = results.get(address)
    if not isinstance(result, Result):
        raise TypeError(f"it gave no result for {address}")
    fault = result.fault and Fault(result.fault)
    is_tidy = len(result.reply) <= _REPLY_CHARACTERS and result.reply.isprintable()
    id = stored_id(result.provider_message_id)
    if is_tidy and fault is result.fault and id == result.provider_message_id:
        return result
    reply = one_line(result.reply)[:_REPLY_CHARACTERS]
    return dataclasses.replace(result, fault=fault, reply=reply, provider_message_id=id)


def _failure(
    error: Exception, provider: Provider, spec: ProviderSpec, *, handed_over: bool
) -> Result:
    if isinstance(error, TimeoutError):
        words = f"the provider did not finish within {provider.time_limit:g} s"
    else:
        hidden = (spec.settings[s.name] for s in find_kind(spec.kind).settings if s.secret)
        cause = redact(f"{type(error).__name__}: {error}", [str(v) for v in hidden if v])
        words = one_line(f"the {spec.kind} plug-in failed: {cause}")[:_REPLY_CHARACTERS]
    if handed_over:
        return Result(words, Fault.UNCONFIRMED, Stage.DATA)
    return Result(words, Fault.PROVIDER, Stage.CONNECT)
