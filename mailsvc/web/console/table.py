"""Every page of the console."""

from mailsvc.web.console.page import Page
from mailsvc.web.console.views import (
    emails,
    entrance,
    keys,
    notifications,
    overview,
    providers,
    queue,
    recipients,
    settings,
    suppressions,
    templates,
    topics,
    webhooks,
)

PAGES: list[Page] = [
    *entrance.pages,
    *overview.pages,
    *emails.pages,
    *queue.pages,
    *templates.pages,
    *notifications.pages,
    *recipients.pages,
    *topics.pages,
    *suppressions.pages,
    *settings.pages,
    *providers.pages,
    *webhooks.pages,
    *keys.pages,
]
