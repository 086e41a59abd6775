"""Every controller of the REST API, in the order in which `/docs` shows them."""

from mailsvc.web.api.activity import ActivityController
from mailsvc.web.api.attachments import AttachmentController
from mailsvc.web.api.audit import AuditController
from mailsvc.web.api.base import ApiController
from mailsvc.web.api.bounce_mailboxes import BounceMailboxController
from mailsvc.web.api.channels import ChannelController
from mailsvc.web.api.dkim import DkimController
from mailsvc.web.api.emails import EmailController
from mailsvc.web.api.erasures import ErasureController
from mailsvc.web.api.feedback import FeedbackController
from mailsvc.web.api.health import HealthController
from mailsvc.web.api.inbox import InboxController, MyInboxController
from mailsvc.web.api.keys import KeyController
from mailsvc.web.api.metrics import MetricsController
from mailsvc.web.api.my_preferences import MyPreferencesController
from mailsvc.web.api.notifications import NotificationController
from mailsvc.web.api.provider_events import ProviderEventController
from mailsvc.web.api.providers import ProviderController
from mailsvc.web.api.queue import QueueController
from mailsvc.web.api.recipients import RecipientController
from mailsvc.web.api.settings import SettingController
from mailsvc.web.api.suppressions import SuppressionController
from mailsvc.web.api.templates import TemplateController
from mailsvc.web.api.tenants import TenantController
from mailsvc.web.api.test_mail import TestMailController
from mailsvc.web.api.topics import TopicController
from mailsvc.web.api.webhooks import WebhookController

CONTROLLERS: list[type[ApiController]] = [
    EmailController,
    AttachmentController,
    FeedbackController,
    TestMailController,
    TemplateController,
    SuppressionController,
    NotificationController,
    TopicController,
    ChannelController,
    RecipientController,
    InboxController,
    ActivityController,
    MyInboxController,
    MyPreferencesController,
    TenantController,
    WebhookController,
    QueueController,
    SettingController,
    ProviderController,
    ProviderEventController,
    BounceMailboxController,
    DkimController,
    KeyController,
    AuditController,
    MetricsController,
    ErasureController,
    HealthController,
]
