"""Download: a file that a deployment file gives by URL."""

import hashlib
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from modelbuild import limits
from modelbuild.errors import ModelError

_PATIENCE_SECONDS = 60
_CHUNK_BYTES = 1 << 20


def run(*, file: Path, url: str, sha256: str | None) -> None:
    digest = hashlib.sha256()
    with file.open("wb") as copy:
        try:
            with urlopen(url, timeout=_PATIENCE_SECONDS) as response:
                while (chunk := response.read(_CHUNK_BYTES)) and copy.tell() <= limits.MAX_FILE_BYTES:
                    digest.update(chunk)
                    copy.write(chunk)
                if chunk or response.length:
                    raise ModelError(f"{url} is {'past the limit of 2 GiB' if chunk else 'cut short'}")
        except (OSError, HTTPException, ValueError) as error:
            raise ModelError(f"cannot download {url}: {error}") from error
    if sha256 and digest.hexdigest() != sha256:
        raise ModelError(f"{url} has the SHA-256 {digest.hexdigest()}, and the deployment file says {sha256}")
