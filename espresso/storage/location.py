"""The place where backups are kept: a folder, or any URL that fsspec knows."""

import secrets

from espresso.model.errors import SetupError


def require_writable(url: str) -> None:
    import fsspec  # It takes a while to load, and only this needs it.

    try:
        files, root = fsspec.url_to_fs(url)
        files.makedirs(root, exist_ok=True)
        probe = f"{root}/probe-{secrets.token_hex(8)}"
        files.pipe_file(probe, b"")
        files.rm_file(probe)
    except Exception as error:  # Each file system has errors of its own.
        raise SetupError(
            f"Cannot write to the backup location: {error}. "
            "Give --backups a folder or URL that every node can write to."
        ) from error
