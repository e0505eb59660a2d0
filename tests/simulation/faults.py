"""What goes wrong. Each fault is a generator: it does harm, yields while that lasts, and mends it.

One that returns without yielding found nothing to harm, and does not count.
"""

from espresso.model.entries import Entry
from espresso.model.scn import LAST_SEQUENCE, generation_of, make_scn
from tests.simulation import rebuild
from tests.simulation.coordinator import COORDINATOR, WATCHES
from tests.simulation.disk import StoredReplica
from tests.simulation.scheduler import OUTSIDE

_GAP_SECONDS = (0.8, 1.5, 3.0)
_DURATIONS = (0.02, 0.1, 0.4, 0.4, 0.8, 1.5, 3.0)
_REFILLS = 8
_WALL_CLOCK_SECONDS = 120
"""Two clocks then differ by less than the time for which an idempotency key is kept."""


def kill(world, node):
    if node.process:
        node.crash(silently=False)
        yield
        node.start()


def power_loss(world, node):
    if node.process:
        node.crash(silently=True)
        yield
        node.start()


def blackout(world, _):
    running = [node for node in world.machines if node.process]
    for node in running:
        node.crash(silently=True)
    yield
    for node in running:
        node.start()


def wipe(world, node):
    if node.process and _is_dispensable(world, node):
        node.crash(silently=False)
        node.disk.clear()
        yield
        node.start()


def older_disk(world, node):
    """Puts back only what lacks something at or below its watermark: no more is promised."""
    if not (node.process and _is_dispensable(world, node)):
        return
    # A recent copy is the likeliest to have an identity that is still in use.
    snapshot = world.random.choice(world.random.choice([node.snapshots, node.snapshots[-3:]]))
    # A watermark of a former history says nothing of the present one.
    records, marks = world.coordinator.records, world.coordinator.watermarks.items()
    reached = {p: mark.scn for p, mark in marks if mark and mark.history == records[p].history}
    older = [stored for p, stored in snapshot.items() if stored.last < reached.get(p, 0)]
    if older:
        node.crash(silently=False)
        for stored in map(StoredReplica.copy, older):
            stored.is_unvetted, node.disk[stored.partition] = True, stored
            world.checkers.on_replica(stored)
        yield
        node.start()


def full_disk(world, node):
    """Masters do without the node, which frees room by refilling what is out of sync."""
    if process := node.process:
        for _ in range(_REFILLS):
            seconds = world.random.random() * max(_DURATIONS)
            world.scheduler.after(seconds, process, rebuild.refill, world, process)
        yield from false_suspicion(world, node)


def pause(world, node):
    if (process := node.process) and process.is_running:
        node.pause()
        yield
        if process.is_alive:
            node.resume()


def slow_disk(world, node):
    node.disk_stall = world.random.choice([0.1, 0.5, 2.5])
    yield
    node.disk_stall = 0.0


def isolation(world, node):
    """The others may notice at once, while the node itself goes on as if nothing had happened."""
    others = [name for name in world.nodes if name != node.name]
    cuts = [pair for other in (*others, COORDINATOR) for pair in _both_ways(node.name, other)]
    if world.random.random() < 0.7:
        world.network.notice(node.name, 0.01)
        world.coordinator.notice(node.name, 0.01)
    yield from _cut(world, node, cuts)


def full_cut(world, node):
    yield from _cut(world, node, _both_ways(node.name, _another(world, node)))


def one_way_cut(world, node):
    yield from _cut(
        world, node, [world.random.choice(_both_ways(node.name, _another(world, node)))]
    )


def coordinator_cut(world, node):
    both = _both_ways(node.name, COORDINATOR)
    yield from _cut(world, node, world.random.choice([both, both[:1], both[1:]]))


def stale_view(world, node):
    yield from _cut(world, node, [(WATCHES, node.name)])


def false_suspicion(world, node):
    pairs = [(name, node.name) for name in world.nodes if name != node.name]
    pairs = world.random.choice([pairs, [world.random.choice(pairs)]])
    world.network.notice(node.name, 0.01)
    yield from _marking(world.network.suspicions, pairs)
    world.network.notice(node.name, 0.01)


def false_expiry(world, node):
    """Its watches end with its session, so it is the last to hear of what follows."""
    world.coordinator.notice(node.name, 0)
    world.coordinator.expiries[node.name] += 1
    yield from stale_view(world, node)
    world.coordinator.expiries[node.name] -= 1


def lossy_network(world, _):
    world.network.mishaps = 0.2
    yield
    world.network.mishaps = world.scenario.mishaps


def wall_clock_jump(world, node):
    node.wall_clock_error = world.random.uniform(-_WALL_CLOCK_SECONDS, _WALL_CLOCK_SECONDS)
    yield


def sequence_overflow(world, node):
    """One empty entry stands for the four billion writes that it would take."""
    for hosted in node.process.replicas.values() if node.process else ():
        log, master = hosted.log, hosted.replica.master
        scn = make_scn(generation_of(log.last), LAST_SEQUENCE - world.random.randrange(4))
        if master and not master.obstacle() and scn > log.last:
            log.append(Entry(scn, log.last, log.time))
            hosted.flush_soon()
            yield
            return


def new_controller(world, node):
    world.controller.host = node.name
    yield


def planned_failover(world, _):
    placement = world.coordinator.database.record.placement
    if len(placement[0]) > 1:
        world.coordinator.change_database(placement=tuple((*p[1:], p[0]) for p in placement))
        yield


def drain(world, node):
    world.controller.wake()
    yield from _marking(world.coordinator.draining, [node.name])


def removal(world, node):
    """The node is back, as if added anew, before its replicas need have finished moving."""
    if _staying(world) > world.coordinator.database.record.replicas:
        world.controller.wake()
        yield from _marking(world.coordinator.leaving, [node.name])


def replica_count(world, _):
    database = world.coordinator.database.record
    counts = range(database.min_in_sync or 1, min(4, _staying(world)) + 1)
    if counts := [count for count in counts if count != database.replicas]:
        world.coordinator.change_database(replicas=world.random.choice(counts))
        yield


FAULTS = {
    kill: 4,
    power_loss: 2,
    blackout: 1,
    wipe: 3,
    older_disk: 3,
    full_disk: 2,
    pause: 3,
    slow_disk: 2,
    isolation: 4,
    full_cut: 1,
    one_way_cut: 2,
    coordinator_cut: 2,
    stale_view: 2,
    false_suspicion: 3,
    false_expiry: 3,
    lossy_network: 1,
    wall_clock_jump: 1,
    sequence_overflow: 1,
    new_controller: 1,
    planned_failover: 1,
    drain: 1,
    removal: 2,
    replica_count: 1,
}
"""With their weights."""


class Faults:
    def __init__(self, world):
        self._world, self._random = world, world.random
        # A seed with few kinds repeats and combines them, which an even mix seldom does.
        every = list(world.fault_weights)
        self._kinds = self._random.sample(every, self._random.choice([4, 8, len(every)]))
        self._kinds.append(kill)
        self._ambushes = self._random.choice([0, 0.1, 0.3])
        self._gap = self._random.choice(_GAP_SECONDS)
        self._lasting = []
        self._is_active = False

    def start(self):
        self._is_active = True
        self._strike_now_and_then()

    def stop(self):
        self._is_active = False
        for fault in list(self._lasting):
            self._mend(fault)
        self._world.network.mishaps = self._world.coordinator.mishaps = 0

    def on_turning_point(self, name):
        """The moments around a change to a record are short, and most rules are about them."""
        if self._is_active and self._random.random() < self._ambushes:
            delay = self._random.choice([0.003, 0.03, 0.4]) * self._random.random()
            self._world.scheduler.after(delay, OUTSIDE, self._strike, name)

    def _strike_now_and_then(self):
        if self._is_active:
            master = self._random.choice(self._world.coordinator.records).master
            self._strike(master and master.node)
            gap = self._random.random() * self._gap
            self._world.scheduler.after(gap, OUTSIDE, self._strike_now_and_then)

    def _strike(self, likely_victim):
        world, random = self._world, self._random
        if not self._is_active or world.counts["faults"] >= world.most_faults:
            return
        (kind,) = random.choices(self._kinds, [world.fault_weights[kind] for kind in self._kinds])
        node = random.choice(world.machines)
        if likely_victim and random.random() < 0.5:
            node = world.nodes[likely_victim]
        fault = kind(world, node)
        for _ in fault:
            world.trace("FAULT", kind.__name__, node.name)
            world.counts.update(["faults", kind.__name__])
            self._lasting.append(lasting := (fault, node.name))
            world.scheduler.after(random.choice(_DURATIONS), OUTSIDE, self._mend, lasting)
            break

    def _mend(self, lasting):
        if lasting in self._lasting:
            self._lasting.remove(lasting)
            fault, name = lasting
            self._world.trace("MENDED", fault.__name__, name)
            next(fault, None)


def _marking(counter, keys):
    counter.update(keys)
    yield
    counter.subtract(keys)


def _cut(world, node, pairs):
    node.show_silence()
    yield from _marking(world.network.cuts, pairs)
    node.show_life()


def _both_ways(one, other):
    return [(one, other), (other, one)]


def _another(world, node):
    return world.random.choice([name for name in world.nodes if name != node.name])


def _staying(world):
    return sum(not world.coordinator.leaving[name] for name in world.nodes)


def _is_dispensable(world, node):
    """Whether every in-sync set, also any that a call under way may yet store, has another disk."""
    coordinator = world.coordinator
    return all(
        world.intact(partition, record.in_sync).keys() - {node.name}
        for partition, record in [*enumerate(coordinator.records), *coordinator.under_way]
        if record.in_sync and record.version >= coordinator.records[partition].version
    )
