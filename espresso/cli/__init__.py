"""The `espresso` command."""

from collections import UserDict
from pkgutil import resolve_name
from typing import Any

import click

from espresso.cli.terminal import printable
from espresso.model.errors import EspressoError

_COMMANDS = {
    "up": "espresso.cli.up:up",
    "serve": "espresso.cli.serve:serve",
    "create": "espresso.cli.create:create",
    "import": "espresso.cli.importing:import_",
    "export": "espresso.cli.exporting:export",
    "tail": "espresso.cli.tail:tail",
    "token": "espresso.cli.token:token",
    "status": "espresso.cli.status:status",
    "failover": "espresso.cli.operate:failover",
    "drain": "espresso.cli.operate:drain",
    "verify": "espresso.cli.operate:verify",
    "link": "espresso.cli.link:link",
}


class _LoadedOnUse(UserDict[str, Any]):
    """So that no command waits for the libraries of another."""

    def __getitem__(self, name: str) -> Any:
        return resolve_name(self.data[name])


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except EspressoError as error:
            raise click.ClickException(printable(error.detail)) from error


@click.group(cls=_Commands, commands=_LoadedOnUse(_COMMANDS))
@click.version_option(package_name="espresso-store", prog_name="espresso")
def main() -> None:
    """A document database whose change stream is as trustworthy as its data."""
