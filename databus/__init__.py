"""The change stream: the relay that serves it and the consumer that reads it."""

from databus.consumer import Consumer
from databus.events import (
    Batch,
    Change,
    Event,
    SnapshotBegin,
    SnapshotEnd,
    SnapshotRows,
    TableDropped,
    Transaction,
)

__all__ = [
    "Batch",
    "Change",
    "Consumer",
    "Event",
    "SnapshotBegin",
    "SnapshotEnd",
    "SnapshotRows",
    "TableDropped",
    "Transaction",
]
