"""The options that several commands share, and how their values are read."""

import re
from collections.abc import Callable
from contextlib import suppress
from ipaddress import IPv6Address
from pathlib import Path
from typing import Any

import click
from yarl import URL

from espresso.model.names import require_name
from espresso.server.settings import Address

ROLES = ("router", "storage", "controller", "relay", "snapshot", "replicator")

_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]+)?) ?(?:([KMG])I?)?B?", re.IGNORECASE)
_DURATION = re.compile(r"([0-9]{1,18}(?:\.[0-9]+)?) ?(ms|s|m|h|d)?")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_ORIGIN = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://[^\s/?#@*]+/?")
_ADDRESS = re.compile(r"(?:\[(.+)\]|([^:]+)):([0-9]{1,5})")


def option(name: str, **settings: Any) -> Callable[[Any], Any]:
    """An option that can also be given as an ESPRESSO_* variable."""
    variable = "ESPRESSO_" + name.removeprefix("--").replace("-", "_").upper()
    return click.option(name, envvar=variable, show_default=True, **settings)


def names(text: str) -> list[str]:
    parts = [part.strip() for part in text.split(",")]
    if not all(parts):
        raise ValueError(f"{text!r} is not a list of names such as a,b.")
    return parts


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


def origins(_context: click.Context, _option: click.Parameter, given: list[str]) -> tuple[str, ...]:
    """Spelled as a browser sends them. Each value may name several, with commas."""
    return tuple(_origin(text.strip()) for value in given for text in value.split(",") if text)


def _origin(text: str) -> str:
    with suppress(ValueError):
        if _ORIGIN.fullmatch(text) and (url := URL(text)).raw_host:
            if "[" in text:
                IPv6Address(url.raw_host)
            return str(url.origin()).lower()  # yarl keeps the capitals of some foreign names.
    raise click.BadParameter(
        "Name each origin in full, with no path and no *, such as https://shop.example or "
        "http://localhost:8000."
    )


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
        option(
            "--cors-origin",
            multiple=True,
            callback=origins,
            metavar="ORIGIN",
            help="Let web pages from here call the node. Repeatable.",
        ),
        tls_ca_option,
        option("--tls-key", type=Path, metavar="FILE", help="The certificate's key."),
        option("--tls-cert", type=Path, metavar="FILE", help="Serve HTTPS with this certificate."),
        option("--token", type=secret, metavar="SECRET", help="The cluster's admin secret."),
        option(
            "--allow-schema-delete", is_flag=True, help="Let DELETE erase databases and tables."
        ),
        option("--scrub-interval", type=duration, default="1d", help="How often all is checked."),
        option("--backup-retention", type=duration, default="7d", help="How long backups stay."),
        option("--backup-interval", type=duration, default="1h", help="How often they are taken."),
        option("--archive-interval", type=duration, default="10s", help="Between log uploads."),
        option("--log-age", type=duration, help="Erase history that is older than this."),
        option("--backups", metavar="URL", help="A folder, s3:// or sftp:// URL for every node."),
        option("--log-retention", type=size, default="1GB", help="Log kept per database and node."),
        option("--relay-buffer", type=size, default="64MB", help="Memory for recent changes."),
    ):
        command = add(command)
    return command
