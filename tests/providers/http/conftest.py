"""Stand-ins for the vendors, with no way to reach anything else."""

import contextlib
import os

import pytest

from tests.support.vendors import VENDORS


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch, tmp_path):
    """No proxy, and no AWS credentials of this machine's, in variables, files or metadata."""
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / name))


@pytest.fixture
def stand_in():
    """`stand_in(kind)` starts that vendor's server."""
    with contextlib.ExitStack() as servers:
        yield lambda kind, **options: servers.enter_context(VENDORS[kind](**options))
