"""Recent transactions of every database, in a fixed number of bytes. The oldest make room.

A transaction is filed under the position that it follows, so a reader walks from each to the next
and cannot skip one: where the chain breaks, it goes to the log.
"""

from collections import OrderedDict

from databus.relay import lines
from databus.relay.lines import Rendition
from espresso.model.entries import Entry
from espresso.model.partitions import Position

_RENDITION_BYTES = 200


class Buffered:
    __slots__ = ("entry", "history", "is_held", "renditions", "size")

    def __init__(self, history: int, entry: Entry) -> None:
        self.history = history
        self.entry = entry
        self.renditions: dict[Rendition, bytes] = {}
        self.size = entry.size + _RENDITION_BYTES
        self.is_held = True


class Buffer:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.size = 0
        self._held: OrderedDict[Position, Buffered] = OrderedDict()

    def after(self, position: Position) -> Buffered | None:
        return self._held.get(position)

    def leads(self, position: Position, scn: int) -> bool:
        """Whether every transaction from the position through `scn` is here."""
        while position.scn < scn and (buffered := self._held.get(position)):
            position = Position(position.history, buffered.entry.scn)
        return position.scn >= scn

    def add(self, history: int, entry: Entry) -> Buffered:
        """What is returned can be rendered even if it did not fit."""
        position = Position(history, entry.previous)
        if held := self._held.get(position):
            return held
        buffered = self._held[position] = Buffered(history, entry)
        self._grow(buffered.size)
        return buffered

    def render(self, partition: int, buffered: Buffered, rendition: Rendition) -> bytes:
        data = buffered.renditions.get(rendition)
        if data is None:
            data = lines.entry_lines(partition, buffered.history, buffered.entry, rendition)
            if buffered.is_held:
                buffered.renditions[rendition] = data
                buffered.size += len(data) + _RENDITION_BYTES
                self._grow(len(data) + _RENDITION_BYTES)
        return data

    def _grow(self, size: int) -> None:
        self.size += size
        while self.size > self.capacity:
            _, oldest = self._held.popitem(last=False)
            oldest.is_held = False
            self.size -= oldest.size
