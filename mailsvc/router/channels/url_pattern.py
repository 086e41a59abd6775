"""A named channel's Apprise URL, and how a recipient's address is put in place of `{address}`.

Percent-encoding alone would not stop injection by an address. Apprise unquotes some parts twice,
and splits targets on commas and spaces after unquoting. Worse, many services drop a target that
they can't read and use their default, which may be the account's owner or all of its devices. So an
address may use only a few characters, and Apprise's reading of the finished URL is checked too.
"""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any
from urllib.parse import quote, unquote

from mailsvc.model.errors import InvalidRequestError
from mailsvc.outbound import Network
from mailsvc.router.channels.apprise_guard import FIXED_HOST, LoadedUrl, check_apprise_url

PLACEHOLDER = "{address}"
ADDRESS_CHARACTERS = 500

_ADDRESS = re.compile(r"[#!]?[+@_-]?[^\W_][\w.:+@=-]*")
#: E.164 allows 15 digits.
_PHONE = re.compile(r"\+?[0-9]{3,15}")
#: These take phone numbers, but other ids of one person too.
_NOT_ONLY_PHONES = frozenset({"callmebot", "threema"})
#: Here `#name` is one room. Elsewhere it is a topic, segment or group: a broadcast.
_HAVE_ROOMS = frozenset({"flock", "irc", "matrix", "mmost", "rocket", "slack", "twist", "zulip"})
#: What Pushover, Pushbullet and Join take to mean many devices.
_EVERY_DEVICE = re.compile(r"all|all_devices|group\..*", re.I)
#: The options that name a target. Those that start with : or - are a payload or a parameter.
_TARGET_OPTION = re.compile(r"to|channel|[:-].+", re.I)
#: Stand-ins with which to try a URL, in the shapes that services want. None is ever sent to.
_SAMPLES = (
    "15555550100",
    "sample",
    "sample@example.com",
    "5a3b1e00-0000-4000-8000-000000000000",
    *(("5a3b1e" * 20)[:length] for length in (8, 25, 30, 40, 64, 100)),
)


class UrlPattern:
    """Uses no network, but imports Apprise's plug-ins, which is slow: call it in a thread."""

    def __init__(self, url: str, chat_allow: Collection[str], allow: Sequence[Network]) -> None:
        self._before, self._placeholder, self._after = url.strip().partition(PLACEHOLDER)
        self._chat_allow = chat_allow
        self._allow = allow

    def check(self) -> str:
        """Returns the name of the service, or raises a 422 that names `url`."""
        return str(self._sample[1].plugin.service_name)

    def filled(self, address: str, field: str) -> str:
        """The URL that reaches `address` alone, or a 422 that names `field` but not the address."""
        sample, usual = self._sample
        service = usual.plugin.service_name
        if problem := self._why_not_an_address(address, usual):
            raise InvalidRequestError(f"{field}: {problem}")
        try:
            loaded = self._load(address)
        except InvalidRequestError:
            loaded = None
        if loaded is None or not self._is_used(address, loaded):
            raise InvalidRequestError(f"{field}: {service} does not take this as an address")
        if _fixed_parts(loaded, usual, sample) != _fixed_parts(usual, usual, sample):
            raise InvalidRequestError(f"{field}: {service} would read this as more than an address")
        return self._url(address)

    @cached_property
    def _sample(self) -> tuple[str, LoadedUrl]:
        """A stand-in address that the service takes, and Apprise's reading of the URL with it."""
        is_in_host = self._check_place()
        errors = []
        for sample in _SAMPLES:
            try:
                loaded = self._load(sample)
            except InvalidRequestError as error:
                errors.append(error)
                continue
            # Services with a fixed host use that part of the URL for a key or a target.
            if is_in_host and not loaded.schemes & FIXED_HOST:
                raise _in_host()
            if self._is_used(sample, loaded):
                return sample, loaded
        if len(errors) == len(_SAMPLES):
            raise errors[0]
        raise InvalidRequestError(
            f"url: the service would ignore {PLACEHOLDER} there; put it where a target goes"
        )

    def _check_place(self) -> bool:
        """Refuses a misplaced placeholder. Returns whether it stands where a host or port would."""
        if not self._placeholder or PLACEHOLDER in self._after:
            raise InvalidRequestError(
                f"url: it must hold {PLACEHOLDER} once, as in twilio://SID:TOKEN@FROM/{PLACEHOLDER}"
            )
        scheme, separator, rest = self._before.partition("://")
        if not separator:
            raise _in_host()
        if "?" in rest:
            option, has_value, _ = re.split("[&;]", rest.partition("?")[2])[-1].partition("=")
            if not (has_value and _TARGET_OPTION.fullmatch(option)):
                raise InvalidRequestError(
                    f"url: {PLACEHOLDER} cannot set an option; put it in the path, or after to="
                )
            return False
        is_in_host = "/" not in rest and "@" not in re.split("[/?]", self._after)[0]
        if is_in_host and scheme.lower() in ("http", "https"):
            raise _in_host()
        return is_in_host

    def _why_not_an_address(self, address: str, usual: LoadedUrl) -> str | None:
        if len(address) > ADDRESS_CHARACTERS:
            return f"an address may have at most {ADDRESS_CHARACTERS} characters"
        if self._wants_phone(usual) and not _PHONE.fullmatch(address):
            return "write one phone number, with its country code and no spaces, like +15555550100"
        if not _ADDRESS.fullmatch(address):
            return "write one address, with only letters, digits and . : + @ = _ -"
        is_broadcast = address[0] == "#" and not usual.schemes & _HAVE_ROOMS
        if is_broadcast or _EVERY_DEVICE.fullmatch(address):
            return "this could mean many people or devices, and an address names one"
        return None

    def _wants_phone(self, usual: LoadedUrl) -> bool:
        """SMS services also take groups and topics, which only the URL's own prefix may choose."""
        takes_phones = any(name.startswith("target_phone") for name in usual.plugin.template_tokens)
        has_prefix = re.search("(#|[/=@]@)$", unquote(self._before))
        return takes_phones and not has_prefix and not usual.schemes & _NOT_ONLY_PHONES

    def _is_used(self, address: str, loaded: LoadedUrl) -> bool:
        """Whether the plug-in has kept the address, judging by the URL that it writes back."""
        kept = _written_back(loaded)
        return _letters(address) in kept and kept != self._without_address

    @cached_property
    def _without_address(self) -> str | None:
        try:
            return _written_back(self._load(""))
        except InvalidRequestError:
            return None

    def _load(self, address: str) -> LoadedUrl:
        url = self._url(address)
        return check_apprise_url(url, "url", chat_allow=self._chat_allow, allow=self._allow)

    def _url(self, address: str) -> str:
        return self._before + quote(address, safe="") + self._after


def _fixed_parts(loaded: LoadedUrl, usual: LoadedUrl, sample: str) -> dict[str, Any]:
    """What no address may change: the number of targets, and each part that `sample` is not in."""
    return {
        name: value
        for name, value in loaded.parts.items()
        if sample not in unquote(repr(usual.parts.get(name)))
    } | {"target count": (len(loaded.plugin), len(loaded.parts.get("targets") or ()))}


def _written_back(loaded: LoadedUrl) -> str:
    return _letters(unquote(loaded.plugin.url(privacy=False)))


def _letters(text: str) -> str:
    """Plug-ins change case and punctuation, such as a phone number's +."""
    return re.sub(r"[\W_]", "", text).lower()


def _in_host() -> InvalidRequestError:
    return InvalidRequestError(f"url: {PLACEHOLDER} cannot be in the scheme, the host or the port")
