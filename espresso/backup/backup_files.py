"""The files of backups. A backup exists once its manifest does, and that is written last.

    _backups/{database}/{database id}/{partition}/{backup id}.sqlite.zst    the image
                                                  {backup id}.json          the manifest
                                                  {backup id}.bootstrap     made from the image
    _backups/{database}/{database id}/snapshots/{snapshot id}               a claim, empty

The database's archive lies beside these, in `archive/` and `definitions/`.

A database's id is random, so clusters that share a location each write in folders of their own.
Only snapshots are filed by name alone. A claim, written before one, says whose it is.

An id starts with the time, so a folder lists oldest first. Every function here blocks.
"""

import hashlib
import re
import secrets
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from msgspec import DecodeError, Raw, Struct, json

from espresso.backup import images, local_files
from espresso.backup.backends import DRAFT_SUFFIX
from espresso.backup.images import ImageHeader
from espresso.backup.location import Location, LocationError
from espresso.model.compression import OPTIONS, zstd
from espresso.model.errors import BackupDamaged, Unavailable
from espresso.model.formats import require_format
from espresso.model.times import moment
from espresso.transactions.parts import BatchName, Partners

FORMAT = 2
"""The definition in a manifest of format 1 lacks some fields, and names no cluster."""
ROOT = "_backups"
_STAMP = "%Y%m%dT%H%M%S%fZ"
_ID = re.compile(r"[0-9]{8}T[0-9]{12}Z-[0-9a-f]{4}")
_DATABASE_ID = re.compile(r"[0-9a-f]{16}")


class Manifest(Struct, frozen=True):
    about: ImageHeader
    sha256: str
    """Of the compressed image."""
    definition: Raw
    """The database's definition with its schemas, so that a backup needs no coordinator."""
    size: int = 0
    """Of the compressed image; 0 in format 1."""
    partners: Partners = {}
    locked_for: BatchName | None = None
    """By these two a restore keeps transactions whole, even where it has no archive to go by."""


class _Sealed(Struct):
    """A manifest as it is stored, with its format and its own checksum."""

    format: int
    sha256: str = ""
    manifest: Raw = Raw()


def new_id(now: int) -> str:
    return f"{moment(now):{_STAMP}}-{secrets.token_hex(2)}"


def time_of(id: str) -> datetime | None:
    try:
        return datetime.strptime(id.partition("-")[0], _STAMP).replace(tzinfo=UTC)
    except ValueError:
        return None


def id_in(text: str) -> str:
    """The id of the backup that a path or a message names."""
    found = _ID.search(text)
    return found[0] if found else ""


def folder_of(database: str, id: str, partition: int) -> str:
    return f"{ROOT}/{database}/{id}/{partition}"


def claims_folder(database: str, id: str) -> str:
    return f"{ROOT}/{database}/{id}/snapshots"


def claim(location: Location, database: str, id: str, snapshot: str) -> None:
    location.write(f"{claims_folder(database, id)}/{snapshot}", b"")


def database_ids(location: Location, database: str) -> list[str]:
    """The databases that any cluster has backed up here under this name."""
    return list(filter(_DATABASE_ID.fullmatch, location.names(f"{ROOT}/{database}")))


def partition_folders(location: Location, database: str, id: str) -> list[str]:
    folder = f"{ROOT}/{database}/{id}"
    return [f"{folder}/{name}" for name in location.names(folder) if name.isdecimal()]


def backup_ids(location: Location, folder: str) -> list[str]:
    """Oldest first. Backups that have lost a file are among them."""
    whole = (name for name in location.names(folder) if not name.endswith(DRAFT_SUFFIX))
    return sorted(filter(time_of, {name.partition(".")[0] for name in whole}))


def store(location: Location, backup: str, image: Path, definition: bytes) -> int:
    """`backup` is the path without its suffix. Returns the size of what was stored."""
    with workspace(image.parent) as folder:
        packed = folder / "packed"
        with (
            image.open("rb") as source,
            local_files.create(packed) as file,
            zstd.open(file, "wb", options=OPTIONS) as target,
        ):
            shutil.copyfileobj(source, target)
        about, size = images.describe(image), packed.stat().st_size
        parts = images.partners(image), images.locked_for(image)
        manifest = json.encode(Manifest(about, sha256_of(packed), Raw(definition), size, *parts))
        location.upload(packed, f"{backup}.sqlite.zst")
    sealed = _Sealed(FORMAT, hashlib.sha256(manifest).hexdigest(), Raw(manifest))
    try:
        location.write(f"{backup}.json", json.encode(sealed))
    except Unavailable:
        # Each new attempt would leave another image in a location that may be full already.
        with suppress(LocationError):
            location.remove(f"{backup}.sqlite.zst")
        raise
    return size


def read_manifest(location: Location, backup: str) -> Manifest:
    try:
        sealed = json.decode(location.read(f"{backup}.json"), type=_Sealed)
    except FileNotFoundError:
        raise _damaged(backup, "its manifest is missing, or was never written") from None
    except (DecodeError, UnicodeError):
        raise _damaged(backup, "its manifest cannot be read") from None
    require_format(f"The backup {backup}", sealed.format, FORMAT)
    if hashlib.sha256(sealed.manifest).hexdigest() != sealed.sha256:
        raise _damaged(backup, "its manifest fails its checksum")
    return json.decode(sealed.manifest, type=Manifest)


def fetch(location: Location, backup: str, image: Path) -> Manifest:
    """Downloads, unpacks and checks an image. Nothing uses a backup but through this."""
    manifest = read_manifest(location, backup)
    with workspace(image.parent) as folder:
        packed = folder / "packed"
        try:
            location.download(f"{backup}.sqlite.zst", packed)
        except FileNotFoundError:
            raise _damaged(backup, "its image is missing") from None
        if sha256_of(packed) != manifest.sha256:
            raise _damaged(backup, "its image fails its checksum")
        try:
            with zstd.open(packed) as source, local_files.create(image) as target:
                shutil.copyfileobj(source, target)
            found = images.describe(image)
        except (zstd.ZstdError, sqlite3.Error) as error:
            raise _damaged(backup, f"its image cannot be opened ({error})") from None
    if found != manifest.about:
        raise _damaged(backup, "its image is not the one that its manifest describes")
    return manifest


def is_older(id: str, moment: datetime) -> bool:
    return (time_of(id) or moment) < moment


def remove(location: Location, folder: str, is_chosen: Callable[[str], bool]) -> None:
    # The manifest goes first, so that what remains of a backup is never taken for one.
    for name in sorted(location.names(folder), key=lambda name: not name.endswith(".json")):
        if is_chosen(name.partition(".")[0]):
            location.remove(f"{folder}/{name}")


@contextmanager
def workspace(scratch: Path) -> Iterator[Path]:
    try:
        scratch.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            yield Path(folder)
    except OSError as error:
        raise Unavailable(f"Cannot work in {scratch}: {error}. Make room there.") from error


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _damaged(backup: str, cause: str) -> BackupDamaged:
    return BackupDamaged(f"The backup {backup} is damaged: {cause}.")
