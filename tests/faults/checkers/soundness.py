"""Checkers of the run itself: nothing crashed, and enough happened for a pass to mean something."""

import re
from bisect import bisect_right
from collections import Counter
from operator import attrgetter

from tests.faults.checkers.promises import (
    NEW_ON_A_FULL_DISK,
    acknowledged_in_the_east,
    races_without_deletes,
)
from tests.faults.checkers.transactions import contested_sign_ups
from tests.faults.faults import FAULTS
from tests.faults.history import KAFKA, MIRROR, NOT_SENT, POSTGRESQL, WEBHOOK
from tests.faults.workloads.consumers import GROUP

WORKLOADS = (
    *("reads", "writes", "transactions", "events", "retries", "races"),
    *("transfers", "atomic reads", "accounts", "sign-ups"),
)
FEATURE_WORKLOADS = "notes", "updates", "sessions", "drafts"
_LEAST_PER_MINUTE = {
    "transfers applied": 20,
    "atomic reads": 10,
    "checkpoints from start": 10,
    "checkpoints from now": 5,
    "snapshots": 0.3,
    "contested sign-ups": 2,
    "updates applied": 20,
    "sessions seen to expire": 3,
    "tables filled again": 0.5,
    "states of PostgreSQL": 10,
    "states of the mirror": 5,
    "changes at the webhook": 50,
    "changes in Kafka": 50,
}
_START_SECONDS = 30
"""What a busy machine may take to start the site."""
_LONG_SECONDS = 120
"""In a shorter run, shares and rates say more about the machine than about the nodes."""
_LEAST_SERVED = 0.3
_LEAST_REQUESTS = 20
_EXCUSES = {
    "remove-node": "^status 0:",
    "fill-disk": NEW_ON_A_FULL_DISK,
    "fail-syncs": "disk I/O error|Input/output error",
}
_EXCUSED_SECONDS = 90
_NO_COORDINATOR = "that most of its servers are running|another program that keeps it locked"


def no_crash(history, _):
    """A node may stop if it is removed, its syncs fail or it starts with no coordinator."""
    yield from history.tracebacks
    for exit in history.exits:
        if not re.search(_NO_COORDINATOR, exit.last_words) and not any(
            _excuses(fault, exit) for fault in history.faults
        ):
            yield f"Nothing explains {exit}."
    yield from (f"An internal error: {call}." for call in history.calls if call.status == 500)


def _excuses(fault, exit):
    return (
        fault.kind in _EXCUSES
        and fault.target == exit.node
        and fault.start <= exit.at <= fault.end + _EXCUSED_SECONDS
        and re.search(_EXCUSES[fault.kind], exit.last_words)
    )


def activity(history):
    """How often each thing happened that the checkers need."""
    moments = Counter(moment.source for moment in history.moments)
    return {
        "transfers applied": sum(t.is_done for t in history.transfers if t.receipt),
        "atomic reads": moments["atomic read"],
        "checkpoints from start": moments["checkpoint from start"],
        "checkpoints from now": moments["checkpoint from now"],
        "snapshots": moments["snapshot"],
        "contested sign-ups": contested_sign_ups(history),
    } | ({} if history.is_light else _feature_activity(history))


def _feature_activity(history):
    shown = {r.document.path for r in history.session_readings if r.document.digest}
    gone = {r.document.path for r in history.session_readings if not r.document.digest}
    arrivals = Counter(arrival.feed for arrival in history.arrivals)
    reads = [each for each in history.listings if each.source not in (MIRROR, POSTGRESQL)]
    drafted = [read.end for read in reads if read.documents]
    filled = {bisect_right(history.lifetimes, at, key=attrgetter("made")) for at in drafted}
    return {
        "updates applied": sum(update.is_done for update in history.updates),
        "sessions seen to expire": len(shown & gone),
        "tables filled again": max(0, len(filled) - 1),
        "restores of drafts": sum(restore.is_done for restore in history.local_restores),
        "states of PostgreSQL": sum(moment.source == POSTGRESQL for moment in history.moments),
        "drafts in PostgreSQL": sum(each.source == POSTGRESQL for each in history.listings),
        "states of the mirror": sum(each.source == MIRROR for each in history.listings),
        "changes at the webhook": arrivals[WEBHOOK],
        "changes in Kafka": arrivals[KAFKA],
    }


def restores_judged(history, timeline):
    """Those to a moment that the witness has seen."""
    return sum(
        any(timeline.weight_at(each.partition, each.scn) is not None for each in restore.partitions)
        for restore in history.restores
        if restore.is_done and restore.at is not None
    )


def fair_trial(history, timeline):
    if not any(fault.fired and fault.kind in FAULTS for fault in history.faults):
        yield "No fault fired."
    tried = Counter(fault.kind for fault in history.faults)
    for kind in tried.keys() - {fault.kind for fault in history.faults if fault.fired}:
        # An hour tries each kind three or four times. An operator's change is often refused.
        if tried[kind] >= (3 if kind in FAULTS else 5):
            yield f"{kind} never fired in {tried[kind]} tries."
    yield from shortfalls(history)
    if history.planned_seconds >= _LONG_SECONDS:
        yield from _low_rates(history, timeline)
    if not restores_judged(history, timeline):
        yield "No restore could be compared with the stream."
    if not history.ending or not (history.is_light or history.copies):
        yield "The run did not come to its end."


def shortfalls(history):
    """What has yet to happen. The clients go on until nothing is left, however slow the machine."""
    served = _served(history)
    for workload in _workloads(history):
        if served[workload] < _LEAST_REQUESTS:
            yield f"Only {served[workload]} {workload} were served."
    for what, count in activity(history).items():
        if not count:
            yield f"There were no {what}."
    if not any(d.consumer == GROUP and d.kind == "transaction" for d in history.deliveries):
        yield "The group was given nothing."
    if not any(delivery.kind == "snapshot" for delivery in history.deliveries):
        yield "No consumer needed a bootstrap file."
    if not any(
        all(w.call.status == 201 for w in race) for race in races_without_deletes(history).values()
    ):
        yield "No two writes conflicted."


def _low_rates(history, timeline):
    asked = Counter(call.workload for call in history.calls if call.status != NOT_SENT)
    served = _served(history)
    for workload in _workloads(history):
        if served[workload] < _LEAST_SERVED * asked[workload]:
            yield f"Only {served[workload]} of {asked[workload]} {workload} were served."
    for what, count in activity(history).items():
        if count < _LEAST_PER_MINUTE.get(what, 0) * (history.seconds - _START_SECONDS) / 60:
            yield f"There were only {count} {what}."
    if (judged := restores_judged(history, timeline)) < len(history.restores) / 3:
        yield f"Only {judged} of {len(history.restores)} restores were compared with the stream."
    watched = [timeline.was_watched(p, w.scn) for w, p in acknowledged_in_the_east(history)]
    if history.ending and sum(watched) < len(watched) / 2:
        yield f"Consumers were led across only {sum(watched)} of {len(watched)} writes."


def _workloads(history):
    return WORKLOADS if history.is_light else WORKLOADS + FEATURE_WORKLOADS


def _served(history):
    return Counter(call.workload for call in history.calls if call.is_judged)
