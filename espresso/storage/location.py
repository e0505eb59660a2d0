"""The place where backups and snapshots are kept: a folder, or any URL that fsspec knows.

A file there is whole or absent. Every method blocks, so call it in a thread or a worker.
"""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from espresso.model.errors import Unavailable

SUCCESS = "_SUCCESS"


class LocationError(Unavailable):
    code = "backup_location_unavailable"


class Location:
    """Paths are relative to the URL. One that is read and absent raises `FileNotFoundError`."""

    def __init__(self, url: str) -> None:
        self.url = url

    def __reduce__(self) -> tuple[type["Location"], tuple[str]]:
        return Location, (self.url,)

    def upload(self, source: Path, path: str) -> None:
        with self._errors("write to"):
            if self._is_local:
                with _replacing(Path(self._full(path))) as draft:
                    shutil.copyfile(source, draft)
            else:
                self._files.put_file(str(source), self._full(path))

    def write(self, path: str, data: bytes) -> None:
        with self._errors("write to"):
            if self._is_local:
                with _replacing(Path(self._full(path))) as draft:
                    draft.write_bytes(data)
            else:
                self._files.pipe_file(self._full(path), data)

    def download(self, path: str, target: Path) -> None:
        with self._errors("read from", FileNotFoundError):
            self._files.get_file(self._full(path), str(target))

    def read(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        with self._errors("read from", FileNotFoundError):
            try:
                data: bytes = self._files.cat_file(self._full(path), start=start, end=end)
            except OSError:
                # A folder gives nothing for a range beyond a file's end, but S3 gives an error.
                if start is None or start < self._files.size(self._full(path)):
                    raise
                return b""
            return data

    def size(self, path: str) -> int:
        with self._errors("read from", FileNotFoundError):
            return int(self._files.size(self._full(path)))

    def names(self, folder: str) -> list[str]:
        with self._errors("read from"), suppress(FileNotFoundError, NotADirectoryError):
            found = self._files.ls(self._full(folder), detail=False)
            return sorted(name.rstrip("/").rpartition("/")[2] for name in found)
        return []

    def remove(self, path: str) -> None:
        """A file, or a folder with all that is in it."""
        with self._errors("write to"):
            # Not `rm`, which would read a * or [ in the location's own path as a pattern.
            names = self._files.find(self._full(path), withdirs=self._is_local)
            # The mark of a finished snapshot goes first, and a folder after what is in it.
            for name in sorted(names, key=lambda n: (n.endswith(f"/{SUCCESS}"), n), reverse=True):
                with suppress(FileNotFoundError):
                    is_folder = self._is_local and Path(name).is_dir()
                    (self._files.rmdir if is_folder else self._files.rm_file)(name)

    def require_writable(self) -> None:
        probe = f"_probe-{secrets.token_hex(8)}"
        self.write(probe, b"")
        self.remove(probe)

    @cached_property
    def _opened(self) -> tuple[Any, str]:
        import fsspec  # It is slow to load, and a node may never need it.

        files, root = fsspec.url_to_fs(self.url, use_listings_cache=False)
        return files, root.rstrip("/")

    @property
    def _files(self) -> Any:
        return self._opened[0]

    @property
    def _is_local(self) -> bool:
        return "file" in self._files.protocol

    def _full(self, path: str) -> str:
        return f"{self._opened[1]}/{path}"

    @contextmanager
    def _errors(self, verb: str, *passed_on: type[Exception]) -> Iterator[None]:
        try:
            yield
        except passed_on:
            raise
        except Exception as error:  # Each file system has errors of its own.
            raise LocationError(
                f"Cannot {verb} {self.shown}: {str(error).replace(self.url, self.shown)}. "
                "Check that it exists, has room, and that every node may use it."
            ) from error

    @property
    def shown(self) -> str:
        """Without any password."""
        scheme, separator, rest = self.url.partition("://")
        return scheme + separator + rest.rpartition("@")[2]


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _replacing(target: Path) -> Iterator[Path]:
    """fsspec's own local writes are neither atomic nor synced."""
    created = [folder for folder in target.parents if not folder.exists()]
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f"{target.name}.{secrets.token_hex(4)}.part")
    try:
        yield draft
        sync(draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    for folder in (target.parent, *(folder.parent for folder in created)):
        sync(folder)
