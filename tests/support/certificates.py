"""Certificates for servers under test, each from an authority of its own unless one is given."""

from dataclasses import dataclass
from pathlib import Path

import trustme


@dataclass(frozen=True)
class Certificate:
    authority: trustme.CA
    ca: Path
    cert: Path
    key: Path

    @property
    def flags(self):
        return f"--tls-cert={self.cert}", f"--tls-key={self.key}"


def issue(folder, name="127.0.0.1", authority=None):
    folder.mkdir(parents=True, exist_ok=True)
    authority = authority or trustme.CA()
    files = Certificate(authority, folder / "ca.pem", folder / "cert.pem", folder / "key.pem")
    issued = authority.issue_cert(name)
    authority.cert_pem.write_to_path(files.ca)
    issued.cert_chain_pems[0].write_to_path(files.cert)
    issued.private_key_pem.write_to_path(files.key)
    return files
