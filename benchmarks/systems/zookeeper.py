"""One ZooKeeper server, with the timing of its sample configuration."""

import secrets
import socket

from benchmarks import programs
from benchmarks.workspace import Workspace, free_port


class ZooKeeper:
    def __init__(self, workspace: Workspace) -> None:
        self._port = free_port()
        config = workspace.path("zoo.cfg")
        config.write_text(
            f"dataDir={workspace.path('zookeeper')}\n"
            f"clientPort={self._port}\n"
            "clientPortAddress=127.0.0.1\n"
            "tickTime=2000\n"
            "admin.enableServer=false\n"
        )
        main = "org.apache.zookeeper.server.ZooKeeperServerMain"
        command = ["java", "-XX:-UsePerfData", "-cp", programs.ZOOKEEPER.find(), main, config]
        workspace.start("zookeeper", command).wait_until("ready", self._is_serving)

    def new_chroot(self) -> str:
        """The address for one more cluster."""
        return f"127.0.0.1:{self._port}/bench-{secrets.token_hex(4)}"

    def _is_serving(self) -> bool:
        with socket.create_connection(("127.0.0.1", self._port), timeout=1) as probe:
            probe.sendall(b"srvr")
            return probe.recv(64).startswith(b"Zookeeper version")
