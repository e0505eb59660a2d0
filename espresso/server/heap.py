"""Keeps a server's memory near what it uses, where the allocator is glibc's.

Left alone, that gives each thread a heap of its own and keeps nearly all that is freed in it. A
node has dozens of threads, so its size would creep towards the sum of their worst moments.
"""

import asyncio
import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_ARENA_MAX = -8
_TRIM_SECONDS = 5.0


def share_among_threads() -> None:
    """Call it before any thread starts: one that has a heap of its own stays with it."""
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


async def keep_trimmed() -> None:
    """Gives free pages back to the system, also those that lie between pages in use."""
    while _GLIBC:
        await asyncio.sleep(_TRIM_SECONDS)
        await asyncio.to_thread(_GLIBC.malloc_trim, 0)
