"""Batched links between the processes of a cluster: one WebSocket each way, carrying msgpack."""

from espresso.transport.link import ConnectionLost, Unreachable
from espresso.transport.peers import PATH, Inbox, Peers

__all__ = ["PATH", "ConnectionLost", "Inbox", "Peers", "Unreachable"]
