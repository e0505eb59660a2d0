"""The snapshot role: restores each new backup, which validates it, and writes Avro files and a
bootstrap file from it. It reads backups only, never a serving node."""

from snapshot.routes import Snapshots
from snapshot.service import SnapshotService

__all__ = ["SnapshotService", "Snapshots"]
