"""`espresso mirror`."""

import asyncio
import logging
from contextlib import suppress
from pathlib import Path

import click

from databus.mirror import follow, open_mirror
from espresso.cli.remote import with_client
from espresso.cli.terminal import counted
from espresso.client import Client


@click.command()
@click.argument("database")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--once", is_flag=True, help="End once the file has caught up.")
@with_client
async def mirror(client: Client, database: str, file: Path, once: bool) -> None:
    """Keep a SQLite copy of a database, until Ctrl-C."""
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    await client.schemas.database(database)  # So that a wrong name leaves no file behind.
    with open_mirror(file) as copy:
        if once:
            await follow(client, database, copy, once=True)
            counts = copy.counts()
            documents, tables = sum(counts.values()), len(counts)
            click.echo(
                f"{file} has {counted(documents, 'document')} in {counted(tables, 'table')}."
            )
        else:
            click.echo(f"Mirroring '{database}' to {file}, until Ctrl-C.", err=True)
            with suppress(asyncio.CancelledError):
                await follow(client, database, copy)
