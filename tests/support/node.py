"""The npm packages that tests drive, installed once into the user's cache folder."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

import pytest

PACKAGES = ("resend@6.45.0", "nodemailer@10.6.7", "axe-core@4.14.1")


def node_modules():
    """The `node_modules` folder. With it as NODE_PATH, a script can `require` the packages."""
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.skip("install Node.js 20 or later and npm (Debian: apt-get install nodejs npm)")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "mailsvc-tests" / "+".join(PACKAGES)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            _install(folder)
            (folder / "installed").touch()
    return folder / "node_modules"


def _install(folder):
    options = ["--no-package-lock", "--no-save", "--no-audit", "--no-fund", "--ignore-scripts"]
    done = subprocess.run(
        ["npm", "install", "--prefix", folder, *options, *PACKAGES],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        pytest.skip(f"install {' and '.join(PACKAGES)}; npm could not: {done.stderr[-500:]}")
