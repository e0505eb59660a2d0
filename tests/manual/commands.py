"""Command lines held against the real commands, without running them."""

import re
import shlex
import subprocess
from pkgutil import resolve_name

import click

from espresso.cli import main as espresso
from tests.cli.conftest import CHECKOUT


def subcommands(group=espresso, path=()):
    """Each command that does something, by its words after `espresso`."""
    found = {}
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            found |= subcommands(command, (*path, name))
        else:
            found[*path, name] = command
    return found


def flags(command):
    options = [option for option in command.params if isinstance(option, click.Option)]
    return {flag for one in options if not one.hidden for flag in one.opts + one.secondary_opts}


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def command_lines(script):
    lines = (shlex.split(line, comments=True) for line in script.replace("\\\n", "").splitlines())
    return [words for words in lines if words]


def require_valid(words):
    """Raises unless the program would accept these arguments."""
    match words:
        case ["espresso" | ".venv/bin/espresso", *arguments]:
            _parse(espresso, arguments)
        case [".venv/bin/python", "-m", module, *arguments]:
            _parse(resolve_name(f"{module}.__main__:main"), arguments)
        case ["make", *arguments]:
            _require_valid_make(arguments)
        case _:
            raise AssertionError(f"Nothing checks: {shlex.join(words)}")


def _parse(command, arguments):
    while isinstance(command, click.Group):
        name, *arguments = arguments
        command = command.commands[name]
    command.make_context(command.name, arguments).close()


def _require_valid_make(arguments):
    makefile = (CHECKOUT / "Makefile").read_text()
    for variable in re.findall(r"(?:^| )([A-Z_]+)=", " ".join(arguments)):
        assert f"$({variable})" in makefile, f"The Makefile does not use {variable}."
    installed = ["--assume-old=.venv/.runtime", "--assume-old=.venv/.dev"]
    recipe = subprocess.check_output(
        ["make", "--dry-run", *installed, *arguments], cwd=CHECKOUT, text=True
    )
    for words in command_lines(recipe):
        if words[0] in (".venv/bin/python", ".venv/bin/espresso"):
            require_valid(words)
