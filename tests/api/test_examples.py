"""The examples in the HTTP and change stream pages run as typed, but for the port."""

import re
import subprocess
from pathlib import Path

from tests.api.helpers import require_program

DOCS = Path(__file__).parents[2] / "docs"
STRICTLY = 'set -euo pipefail\ncurl() { command curl --noproxy "*" -sS --fail-with-body "$@"; }\n'


def test_every_example_succeeds(server):
    require_program("curl")
    pages = "".join((DOCS / name).read_text() for name in ("http.md", "changes.md"))
    script = "".join(re.findall(r"```sh\n(.*?)```", pages, re.DOTALL))
    script = STRICTLY + script.replace("localhost:7400", f"127.0.0.1:{server.port}")
    ran = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout[-500:] + ran.stderr
    assert '"errors":0' in ran.stdout
    assert '"before":{"customer":"ed","id":"1","item":"salt","count":1}' in ran.stdout
