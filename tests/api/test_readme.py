"""The README's shell and Python examples run as typed, but for the port."""

import re
import subprocess
import sys
from pathlib import Path

from tests.api.helpers import require_program
from tests.api.test_examples import STRICTLY
from tests.support.servers import Server

README = Path(__file__).parents[2] / "README.md"


def examples(language, port):
    blocks = re.findall(rf"```{language}\n(.*?)```", README.read_text(), re.DOTALL)
    return "".join(blocks).replace(":7400", f":{port}")


def output_of(*command):
    ran = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert ran.returncode == 0, ran.stdout[-500:] + ran.stderr
    return ran.stdout


def test_a_newcomer_writes_a_document_and_reads_its_changes(tmp_path):
    require_program("curl")
    with Server(tmp_path / "data") as server:
        shell = output_of("bash", "-c", STRICTLY + examples("sh", server.port))
        python = output_of(sys.executable, "-c", examples("python", server.port))
    assert '"document":{"mailbox":"inbox","id":1,"subject":"Hello"}' in shell
    assert python.splitlines() == [
        "put ('inbox', 1) {'mailbox': 'inbox', 'id': 1, 'subject': 'Hello'}",
        "put ('inbox', 1) {'mailbox': 'inbox', 'id': 1, 'subject': 'Hello again'}",
    ]
