"""A real nginx on loopback, which serves a service under a sub-path."""

import os
import shutil
import socket
import subprocess
from contextlib import asynccontextmanager, suppress

import pytest

from tests.support.waiting import eventually

_CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port};
        location / {{ return 418; }}
        location /mail/ {{ proxy_pass {upstream}/; {more} }}
    }}
}}
"""


@asynccontextmanager
async def nginx(folder, port, upstream, more=""):
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        pytest.skip("nginx is missing: apt-get install nginx-light")
    (folder / "nginx.conf").write_text(_CONFIG.format(port=port, upstream=upstream, more=more))

    def is_listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen([program, "-p", folder, "-e", "stderr", "-c", "nginx.conf"]) as process:
        try:
            await eventually(is_listening)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()
