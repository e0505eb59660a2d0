"""What a node does with an error that reaches its event loop, since it has no caller."""

import asyncio
from collections.abc import Callable
from typing import Any

_OF_ONE_CALLER = ("transport", "protocol", "future", "task", "asyncgen")


def handle_loop_errors(fail: Callable[[Exception], None]) -> None:
    """A callback that raised may have left its work half done. A connection's error is its own."""

    def handle(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if isinstance(error, Exception) and context.keys().isdisjoint(_OF_ONE_CALLER):
            fail(error)
        elif not _is_cancelled_handshake(context):
            loop.default_exception_handler(context)

    asyncio.get_running_loop().set_exception_handler(handle)


def _is_cancelled_handshake(context: dict[str, Any]) -> bool:
    """If a connection is cancelled as its handshake ends, uvloop closes it and then writes."""
    error = context.get("exception")
    is_closed = isinstance(error, RuntimeError) and str(error).endswith("the handler is closed")
    return is_closed and context["message"] == "Fatal error on SSL protocol"
