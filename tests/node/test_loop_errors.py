"""Errors that reach the event loop. test_stopping.py has those that stop a node."""

import asyncio
import socket
import ssl
from contextlib import suppress

import trustme
import uvloop

from espresso.node.loop_errors import handle_loop_errors


async def cancel_a_connection_as_its_handshake_ends():
    """As on a busy node, the server answers within one turn of the loop."""
    authority, incoming, outgoing = trustme.CA(), ssl.MemoryBIO(), ssl.MemoryBIO()
    identity, trust = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(identity)
    authority.configure_trust(trust)
    own, other = socket.socketpair()
    with other:
        connecting = asyncio.ensure_future(
            asyncio.open_connection(sock=own, ssl=trust, server_hostname="127.0.0.1")
        )
        for _ in range(2):
            await asyncio.sleep(0)
        incoming.write(other.recv(65536, socket.MSG_DONTWAIT))
        with suppress(ssl.SSLWantReadError):
            identity.wrap_bio(incoming, outgoing, server_side=True).do_handshake()
        other.sendall(outgoing.read())
        connecting.cancel()
        await asyncio.wait([connecting])


def test_a_tls_connection_that_is_cancelled_is_not_logged_as_a_bug(caplog):
    failures = []

    async def run():
        handle_loop_errors(failures.append)
        await cancel_a_connection_as_its_handshake_ends()

    uvloop.run(run())
    assert (caplog.text, failures) == ("", [])


async def test_any_other_error_of_a_connection_is_logged_and_stops_nothing(caplog):
    failures, error = [], RuntimeError("the protocol has a bug")
    handle_loop_errors(failures.append)
    context = {"message": "Fatal error on SSL protocol", "exception": error, "protocol": None}
    asyncio.get_running_loop().call_exception_handler(context)
    assert (str(error) in caplog.text, failures) == (True, [])
