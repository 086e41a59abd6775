"""`SmtpSession` relies on private names of aiosmtpd, which a new version could change."""

import inspect
import re

from aiosmtpd.smtp import SMTP

from mailsvc.ingress.session import SmtpSession

#: Methods that it replaces, and that aiosmtpd must still call.
REPLACED = {"_handle_client", "_set_rset_state"}
USED = {
    *("_create_envelope", "_handler_coroutine", "_reader", "_reset_timeout"),
    *("_timeout_handle", "_tls_protocol", "_writer"),
}


def private_names(cls):
    return set(re.findall(r"self\.(_[a-z]\w*)", inspect.getsource(cls)))


def test_the_session_shares_with_aiosmtpd_exactly_the_private_names_listed():
    ours = private_names(SmtpSession) | set(vars(SmtpSession))
    assert ours & private_names(SMTP) == REPLACED | USED
    assert set(vars(SMTP)) >= REPLACED
