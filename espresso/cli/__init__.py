"""The `espresso` command."""

from typing import Any

import click

from espresso.cli.serve import serve
from espresso.cli.up import up
from espresso.model.errors import EspressoError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except EspressoError as error:
            raise click.ClickException(error.detail) from error


@click.group(cls=_Commands, commands=[up, serve])
@click.version_option(package_name="espresso-store", prog_name="espresso")
def main() -> None:
    """A document database whose change stream is as trustworthy as its data."""
