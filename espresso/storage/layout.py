"""The data file's tables. A change here is a new format, and needs a migration from the old."""

FORMAT = 1
APPLICATION_ID = int.from_bytes(b"ESPD")

TABLES = f"""
BEGIN;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};

CREATE TABLE replicas (
    id INTEGER PRIMARY KEY,                 -- local to this file
    partition INTEGER UNIQUE,               -- null while it is filled, and once discarded
    identity INTEGER NOT NULL,              -- the random id in the in-sync set
    history INTEGER NOT NULL,
    generation INTEGER NOT NULL DEFAULT 0,  -- the highest seen
    applied INTEGER NOT NULL DEFAULT 0,     -- the rows hold the log through this SCN
    time INTEGER NOT NULL DEFAULT 0,        -- of that entry
    changed INTEGER NOT NULL DEFAULT 0,     -- the last applied entry that was no marker
    trimmed INTEGER NOT NULL DEFAULT 0,     -- the log holds the entries after this one
    horizon INTEGER NOT NULL DEFAULT 0      -- the last trimmed entry that was no marker
);

-- Both large tables keep their rowid: without it, a row of 1 KB would spill onto a second page.
CREATE TABLE log (
    id INTEGER PRIMARY KEY,  -- the bytes logged so far, so that a difference of ids is a size
    replica INTEGER NOT NULL,
    scn INTEGER NOT NULL,
    entry BLOB NOT NULL,
    UNIQUE (replica, scn)
);

CREATE TABLE rows (
    id INTEGER PRIMARY KEY,
    replica INTEGER NOT NULL,
    tbl INTEGER NOT NULL,
    key BLOB NOT NULL,
    schema INTEGER NOT NULL,
    version BLOB NOT NULL,
    expires INTEGER,
    body BLOB,
    UNIQUE (replica, tbl, key)
);
CREATE INDEX old_answers ON rows (replica, expires) WHERE tbl = -1;
CREATE INDEX old_tombstones ON rows (replica, expires) WHERE schema = 0 AND tbl > 0;
CREATE INDEX expiring ON rows (replica, expires) WHERE schema != 0 AND expires IS NOT NULL;
CREATE INDEX answers ON rows (key) WHERE tbl = -1;

CREATE TABLE holds (
    replica INTEGER, holder INTEGER, scn INTEGER NOT NULL, until INTEGER NOT NULL,
    PRIMARY KEY (replica, holder)
) WITHOUT ROWID;

-- Dropped tables of which nothing is left in a replica's rows or log.
CREATE TABLE erased (replica INTEGER, tbl INTEGER, PRIMARY KEY (replica, tbl)) WITHOUT ROWID;
COMMIT;
"""
