import json
import tarfile
from contextlib import closing
from sqlite3 import connect

from tests.support.servers import Server

SECRET = "another-than-it-had"
QUIET = "--roles=router,storage,controller,relay"
"""No replicator, which would dial the port that a link had when the fixture was written."""


def unpack(fixture, folder):
    with tarfile.open(fixture / "files.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def read(fixture, name):
    return json.loads((fixture / name).read_text())


def east_in(folder, *flags):
    kept = f"--backups={folder / 'east' / 'backups'}", "--backup-retention=99999d"
    no_new_backups = "--backup-interval=999999d"
    return Server(folder / "east", f"--token={SECRET}", QUIET, *kept, no_new_backups, *flags)


def sql(path, statement, *values):
    with closing(connect(path)) as connection, connection:
        return connection.execute(statement, values).fetchall()
