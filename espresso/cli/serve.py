"""`espresso serve`."""

import asyncio
import gc
import logging
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import uvloop

from espresso.cli.logs import start_logging
from espresso.cli.settings import Address, Settings, Stopping
from espresso.model.names import require_base_url, require_name

ROLES = ("router", "storage", "controller", "relay", "snapshot", "replicator")

_YOUNG_OBJECTS = 10_000
_SIZE = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?(?:([KMG])I?)?B?", re.IGNORECASE)
_DURATION = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?(ms|s|m|h|d)?")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_ADDRESS = re.compile(r"(?:\[(.+)\]|([^:]+)):([0-9]{1,5})")


def option(name: str, **settings: Any) -> Callable[[Any], Any]:
    """An option that can also be given as an ESPRESSO_* variable."""
    variable = "ESPRESSO_" + name.removeprefix("--").replace("-", "_").upper()
    return click.option(name, envvar=variable, show_default=True, **settings)


def size(text: str) -> int:
    if match := _SIZE.fullmatch(text.strip()):
        return int(float(match[1]) * 1024 ** " KMG".index((match[2] or " ").upper()))
    raise ValueError(f"{text!r} is not a size such as 256KB, 64MB or 1GB.")


def address(text: str) -> Address:
    match = _ADDRESS.fullmatch(text)
    if match is None or int(match[3]) > 65535:
        raise ValueError(f"{text!r} is not a host and port such as 127.0.0.1:7400.")
    return Address(match[1] or match[2], int(match[3]))


def duration(text: str) -> float:
    if (match := _DURATION.fullmatch(text.strip())) and float(match[1]) > 0:
        return float(match[1]) * _SECONDS[match[2] or "s"]
    raise ValueError(f"{text!r} is not a duration such as 30s, 10m, 1h or 7d.")


def roles(text: str) -> tuple[str, ...]:
    chosen = {role.strip() for role in text.split(",")}
    if unknown := sorted(chosen.difference(ROLES)):
        raise ValueError(f"{unknown[0]!r} is no role. Choose among {', '.join(ROLES)}.")
    return tuple(role for role in ROLES if role in chosen)


def datacenter_name(text: str) -> str:
    return require_name(text, "datacenter")


def node_name(text: str) -> str:
    return require_name(text, "node")


# These raise BadParameter, because for a ValueError some versions of click quote the value.


def secret(text: str) -> str:
    if not re.fullmatch(r"[!-~]{1,1024}", text.strip()):
        raise click.BadParameter("It must be printable ASCII, with no space in it.")
    return text.strip()


def credentials(text: str) -> str:
    user, _, password = text.strip().partition(":")
    if not (user and password):
        raise click.BadParameter("Write it as USER:PASSWORD.")
    return secret(text)


def zookeeper_address(text: str) -> str:
    if "@" in text:
        raise click.BadParameter("It takes no user or password. Give those to --zookeeper-auth.")
    return text


tls_ca_option = option(
    "--tls-ca", type=Path, metavar="FILE", help="Trust these authorities, not the system's."
)


def tuning_options(command: Any) -> Any:
    """The options that `up` passes on to each of its nodes."""
    for add in (
        option("--log-level", type=click.Choice(["debug", "info", "warning"]), default="info"),
        option("--log-format", type=click.Choice(["text", "json"]), default="text"),
        option("--client-timeout", type=duration, default="60s", help="For slow and idle clients."),
        tls_ca_option,
        option("--tls-key", type=Path, metavar="FILE", help="The certificate's key."),
        option("--tls-cert", type=Path, metavar="FILE", help="Serve HTTPS with this certificate."),
        option("--token", type=secret, metavar="SECRET", help="The cluster's admin secret."),
        option(
            "--allow-schema-delete", is_flag=True, help="Let DELETE erase databases and tables."
        ),
        option("--backup-retention", type=duration, default="7d", help="How long backups stay."),
        option("--backup-interval", type=duration, default="1h", help="How often they are taken."),
        option("--backups", metavar="URL", help="A folder or fsspec URL that every node reaches."),
        option("--log-retention", type=size, default="1GB", help="Log kept per database and node."),
        option("--relay-buffer", type=size, default="64MB", help="Memory for recent changes."),
    ):
        command = add(command)
    return command


@click.command()
@option("--data", type=Path, required=True, metavar="DIR", help="This node's data folder.")
@option(
    "--listen", type=address, default="127.0.0.1:7400", help="Beyond loopback it needs --token."
)
@option("--advertise", type=require_base_url, metavar="URL", help="Where others reach this node.")
@option("--node", type=node_name, metavar="NAME", help="The node's name, kept in its folder.")
@option("--zone", default="", help="Replicas of a partition are kept in different zones.")
@option(
    "--datacenter",
    type=datacenter_name,
    metavar="NAME",
    help="The cluster's name, and the origin of its changes.",
)
@option("--coordinator", type=Path, metavar="FILE", help="Shared by a cluster on one machine.")
@option(
    "--zookeeper",
    type=zookeeper_address,
    metavar="HOSTS/CHROOT",
    help="Coordinates a cluster of several machines.",
)
@option(
    "--zookeeper-auth",
    type=credentials,
    metavar="USER:PASSWORD",
    help="Locks the cluster's znodes to these credentials.",
)
@option("--roles", type=roles, default=",".join(ROLES), help="The work that this process takes on.")
@option(
    "--replace-after", type=duration, default="10m", help="How long a node that is down is awaited."
)
@tuning_options
@click.option("--supervised", is_flag=True, hidden=True)
@click.option("--log-as", hidden=True)
def serve(log_as: str | None, **options: Any) -> None:
    """Run one node. With no coordinator, it is a whole cluster."""
    settings = Settings(**options)
    if settings.zookeeper and settings.coordinator:
        raise click.UsageError("Give --zookeeper or --coordinator, not both.")
    if settings.zookeeper and not settings.backups:
        raise click.UsageError("--zookeeper needs --backups: a place that every node can write to.")
    if settings.zookeeper_auth and not settings.zookeeper:
        raise click.UsageError("--zookeeper-auth needs --zookeeper.")
    if bool(settings.tls_cert) != bool(settings.tls_key):
        raise click.UsageError("Give both --tls-cert and --tls-key.")
    start_logging(settings.log_format, settings.log_level, log_as)
    # A busy event loop would otherwise keep the GIL from SQLite's threads almost without end.
    sys.setswitchinterval(0.0002)
    uvloop.run(_serve(settings))


def stop_on_signals() -> Stopping:
    stopping = Stopping()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    return stopping


async def _serve(settings: Settings) -> None:
    # Imported late, so that the client's commands do not load a server.
    from espresso.cli import server

    stopping = stop_on_signals()
    if settings.supervised:
        loop = asyncio.get_running_loop()

        def on_input_closed() -> None:
            loop.remove_reader(sys.stdin)
            # The other nodes are stopping too, so it is no news that they are out of reach.
            logging.getLogger("espresso.transport.link").setLevel(logging.ERROR)
            stopping.with_the_whole_cluster = True
            stopping.set()

        loop.add_reader(sys.stdin, on_input_closed)
    # A full collection would otherwise walk every module, in the middle of some request.
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    await server.serve(settings, stopping)
