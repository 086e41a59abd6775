"""Says in words what an audit entry records."""

from mailsvc.config.audit import AuditEntry
from mailsvc.config.settings import LIVE

#: For the actions that "Verb the noun subject" does not fit.
_SENTENCES = {
    "dkim.deleted": "Deleted the DKIM key of {}",
    "dkim.saved": "Saved a DKIM key for {}",
    "erasure.requested": "Erased a person's data, in erasure {}",
    "provider.events_url_rotated": "Replaced the events URL of the provider {}",
    "queue.canceled": "Canceled the session {}",
    "queue.paused": "Paused {} work",
    "queue.purged": "Purged dead letters: {}",
    "queue.replayed": "Replayed dead letters: {}",
    "queue.resumed": "Resumed {} work",
    "recipient.deleted": "Deleted a recipient",
    "suppression.added": "Suppressed {}",
    "suppression.removed": "Lifted the suppression of {}",
    "template.restored": "Restored an earlier version of the template {}",
    "webhook.replayed": "Replayed the dead letters of the webhook {}",
    "webhook.rotated": "Replaced the signing secret of the webhook {}",
}
_SWITCHES = {"switched on": "on", "switched off": "off", "enabled": "on", "disabled": "off"}


def in_words(entry: AuditEntry) -> tuple[str, str]:
    """The sentence, and what is left of the detail."""
    noun, _, verb = entry.action.partition(".")
    subject, detail = entry.subject, entry.detail or ""
    # Earlier releases wrote "enabled" for a provider, whichever way it was switched.
    if entry.action == "provider.saved" and detail == "enabled":
        return f"Switched the provider {subject} on or off", ""
    if entry.action in ("provider.saved", "webhook.updated") and detail in _SWITCHES:
        return f"Switched the {noun} {subject} {_SWITCHES[detail]}", ""
    if noun == "setting" and subject in LIVE:
        subject = f"“{LIVE[subject].label}”"
    usual = f"{verb.capitalize()} {'the' if subject else 'a'} {noun} {{}}"
    return _SENTENCES.get(entry.action, usual).format(subject).strip(), detail
