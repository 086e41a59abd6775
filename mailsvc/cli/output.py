"""Prints text that came from a server or a file, which must not be able to steer the terminal."""

import re

import click

#: Control characters, those that reorder or break a line, and lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """`text` on one line, with each control character spelled out."""
    spaced = re.sub(r"[\r\n\t]+", " ", text)
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], spaced)


def say(line: str = "", *, err: bool = False) -> None:
    click.echo(inert(line), err=err)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
