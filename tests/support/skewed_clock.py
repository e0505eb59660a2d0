"""`python skewed_clock.py FILE ... serve FLAGS`: a node whose wall clock is off by what FILE says.

The file holds nanoseconds, in 8 signed bytes, and may be overwritten while the node runs.
"""

import mmap
import sys
import time
from pathlib import Path

from espresso.cli import main

if __name__ == "__main__":
    with Path(sys.argv[1]).open("rb") as file:
        offset = mmap.mmap(file.fileno(), 8, access=mmap.ACCESS_READ)
    true_time_ns = time.time_ns
    time.time_ns = lambda: true_time_ns() + int.from_bytes(offset[:], signed=True)
    time.time = lambda: time.time_ns() / 1e9
    main(sys.argv[sys.argv.index("serve") :])
