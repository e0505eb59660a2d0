"""A chroot's znodes, two levels deep, read and written with none of Espresso's code."""

from contextlib import contextmanager

from kazoo.client import KazooClient


def dump(address, chroot):
    held = {}
    with _connected(address) as zookeeper:
        for folder in zookeeper.get_children(chroot):
            for name in zookeeper.get_children(f"{chroot}/{folder}"):
                data, stat = zookeeper.get(f"{chroot}/{folder}/{name}")
                held[f"{folder}/{name}"] = {"data": data.decode(), "version": stat.version}
    return held


def load(address, chroot, held):
    with _connected(address) as zookeeper:
        for path, znode in held.items():
            zookeeper.create(f"{chroot}/{path}", znode["data"].encode(), makepath=True)
            for _ in range(znode["version"]):
                zookeeper.set(f"{chroot}/{path}", znode["data"].encode())


@contextmanager
def _connected(address):
    zookeeper = KazooClient(address)
    zookeeper.start()
    try:
        yield zookeeper
    finally:
        zookeeper.stop()
        zookeeper.close()
