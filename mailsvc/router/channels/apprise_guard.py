"""Checks recipients' Apprise URLs, and sends chat messages to them.

Call `check_apprise_url` when a URL is saved and `send_chat` to deliver; it checks again. Apprise
is the optional `chat` extra, imported on first use. The URLs are secrets: errors name at most the
scheme or an option, and Apprise's own logging is muted while it works for us.
"""

import asyncio
import html
import importlib.util
import re
import sys
import warnings
from collections.abc import Collection, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from mailsvc.model.clock import SECOND
from mailsvc.model.errors import InvalidRequestError, quoted
from mailsvc.model.logs import muted
from mailsvc.model.times import format_duration
from mailsvc.outbound import GuardedClient, Network, Outcome, Reply
from mailsvc.outbound.guard import URL_CHARACTERS, check_host
from mailsvc.outbound.threads import in_own_thread


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: Services that talk only to their maker's hosts. Listed by name, so that a service that a later
#: Apprise adds has to be named in MAILSVC_CHAT_ALLOW.
FIXED_HOST = _names(
    "46elks bulksms clickatell clicksend d7sms dingtalk discord feishu flock gchat groupme ifttt "
    "ilert incidentio lark line msgbird opsgenie pagerduty pbul plivo pover prowl pushy seven "
    "sinch slack sns spush telnyx tgram threema twilio viber vonage webex wecombot whatsapp zoom"
)
#: Never allowed: they act on the machine that runs the service.
LOCAL_MACHINE = _names("blink1 cups dbus gio glib gnome kde macosx qt syslog windows")
#: These open their own sockets. We check the host's addresses first, but they look it up again.
_OWN_SOCKETS = _names("amqp growl irc mqtt rsyslog smpp xmpp")
#: Here `template` names something at the service, not a file.
_REMOTE_TEMPLATES = _names("awswhatsapp gupshup kaleyra msg91 onesignal whatsapp")
#: Teams' URLs choose their host, but these hosts are Microsoft's.
_TEAMS_HOST = re.compile(r"[a-z0-9.-]+\.(?:logic\.azure\.com|api\.powerplatform\.com)", re.I)

_FILE_OPTION = re.compile(r"template|attach|pgp.*|.*(?:file|cert|pem)|(?:key|cert|ca)_?path")
_HOST_OPTIONS = _names("host server smtp xmpp")
#: Dropped from a URL, since the queue does the retries and timeouts, and the text stays plain.
_IGNORED_OPTIONS = ("retry", "wait", "optional", "rto", "cto", "format", "emojis", "store")
_READS_MENTIONS = _names("discord feishu gchat lark mmost rocket slack")
_RENDERS_MARKDOWN = _names("discord mmost")
_MARKDOWN = re.compile(r"(?P<url>https?://[^\s<>\[\]\\*`|]+)|[\\*_~`|\[\]<>]|^[#-]", re.M)
_NOTIFY_TYPES = {"warning": "warning", "critical": "failure"}
_MENTION = re.compile(r"@(?=(?:everyone|here|channel|all)\b)|<(?=[@!#]|users/|at )", re.I)
_LOGGERS = ("apprise", "requests_oauthlib.oauth1_auth", "oauthlib.oauth1.rfc5849")


class LoadedUrl(NamedTuple):
    """How Apprise reads a URL. It holds the URL's secrets."""

    plugin: Any
    #: The arguments that the plug-in was built with.
    parts: dict[str, Any]
    #: All of the service's schemes.
    schemes: frozenset[str]


def why_chat_is_not_set_up() -> str | None:
    """None if Apprise is installed, or else what to install. It does not import Apprise."""
    if importlib.util.find_spec("apprise") is None:
        return "Apprise is not installed; install mailsvc with its `chat` extra"
    return None


def check_apprise_url(
    url: str, field: str, *, chat_allow: Collection[str], allow: Sequence[Network]
) -> LoadedUrl:
    """Loads `url`, or raises a 422 naming `field` if it may not be sent to. Uses no network.

    `chat_allow` holds the schemes that the operator permits beyond FIXED_HOST and Teams; naming one
    (`ntfy`) covers the service's others (`ntfys`). `allow` is MAILSVC_WEBHOOK_ALLOW. The first
    call imports Apprise's plug-ins, which is slow: call it through `asyncio.to_thread`.
    """
    if problem := why_chat_is_not_set_up():
        raise InvalidRequestError(f"{field}: {problem}")
    if len(url) > URL_CHARACTERS:
        raise InvalidRequestError(f"{field}: a URL may have at most {URL_CHARACTERS} characters")
    url = url.strip()
    _refuse_local({url.partition("://")[0].lower()}, field)
    with muted(*_LOGGERS):
        services = _services()
        import apprise
        from apprise.plugins import url_to_dict

        try:
            parts: dict[str, Any] = url_to_dict(url)  # type: ignore[no-untyped-call]
            service = services[parts["schema"]]
        except Exception:
            raise InvalidRequestError(
                f"{field}: this is not a URL that Apprise knows, such as slack://TOKEN/#channel"
            ) from None
        _check_service(service, parts, field, chat_allow)
        # Check the options first, since building the plug-in may open the files that they name.
        _check_options(_schemes(service), parts, field)
        for option in _IGNORED_OPTIONS:
            parts.pop(option, None)
        asset = apprise.AppriseAsset(http_redirects=False, pgp_autogen=False, pem_autogen=False)
        try:
            plugin = service(**{**parts, "asset": asset})
        except Exception:
            raise InvalidRequestError(
                f"{field}: this is not a valid {service.service_name} URL; check its token"
            ) from None
    if plugin.host and not _schemes(service) & FIXED_HOST:
        check_host(plugin.host, field, allow)
    return LoadedUrl(plugin, parts, _schemes(service))


async def send_chat(
    client: GuardedClient,
    url: str,
    title: str,
    body: str,
    *,
    chat_allow: Collection[str],
    severity: str = "info",
    timeout: int = 30 * SECOND,
) -> Reply:
    """Makes one attempt to send plain text to one Apprise URL. A failure is returned as a Reply.

    Apprise runs in a thread of its own, and its HTTP requests go through `client`, with all of that
    client's guarantees. `timeout` is the whole time in milliseconds. Give each URL its own job; a
    retry repeats the message for every target that the one URL names.
    """
    load = partial(check_apprise_url, url, "url", chat_allow=chat_allow, allow=client.allow)
    try:
        plugin = (await in_own_thread(load)).plugin
    except InvalidRequestError as error:
        return Reply(Outcome.REFUSED, error.message)
    from mailsvc.outbound.requests_bridge import Bridge

    bridge = Bridge(client, asyncio.get_running_loop())

    def notify() -> bool:
        with muted(*_LOGGERS), bridge.carrying():
            kind = _NOTIFY_TYPES.get(severity, "info")
            return bool(plugin.notify(notify_type=kind, **as_plain_text(plugin, title, body)))

    own_sockets = bool(_schemes(type(plugin)) & _OWN_SOCKETS)
    try:
        async with asyncio.timeout(timeout / SECOND):
            if own_sockets:
                addresses = await client.permitted_addresses(plugin.host)
                if isinstance(addresses, Reply):
                    return addresses
            delivered = await in_own_thread(notify)
    except TimeoutError:
        return Reply(Outcome.RETRY, f"no reply within {format_duration(timeout)}")
    except Exception as error:  # a plug-in may raise anything, with the URL in its message
        return Reply(Outcome.RETRY, f"Apprise failed with {type(error).__name__}")
    finally:
        bridge.close()
    if delivered:
        return Reply(Outcome.DELIVERED, f"{plugin.service_name} accepted it")
    failures = [reply for reply in bridge.replies if reply.outcome is not Outcome.DELIVERED]
    if failures:
        worst = max(failures, key=lambda reply: reply.outcome is Outcome.RETRY)
        return Reply(worst.outcome, worst.description, worst.status, worst.retry_after)
    outcome = Outcome.RETRY if own_sockets else Outcome.REFUSED
    return Reply(
        outcome, f"{plugin.service_name} did not take it; check the URL's token and targets"
    )


def as_plain_text(plugin: Any, title: str, body: str) -> dict[str, str]:
    """Arguments for `plugin.notify`, escaped where Apprise would let text turn into markup."""
    title, body = (title, body) if body.strip() else ("", title)  # Apprise needs a body
    schemes = _schemes(type(plugin))
    if "tgram" in schemes:
        title, body = html.escape(title, quote=False), html.escape(body, quote=False)
        return {"title": title, "body": body, "body_format": "html"}
    if schemes & _READS_MENTIONS:
        # A zero-width space stops `@everyone` and the like from alerting a whole channel.
        title, body = (_MENTION.sub("\\g<0>\u200b", text) for text in (title, body))
    if schemes & _RENDERS_MARKDOWN:
        title, body = _escape_markdown(title), _escape_markdown(body)
    elif "workflow" in schemes:  # Apprise escapes only the body
        title = _escape_markdown(title)
    return {"title": title, "body": body, "body_format": "text"}


def _escape_markdown(text: str) -> str:
    return _MARKDOWN.sub(lambda match: match["url"] or f"\\{match[0]}", text)


@cache
def _services() -> Any:
    """Apprise's plug-in classes by scheme."""
    warnings.filterwarnings("ignore", "'imghdr' is deprecated", DeprecationWarning)
    from apprise.plugins import N_MGR

    from mailsvc.outbound import requests_bridge

    manager: Any = N_MGR
    manager.load_modules()
    requests_bridge.install("apprise")
    return manager


def _check_service(
    service: Any, parts: dict[str, Any], field: str, chat_allow: Collection[str]
) -> None:
    schemes, scheme = _schemes(service), parts["schema"]
    _refuse_local(schemes, field)
    # nostr uses `requests` for uploads only, and opens sockets to any number of relays.
    if "nostr" in schemes or not (schemes & _OWN_SOCKETS or _speaks_http(service)):
        raise InvalidRequestError(
            f"{field}: {scheme}:// is never allowed, since its connections can't be guarded"
        )
    is_teams = "workflow" in schemes and _TEAMS_HOST.fullmatch(parts.get("host") or "")
    if not (is_teams or schemes & FIXED_HOST or schemes & {name.lower() for name in chat_allow}):
        raise InvalidRequestError(
            f"{field}: {scheme}:// is not among the services known to have a fixed host; "
            f"to permit it, add {scheme} to MAILSVC_CHAT_ALLOW"
        )
    if not service.enabled:
        raise InvalidRequestError(f"{field}: {scheme}:// needs a package that is not installed")


def _refuse_local(schemes: Collection[str], field: str) -> None:
    if local := LOCAL_MACHINE.intersection(schemes):
        raise InvalidRequestError(
            f"{field}: {min(local)}:// acts on the local machine, so it is never allowed"
        )


def _check_options(schemes: frozenset[str], parts: dict[str, Any], field: str) -> None:
    query = parts.get("qsd") or {}
    # Keys that start with + - or : are headers, parameters and payload, which name no file.
    for name in [*query, *(name for name, value in parts.items() if value and name != "host")]:
        if name == "template" and schemes & _REMOTE_TEMPLATES:
            continue
        if name[:1].isalpha() and _FILE_OPTION.fullmatch(name) and name != "profile":
            raise InvalidRequestError(
                f"{field}: the option {quoted(name, 20)} could read a local file; remove it"
            )
    if schemes & _OWN_SOCKETS and (other_host := _HOST_OPTIONS.intersection(query)):
        raise InvalidRequestError(
            f"{field}: the option {min(other_host)!r} names a second host; remove it"
        )
    if parts.get("redirect"):
        raise InvalidRequestError(f"{field}: redirects are never followed; remove 'redirect'")
    if "verify" in query and not parts.get("verify"):
        raise InvalidRequestError(f"{field}: certificates are always verified; remove 'verify'")


def _schemes(service: Any) -> frozenset[str]:
    groups = [service.protocol or (), service.secure_protocol or ()]
    return frozenset(name for g in groups for name in ([g] if isinstance(g, str) else g))


def _speaks_http(service: type) -> bool:
    """Whether it is one of Apprise's own plug-ins, and sends through the bridge."""
    from mailsvc.outbound.requests_bridge import is_bridged

    # A host application's own plug-in would call the real `requests`, which is not guarded.
    return service.__module__.startswith("apprise.plugins.") and any(
        base.__module__.startswith("apprise.plugins.") and is_bridged(sys.modules[base.__module__])
        for base in service.__mro__
    )
