import re
import subprocess

from tests.api.helpers import require_program
from tests.api.test_examples import DOCS, STRICTLY


def test_the_examples_run_as_typed(server):
    require_program("curl")
    script = "".join(re.findall(r"```sh\n(.*?)```", (DOCS / "queries.md").read_text(), re.DOTALL))
    script = STRICTLY + script.replace("localhost:7400", f"127.0.0.1:{server.port}")
    ran = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout[-500:] + ran.stderr
    assert '"subject":"Two invoices"' in ran.stdout
    assert '{"count":1,"next":null,"index":' in ran.stdout
