"""The replicator role: a consumer of the change stream that ships it to another datacenter.

It keeps nothing on disk. While a link is down, its backlog simply stays in the stream.
"""

from replicator.conflicts import Conflicts
from replicator.receiving import Receiver
from replicator.routes import Links
from replicator.service import Replicator

__all__ = ["Conflicts", "Links", "Receiver", "Replicator"]
