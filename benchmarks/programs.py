"""The outside programs that sections need, and their installation."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from benchmarks import BenchmarkError
from benchmarks.plan import progress


@dataclass(frozen=True)
class Program:
    name: str
    package: str
    """Debian's."""
    file: str
    """A command on the PATH, or a pattern of absolute paths."""
    version_flag: str | None = None

    def find(self) -> Path | None:
        if self.file.startswith("/"):
            return max(Path("/").glob(self.file.removeprefix("/")), default=None)
        found = shutil.which(self.file)
        return Path(found) if found else None

    def version(self) -> str:
        if self.version_flag:
            command = [self.find(), self.version_flag]
        elif shutil.which("dpkg-query"):
            command = ["dpkg-query", "--show", "--showformat=${Version}", self.package]
        else:
            return "of unknown version"
        environment = os.environ | ETCD_ENVIRONMENT
        said = subprocess.run(command, capture_output=True, text=True, env=environment)
        match = re.search(r"\d+(\.\d+)+", said.stdout)
        return match[0] if match else "of unknown version"


ETCD_ENVIRONMENT = {"ETCD_UNSUPPORTED_ARCH": "arm64"} if os.uname().machine == "aarch64" else {}

SETPRIV = Program("setpriv", "util-linux", "setpriv", "--version")
WRK = Program("wrk", "wrk", "wrk", "--version")
ETCD = Program("etcd", "etcd-server", "etcd", "--version")
POSTGRES = Program("PostgreSQL", "postgresql", "/usr/lib/postgresql/*/bin/postgres", "--version")
JAVA = Program("Java", "default-jre-headless", "java", "--version")
ZOOKEEPER = Program("ZooKeeper", "libzookeeper-java", "/usr/share/java/zookeeper.jar")
GCC = Program("gcc", "build-essential", "gcc", "-dumpfullversion")


def install_missing(needed: Iterable[Program]) -> None:
    missing = [program for program in (SETPRIV, *needed) if not program.find()]
    if missing:
        _try_apt([program.package for program in missing])
    if packages := " ".join(program.package for program in missing if not program.find()):
        raise BenchmarkError(f"Programs are missing. On Debian: sudo apt-get install {packages}")


def _try_apt(packages: list[str]) -> None:
    as_root = [] if os.geteuid() == 0 else ["sudo", "--non-interactive"]
    if not shutil.which("apt-get") or (as_root and not shutil.which("sudo")):
        return
    progress(f"installing {', '.join(packages)}")
    apt = [*as_root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    if subprocess.run([*apt, "update"]).returncode == 0:
        subprocess.run([*apt, "install", "--no-install-recommends", *packages])
