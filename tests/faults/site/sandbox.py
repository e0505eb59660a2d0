"""The namespaces that a run lives in.

Inside there is no way to any other network, mounts are private, and every process ends with the
run. So a fault can reach only what the run has made.
"""

import os
import subprocess
import sys

_MARK = "ESPRESSO_FAULTS_SANDBOX"


def _unshare():
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    return ["unshare", *as_root, "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]


def is_possible():
    return subprocess.run([*_unshare(), "true"], capture_output=True).returncode == 0


def enter():
    """Starts this program again inside new namespaces, and returns only there."""
    if _MARK not in os.environ:
        path = os.environ["PATH"] + ":/usr/sbin:/sbin"
        # The shell is the first process there, and reaps those that a killed node leaves.
        command = [*_unshare(), "sh", "-c", '"$@"; exit $?', "sh", *sys.orig_argv]
        os.execvpe("unshare", command, {**os.environ, _MARK: "1", "PATH": path})
    if os.getppid() != 1:
        sys.exit(f"Unset {_MARK}: it says that this is a sandbox, and it is not.")


def run(*command, stdin=None):
    done = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done.stdout
