"""A Django program that sends one message through Anymail to each stand-in that it is told of."""

import json
import sys

from django.conf import settings

urls, key = json.loads(sys.argv[1]), sys.argv[2]
settings.configure()


def main():
    from anymail.message import AnymailMessage
    from django.core.mail import get_connection

    aws = {"aws_access_key_id": "AKIAEXAMPLE", "aws_secret_access_key": key}
    aws |= {"region_name": "eu-west-1", "endpoint_url": urls["ses_api"]}
    backends = {
        "amazon_ses": {"client_params": aws, "configuration_set_name": "events"},
        "postmark": {"api_url": urls["postmark_api"], "server_token": key},
        "sendgrid": {"api_url": urls["sendgrid_api"] + "/v3", "api_key": key},
        "resend": {"api_url": urls["resend_api"], "api_key": key},
        "mailgun": {"api_url": urls["mailgun_api"] + "/v3", "api_key": key},
    }
    extras = {
        "amazon_ses": {"EmailTags": [{"Name": "mailsvc_id", "Value": "7"}]},
        "postmark": {"MessageStream": "outbound"},
        "resend": {"tags": [{"name": "mailsvc_id", "value": "7"}]},
    }
    for name, options in backends.items():
        backend = f"anymail.backends.{name}.EmailBackend"
        message = AnymailMessage(
            "Grüße",
            "Text",
            '"Müller, Söhne" <shop@mg.example.com>',
            to=["Zoë <zoe@example.com>", "ada@example.com"],
            cc=["bo@example.com"],
            bcc=["cy@example.com"],
            reply_to=["help@example.com"],
            headers={"X-Order": "größe 7"},
            esp_extra=extras.get(name, {}),
            connection=get_connection(backend, generate_message_id=False, **options),
        )
        if name in ("postmark", "sendgrid", "mailgun"):
            message.metadata = {"mailsvc_id": "7"}
        cid = message.attach_inline_image(b"\x89PNG", "logo.png", subtype="png")
        message.attach_alternative(f'<img src="cid:{cid}">', "text/html")
        message.attach("bill.pdf", b"%PDF\xff", "application/pdf")
        # Our Mailgun notes the request, but takes only MIME, which Anymail never sends.
        message.connection.fail_silently = name == "mailgun"
        message.send()
        print(name, cid)


main()
