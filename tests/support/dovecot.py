"""A real Dovecot on loopback, where any user signs in with `PASSWORD` or `TOKEN`."""

import grp
import imaplib
import itertools
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.ports import free_port
from tests.support.postgres import hand_over, unprivileged
from tests.support.smtp import HOST, authority

INSTALL = "install Dovecot (Debian: apt-get install dovecot-imapd)"
PASSWORD = 'pä"ss\\wort'
#: The second that a `TokenEndpoint` gives.
TOKEN = "access-token-2"
_CONFIG = """
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
protocols = imap
listen = {host}
default_internal_user = {user}
default_internal_group = {group}
default_login_user = {user}
first_valid_uid = 1
mail_location = maildir:{folder}/mail/%n
mail_fsync = never
ssl_cert = <{folder}/cert.pem
ssl_key = <{folder}/cert.pem
auth_mechanisms = plain xoauth2
auth_username_chars =
auth_failure_delay = 0
passdb {{
  driver = passwd-file
  args = username_format=anyone {folder}/password
}}
passdb {{
  driver = static
  args = password={token} nodelay=y
}}
userdb {{
  driver = static
  args = uid={user} gid={group}
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  service_count = 0
  inet_listener imap {{
    port = {port}
  }}
  inet_listener imaps {{
    port = {tls_port}
  }}
}}
"""


def program():
    return shutil.which("dovecot", path=f"{os.environ['PATH']}:/usr/sbin")


class Dovecot:
    """Use as a context manager. It runs as an ordinary user, even if the tests run as root."""

    def __enter__(self):
        self.folder = folder = Path(tempfile.mkdtemp(prefix="mailsvc-imap-"))
        self.port, self.tls_port, self._users = free_port(), free_port(), itertools.count()
        identity = unprivileged()
        user = pwd.getpwuid(identity.get("user", os.getuid())).pw_name
        group = grp.getgrgid(identity.get("group", os.getgid())).gr_name
        issued = authority()[0].issue_cert(HOST)
        issued.private_key_and_cert_chain_pem.write_to_path(folder / "cert.pem")
        (folder / "password").write_text(f"anyone:{{PLAIN}}{PASSWORD}::::::nodelay=y\n", "utf-8")
        places = {"folder": folder, "host": HOST, "port": self.port, "tls_port": self.tls_port}
        config = _CONFIG.format(**places, user=user, group=group, token=TOKEN)
        (folder / "dovecot.conf").write_text(config)
        for path in (folder, *folder.iterdir()):
            hand_over(path)
        command = [program(), "-F", "-c", folder / "dovecot.conf"]
        self._process = subprocess.Popen(command, cwd=folder, **identity)
        while True:
            assert self._process.poll() is None, "Dovecot did not start"
            with socket.socket() as probe:
                if probe.connect_ex((HOST, self.port)) == 0:
                    return self
            time.sleep(0.02)

    def __exit__(self, *failure):
        self._process.terminate()
        self._process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def new_account(self):
        return Account(self, f"bounces{next(self._users)}")


class Account:
    """One user's mail, as its owner sees it. Use as a context manager."""

    def __init__(self, server, name):
        self._server, self._name, self.username = server, name, f"{name}@example.com"

    def __enter__(self):
        self.imap = imaplib.IMAP4(HOST, self._server.port)
        self.imap.login(self.username, TOKEN)
        return self

    def __exit__(self, *failure):
        self.imap.logout()

    def fields(self, **changes):
        """Its `[bounce_mailboxes.NAME]` table."""
        place = {"host": HOST, "port": self._server.tls_port, "ca_file": authority()[1]}
        return place | {"username": self.username, "password": PASSWORD} | changes

    def receive(self, instant, *messages, folder="INBOX"):
        for message in messages:
            answer, words = self.imap.append(folder, None, instant // 1000, message)
            assert answer == "OK", words

    def file_with(self, text):
        folder = self._server.folder / "mail" / self._name
        [file] = [f for f in folder.glob("[cn][ue][rw]/*") if text in f.read_bytes()]
        return file
