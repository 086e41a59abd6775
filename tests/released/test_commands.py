"""The released commands: their names, flags, arguments, defaults, and what scripts read of them."""

import json
import subprocess
import sys
from importlib.metadata import entry_points, version

import click

from tests.support.released import Pins

HELLO = ("--to", "ada@example.com", "--subject", "Hello", "--text", "Hi")


def described(parameter):
    info = parameter.to_info_dict()
    default = info["default"]
    return {
        "type": info["type"]["param_type"],
        "choices": list(info["type"].get("choices", ())),
        "default": default if isinstance(default, str | int | float) else None,
        **{key: info.get(key) for key in ("nargs", "multiple", "is_flag", "envvar")},
    }


def note_command(pins, line, found):
    context = click.Context(found)
    options = [each for each in found.params if isinstance(each, click.Option)]
    arguments = [each for each in found.params if isinstance(each, click.Argument)]
    required = [each.opts[0] for each in options if each.required]
    required += [f"argument {place}" for place, each in enumerate(arguments) if each.required]
    pins.note(line, {"needs": required})
    for place, argument in enumerate(arguments):
        pins.note(f"{line} argument {place}", described(argument))
    for option in options:
        for flag in (*option.opts, *option.secondary_opts):
            pins.note(f"{line} {flag}", described(option) | {"negates": flag not in option.opts})
    if isinstance(found, click.Group):
        for name in found.list_commands(context):
            note_command(pins, f"{line} {name}", found.get_command(context, name))


def test_the_commands_keep_their_flags_arguments_and_defaults(request):
    pins = Pins(request)
    [script] = entry_points(group="console_scripts", name="mailsvc")
    note_command(pins, "mailsvc", script.load())
    pins.check()


def test_it_runs_as_a_module():
    run = subprocess.run([sys.executable, "-m", "mailsvc", "--version"], capture_output=True)
    assert run.returncode == 0
    assert version("mailsvc") in run.stdout.decode()


async def test_the_exit_statuses(command, smtp):
    async def status(*arguments, **settings):
        return (await command(*arguments, **settings)).exit_code

    assert await status("-h") == await status("send", "--help") == 0
    assert await status("send", *HELLO) == await status("test", "ada@example.com") == 0
    assert await status("doctor") == 0
    assert await status("doctor", smtp_url=None) == 1
    assert await status("send", *HELLO, "--cc", "nobody") == 1
    assert await status("send", "--colour") == 2
    assert await status("send", *HELLO, allow_recipients="other.example") == 4
    smtp.on("rcpt", "550 5.7.1 Not from you")
    assert await status("send", *HELLO) == await status("test", "ada@example.com") == 1
    assert await status("queue", "pause") == 0
    assert await status("send", *HELLO) == 3
    assert await status("send", *HELLO, "--queue-only") == 0


async def test_what_scripts_read_from_standard_output(command, smtp, request, tmp_path):
    pins = Pins(request)

    async def output(*arguments):
        result = await command(*arguments)
        assert result.exit_code == 0, result.output
        return result.stdout

    async def note(*arguments):
        printed = json.loads(await output(*arguments, "--json"))
        times = ("created_at", "failed_at", "last_used_at", "grace_until", "messages")
        pins.note(" ".join(arguments), printed, loose=times)
        return printed

    key = await note("keys", "create", "app", "--permission", "read_only", "--rate", "5/s")
    await note("keys", "list")
    await note("keys", "rotate", key["id"], "--grace", "1h")
    await note("keys", "revoke", key["id"])
    pins.note("keys create", await output("keys", "create", "app"))
    smtp.on("rcpt", "550 5.7.1 Not from you")
    await command("send", *HELLO, "--session-id", "s1")
    for line in [
        "failed --to ada@example.com",
        "pause --priority bulk",
        "state",
        "resume",
        "process",
        "replay --session-id s1",
        "purge --all",
        "cancel s1",
    ]:
        await note("queue", *line.split())
    await note("erase", "ada@example.com", "--yes")
    await output("backup", tmp_path / "backup")
    pins.note("backup", {file.name: True for file in sorted((tmp_path / "backup").iterdir())})
    pins.check()
