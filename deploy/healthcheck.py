"""The image's health check: exits with 0 if the server at ESPRESSO_LISTEN can serve."""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPException, HTTPSConnection

_TIMEOUT_SECONDS = 4
_OWN_ADDRESS = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}


def connect() -> HTTPConnection:
    host, _, port = os.environ["ESPRESSO_LISTEN"].rpartition(":")
    address = f"{_OWN_ADDRESS.get(host, host)}:{port}"
    if not os.environ.get("ESPRESSO_TLS_CERT"):
        return HTTPConnection(address, timeout=_TIMEOUT_SECONDS)
    # The certificate is for the node's public name, and this request carries no secret.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return HTTPSConnection(address, timeout=_TIMEOUT_SECONDS, context=context)


try:
    connection = connect()
    connection.request("GET", "/_health")
    status = connection.getresponse().status
except (OSError, HTTPException) as error:
    sys.exit(f"The server does not answer: {error}")
sys.exit(0 if status == 200 else f"The server answers {status}.")
