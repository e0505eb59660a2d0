import fcntl
import os
import subprocess
import sys
import sysconfig
from pathlib import Path
from venv import create

import pytest

from tests.cli.conftest import CHECKOUT


@pytest.fixture(scope="session")
def venv(tmp_path_factory, worker_id):
    """An environment with the wheel installed. Of pytest's workers, the first to ask makes it."""
    own = tmp_path_factory.getbasetemp()
    folder = (own if worker_id == "master" else own.parent) / "installed"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        dependencies = site / "dependencies.pth"
        if not dependencies.exists():
            create(folder, symlinks=True, clear=True)
            pip = [sys.executable, "-m", "pip", f"--python={folder}", "--disable-pip-version-check"]
            # pip builds a wheel and installs that.
            subprocess.run(
                [*pip, "install", "--no-deps", CHECKOUT],
                env={**os.environ, "PYTHONPATH": ""},
                check=True,
            )
            # The .pth files of that folder are not read, so its editable Espresso stays out.
            dependencies.write_text(sysconfig.get_path("purelib"))
    return folder
