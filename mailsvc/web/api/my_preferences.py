"""`/me/preferences`: what the preference page shows and changes, for a recipient's token."""

from litestar import get, patch
from litestar.params import JSONBody

from mailsvc.router.recipients.choices import ChoicesRequest, Subscription
from mailsvc.router.recipients.overview import ChoicesRecord
from mailsvc.web.api.base import Mail
from mailsvc.web.api.bodies import keywords
from mailsvc.web.api.me import Holder, MeController


class MyPreferencesController(MeController):
    path = "/me/preferences"

    @get()
    async def get_my_preferences(self, mail: Mail, holder: Holder) -> ChoicesRecord:
        """Read what the recipient has chosen, and what really applies to them."""
        return await mail.choices.get(holder)

    @patch(example={"digest": "daily", "timezone": "Europe/London"})
    async def update_my_preferences(
        self, mail: Mail, holder: Holder, data: JSONBody[ChoicesRequest]
    ) -> ChoicesRecord:
        """Change only the choices given. `null` withdraws one."""
        return await mail.choices.update(holder, **keywords(data))

    field_descriptions = {
        ChoicesRequest: {
            "digest": '`"off"`, `"daily"`, `"weekly"`, or `{"every": "1h"}` up to `7d`.',
            "quiet_hours": '`"off"`, or `{"start": "22:00", "end": "07:00"}` with optional `days`.',
            "subscriptions": "The switches to move. The others stay as they are.",
        },
        Subscription: {"topic": "`*` is the switch for the whole channel."},
    }
