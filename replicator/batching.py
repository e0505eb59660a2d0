"""What a link carries of a partition's stream. No I/O."""

from collections.abc import Container

from databus.bootstrap import Block
from databus.relay.buffer import Buffered
from databus.relay.tiers import Item
from espresso.model.entries import Entry, Row
from replicator.protocol import Transaction


def rows_to_ship(entry: Entry, target_origins: Container[int]) -> list[Row]:
    """All but what the target itself sent, and this datacenter stored unchanged."""
    is_from_target = entry.origin in target_origins
    return [
        change.row
        for change in entry.changes
        if change.row.table > 0 and change.is_for_links and not (is_from_target and change.is_copy)
    ]


def transaction_of(item: Item, datacenter: str, target_origins: Container[int]) -> Transaction:
    """A snapshot's edges carry nothing: a link merges, and never removes what a snapshot lacks."""
    if isinstance(item, Buffered):
        return Transaction(item.entry.datacenter, rows_to_ship(item.entry, target_origins))
    return Transaction(datacenter, item.rows() if isinstance(item, Block) else [])
