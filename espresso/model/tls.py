"""TLS settings. Certificates and host names are always checked: nothing turns that off."""

import ssl
from pathlib import Path

from espresso.model.errors import SetupError


def trusting(ca: str | Path | None) -> ssl.SSLContext | bool:
    """For aiohttp's connectors: the authorities in this file alone, or else the system's."""
    try:
        return ssl.create_default_context(cafile=ca) if ca else True
    except OSError as error:
        raise SetupError(
            f"Cannot read the authorities in {ca}: {error}. Give a PEM file."
        ) from None


def presenting(certificate: Path, key: Path) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise SetupError(
            f"Cannot use the certificate {certificate} with the key {key}: {error}. "
            "Give PEM files that belong together, the key without a passphrase."
        ) from None
    return context
