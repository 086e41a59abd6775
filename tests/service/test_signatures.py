"""Each public method names the fields of its request, so that neither can change alone."""

import inspect
from operator import attrgetter

import pytest

from mailsvc import MailService
from mailsvc.config.audit import AuditFilter
from mailsvc.delivery.dkim_keys import DkimRequest
from mailsvc.delivery.suppressions import SuppressionFilter, SuppressionRequest
from mailsvc.model.paging import Paging
from mailsvc.model.requests import EmailFilter, FeedbackRequest
from mailsvc.model.requests import TestMailRequest as MailTestRequest
from mailsvc.operations.erasure.erase import ErasureRequest
from mailsvc.operations.keys import KeyChange, KeyRequest, Rotation
from mailsvc.router.cancel import CancelRequest
from mailsvc.router.channels.admin import ChannelRequest
from mailsvc.router.inbox.admin import InboxFilter, MarkReadRequest
from mailsvc.router.notify import NotificationRequest, PreviewRequest
from mailsvc.router.recipients.admin import RecipientFilter, RecipientRequest
from mailsvc.router.recipients.choices import ChoicesRequest
from mailsvc.router.recipients.tokens import TokenRequest
from mailsvc.router.records import DeliveryFilter, NotificationFilter
from mailsvc.router.topics import TopicRequest
from mailsvc.templating.admin import TemplateRequest
from mailsvc.webhooks.admin import WebhookChange, WebhookRequest

SHAPES = {
    "notify": NotificationRequest,
    "notifications.preview": PreviewRequest,
    "notifications.cancel_by_key": CancelRequest,
    "notifications.list": NotificationFilter,
    "notifications.get": DeliveryFilter,
    "notifications.deliveries": DeliveryFilter,
    "recipients.put": RecipientRequest,
    "recipients.update": RecipientRequest,
    "recipients.list": RecipientFilter,
    "choices.update": ChoicesRequest,
    "channels.put": ChannelRequest,
    "channels.list": Paging,
    "topics.put": TopicRequest,
    "topics.list": Paging,
    "inbox.list": InboxFilter,
    "inbox.mark_read": MarkReadRequest,
    "inbox.mark_unread": MarkReadRequest,
    "inbox.archive": MarkReadRequest,
    "recipient_tokens.create": TokenRequest,
    "audit.list": AuditFilter,
    "erasures.erase": ErasureRequest,
    "keys.create": KeyRequest,
    "keys.list": Paging,
    "keys.rotate": Rotation,
    "keys.update": KeyChange,
    "webhooks.create": WebhookRequest,
    "webhooks.list": Paging,
    "webhooks.update": WebhookChange,
    "send_test": MailTestRequest,
    "emails.list": EmailFilter,
    "queue.failed": EmailFilter,
    "feedback.record": FeedbackRequest,
    "suppressions.list": SuppressionFilter,
    "suppressions.add": SuppressionRequest,
    "dkim.put": DkimRequest,
    "dkim.page": Paging,
    "bounce_mailboxes.list": Paging,
    "templates.put": TemplateRequest,
}


@pytest.mark.parametrize("method", SHAPES)
def test_a_method_takes_each_field_of_its_request_as_a_keyword(method):
    mail = MailService(database_url="sqlite://", environ={})
    parameters = inspect.signature(attrgetter(method)(mail)).parameters
    fields = {name.removesuffix("_") for name in SHAPES[method].__struct_fields__}
    assert fields <= {name.removesuffix("_") for name in parameters}
