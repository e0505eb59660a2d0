import sqlite3
import subprocess
from contextlib import closing

from tests.support.servers import ESPRESSO
from tests.support.waiting import free_port


def data_file(server):
    """Of the server's only database."""
    (found,) = (server.data / "databases").glob("*.sqlite")
    return found


def wal_file(server):
    return data_file(server).with_suffix(".sqlite-wal")


def query(file, sql, *parameters, mode="ro"):
    with closing(sqlite3.connect(f"{file.as_uri()}?mode={mode}", uri=True)) as connection:
        return connection.execute(sql, parameters).fetchall()


def refusal_to_start(data, *flags):
    """The one line with which `serve` gives up."""
    command = [*ESPRESSO, "serve", f"--data={data}", f"--listen=127.0.0.1:{free_port()}", *flags]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=15)
    assert (ended.returncode, ended.stdout) == (1, ""), ended.stderr
    assert len(ended.stderr.splitlines()) == 1, ended.stderr
    return ended.stderr
