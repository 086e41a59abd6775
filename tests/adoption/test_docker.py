"""What the image would do, done outside a container, so that no Docker engine is needed."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

from mailsvc.config.settings import NAMES
from tests.support.processes import Process

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "docker/Dockerfile").read_text().replace("\\\n", " ")


def instructions(word):
    return re.findall(rf"^{word} (.*)", DOCKERFILE, re.MULTILINE)


def test_the_files_that_are_copied_build_the_whole_package(tmp_path):
    allowed = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    copies = [shlex.split(line) for line in instructions("COPY") if "--from" not in line]
    assert sorted(source for copy in copies for source in copy[:-1]) == sorted(allowed)
    for *sources, target in copies:
        for source in sources:
            copy = shutil.copytree if (ROOT / source).is_dir() else shutil.copy
            copy(ROOT / source, tmp_path / target)
    [wheel] = WheelBuilder(str(tmp_path)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        assert "mailsvc/_shipped/migrations/env.py" in archive.namelist()


async def test_the_health_check_follows_the_images_command(tmp_path, migrated_sqlite_file):
    [entry], [command], [health] = map(instructions, ("ENTRYPOINT", "CMD", "HEALTHCHECK"))
    program, *arguments = json.loads(entry) + json.loads(command.replace("0.0.0.0", "127.0.0.1"))
    assert program == "mailsvc"
    shutil.copy(migrated_sqlite_file, tmp_path)
    server = Process(*arguments, data_dir=tmp_path, admin_key=None, secret_key=None)
    _, *check = json.loads(health.partition(" CMD ")[2].replace("8587", str(server.port)))

    def status():
        return subprocess.run([sys.executable, *check], capture_output=True).returncode

    try:
        await server.start()
        assert status() == 0
        assert (tmp_path / "admin.key").exists()
    finally:
        server.close()
    assert status() == 1


def test_the_docker_files_set_only_real_settings():
    text = DOCKERFILE + (ROOT / "docker/compose.yml").read_text()
    assert {name.lower() for name in re.findall(r"MAILSVC_(\w+)", text)} < set(NAMES)
