"""Simulated time, and the events that wait in it."""

from heapq import heappop, heappush
from itertools import count


class Actor:
    """What events happen to. A dead one's are dropped, and a paused one's are kept for later."""

    is_alive = True
    backlog = None

    @property
    def is_running(self):
        return self.is_alive and self.backlog is None


OUTSIDE = Actor()
"""The network, the coordinator, clients and faults, which never die or pause."""


class Scheduler:
    def __init__(self):
        self.now = 0.0
        self._events = []
        self._order = count()

    def after(self, delay, actor, action, *arguments):
        heappush(self._events, (self.now + delay, next(self._order), actor, action, arguments))

    def run_for(self, seconds):
        events, end = self._events, self.now + seconds
        while events and events[0][0] <= end:
            self.now, _, actor, action, arguments = heappop(events)
            if actor.backlog is not None:
                actor.backlog.append((action, arguments))
            elif actor.is_alive:
                action(*arguments)
        self.now = end

    def run_until(self, condition, seconds, step=0.25):
        """Whether the condition came true in time."""
        deadline = self.now + seconds
        while not condition():
            if self.now >= deadline:
                return False
            self.run_for(step)
        return True
