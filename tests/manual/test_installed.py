import subprocess
from pathlib import Path

PACKAGES = ["espresso", "databus", "snapshot", "replicator"]


def test_every_package_comes_from_the_wheel_and_is_typed(venv):
    program = "".join(f"import {name}; print({name}.__path__[0])\n" for name in PACKAGES)
    printed = subprocess.check_output([venv / "bin/python", "-I", "-c", program], text=True)
    folders = [Path(line) for line in printed.splitlines()]

    assert [folder.name for folder in folders if folder.is_relative_to(venv)] == PACKAGES
    assert all((folder / "py.typed").exists() for folder in folders)
