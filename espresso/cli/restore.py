"""`espresso restore`."""

from datetime import datetime

import click

from espresso.cli.remote import json_option, with_client
from espresso.cli.terminal import counted, report, say
from espresso.cli.times import time_or_age
from espresso.client import Client
from espresso.model.errors import OutcomeUnknown
from espresso.model.times import microseconds, time_text
from espresso.server.settings import absolute_url


@click.command()
@click.argument("database")
@click.option("--as", "name", required=True, metavar="NEW", help="A name that is not in use.")
@click.option(
    "--before",
    type=time_or_age,
    metavar="TIME",
    help="A time, or an age such as 10m.  [default: the last moment kept]",
)
@click.option("--no-expiry", is_flag=True, help="Turn expiry off, to keep what has expired since.")
@click.option(
    "--from", "source", metavar="URL", help="A backup location.  [default: the cluster's own]"
)
@click.option("--id", metavar="ID", help="Which database, if several have had the name.")
@click.option(
    "--replicas", type=click.IntRange(min=1), metavar="N", help="[default: as many as it had]"
)
@json_option
@with_client
async def restore(
    client: Client,
    database: str,
    name: str,
    before: datetime | None,
    no_expiry: bool,
    source: str | None,
    id: str | None,
    replicas: int | None,
    as_json: bool,
) -> None:
    """Make a new database that is an old one as it was. Nothing is overwritten."""
    asked = {
        "database": database,
        "as": name,
        "before": before and before.isoformat(),
        "from": source and absolute_url(source),
        "id": id,
        "replicas": replicas,
        "no_expiry": no_expiry,
    }
    try:
        restored = await client.run_job("/_restore", asked)
    except OutcomeUnknown as error:
        raise OutcomeUnknown(f"{error.detail} `espresso status {name}` will show it.") from None
    for damage in restored["damaged"]:
        say(f"Passed over: {damage}", err=True)
    time = time_text(microseconds(datetime.fromisoformat(restored["time"])))
    partitions = counted(len(restored["partitions"]), "partition")
    text = f"Restored '{database}' as '{name}': {partitions}, as of {time}."
    expired = counted(restored["expired"], "document")
    if no_expiry:
        text += f" Expiry is off in its tables. That keeps {expired} that had expired since."
    elif restored["expired"]:
        text += f" It lacks {expired} that expired since. Restore with --no-expiry to keep those."
    report(as_json, restored, text)
