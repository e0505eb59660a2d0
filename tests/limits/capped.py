"""A server under the kernel's cap on memory, and what its work costs."""

import resource
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from os import sysconf
from pathlib import Path

from espresso.model.limits import KIB, MIB
from tests.support.servers import Server

ROOM = 384 * MIB
"""What a server may allocate for one test. Each thread's stack takes 8 MiB of it."""


@dataclass
class Cost:
    """CPU time, which a busy machine hardly changes, and how far memory rose at its peak."""

    seconds: float = 0
    memory: int = 0


class CappedServer(Server):
    """Past its cap an allocation fails, which shows as a 500 and a traceback, or as a crash."""

    def cap(self):
        """Counts from now, since the kernel also counts what the allocator has freed."""
        pid, (_, hard) = self.process.pid, resource.getrlimit(resource.RLIMIT_DATA)
        resource.prlimit(pid, resource.RLIMIT_DATA, (_bytes(pid, "VmData") + ROOM, hard))

    def loop_seconds(self):
        """The CPU time of the main thread, which runs the event loop."""
        pid = self.process.pid
        fields = Path(f"/proc/{pid}/task/{pid}/stat").read_text().rpartition(")")[2].split()
        return sum(map(int, fields[11:13])) / sysconf("SC_CLK_TCK")

    @contextmanager
    def measured(self):
        """Yields a `Cost` that is filled in when the block ends. Its time includes the workers'."""
        pid, cost = self.process.pid, Cost()
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # The peak starts anew.
        seconds, memory = _seconds(pid), _bytes(pid, "VmRSS")
        yield cost
        cost.seconds, cost.memory = _seconds(pid) - seconds, _bytes(pid, "VmHWM") - memory


def _bytes(pid, field):
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) * KIB


def _seconds(pid):
    """With that of its children, both ended and running."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    seconds = sum(map(int, fields[11:15])) / sysconf("SC_CLK_TCK")
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(FileNotFoundError, ProcessLookupError):
            seconds += sum(map(_seconds, children.read_text().split()))
    return seconds
