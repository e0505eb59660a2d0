import json
import os
import subprocess
import sys

from tests.cli.conftest import CHECKOUT
from tests.support.servers import MESSAGE
from tests.support.waiting import free_port

WHERE_FROM = "import databus, espresso; print(databus.__file__, espresso.__file__, sep='\\n')"


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    site, port = tmp_path / "site", free_port()
    environment = {
        **os.environ,
        "PYTHONPATH": str(site),
        "ESPRESSO_URL": f"http://127.0.0.1:{port}",
    }
    options = {"cwd": tmp_path, "env": environment, "text": True}

    def run(*command, input=""):
        return subprocess.check_output(command, input=input, **options)

    pip, espresso = (
        (sys.executable, "-m", "pip", "--disable-pip-version-check"),
        site / "bin/espresso",
    )
    run(*pip, "wheel", "--no-deps", CHECKOUT)
    run(*pip, "install", "--no-deps", "--target", site, *tmp_path.glob("*.whl"))
    assert all(
        line.startswith(str(site)) for line in run(sys.executable, "-c", WHERE_FROM).splitlines()
    )
    assert len(list(site.glob("*/py.typed"))) == 4

    (tmp_path / "message.avsc").write_text(json.dumps(MESSAGE))
    with subprocess.Popen(
        [espresso, "up", f"--port={port}"], stdout=subprocess.PIPE, **options
    ) as up:
        try:
            assert "ready" in up.stdout.readline()
            run(espresso, "create", "mail", "messages", "--schema=message.avsc", "--key=mailbox,id")
            run(espresso, "import", "mail", "messages", "-", input='{"mailbox": "bob", "id": 1}')
            assert json.loads(run(espresso, "tail", "mail", "--no-follow"))["key"] == ["bob", 1]
        finally:
            up.terminate()
