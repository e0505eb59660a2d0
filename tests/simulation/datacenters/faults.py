"""What goes wrong at a link or its source. Each fault does harm, yields, and then mends it."""

from espresso.model import limits


def outage(world, link):
    link.lost_calls += 1
    yield
    link.lost_calls -= 1


def lost_datacenter(world, link):
    """Cut off from all the others, it goes on taking writes."""
    links = [other for other in world.links if link.source in (other.source, other.target)]
    outages = [outage(world, other) for other in links]
    for each in outages:
        next(each)
    yield
    for each in outages:
        next(each, None)


def week_long_outage(world, link):
    """It ends later than a database without links would keep a tombstone."""
    for _ in outage(world, link):
        yield
        world.skip(limits.TOMBSTONE_SECONDS + 86_400)


def expired_history(world, link):
    for _ in outage(world, link):
        yield
        for partition in link.source.partitions:
            partition.trimmed = len(partition.log)


def deaf_link(world, link):
    """The target merges every batch, and the link never hears of it."""
    link.lost_answers += 1
    yield
    link.lost_answers -= 1


def stalled_partition(world, link):
    link.target.stalled = world.random.randrange(len(link.target.partitions))
    yield
    link.target.stalled = None


def new_replicator(world, link):
    link.start()
    yield


def old_checkpoint(world, link):
    link.start(world.random.randrange(len(link.checkpoints)))
    yield


def clock_jump(world, link):
    link.source.clock_error = world.random.choice([-3600, -3, -0.3, 0, 0.3, 3, 3600])
    yield


def restore(world, link):
    """From a backup taken when the fault begins, or from an older one."""
    if world.random.random() < 0.7:
        link.source.back_up()
    yield
    link.source.restore()


FAULTS = (
    outage,
    lost_datacenter,
    week_long_outage,
    expired_history,
    deaf_link,
    stalled_partition,
    new_replicator,
    old_checkpoint,
    clock_jump,
    restore,
)
