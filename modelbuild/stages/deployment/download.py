"""Download: a file that a deployment file gives by URL."""

import hashlib
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from modelbuild.base import limits, progress
from modelbuild.base.errors import ModelError
from modelbuild.execution.connections import FAILURES, RETRIES, address, connections, login, reason

_PATIENCE_SECONDS = 60
_CHUNK_BYTES = 1 << 16


def run(*, file: Path, url: str, sha256: str | None) -> None:
    """Any part of the URL may be a token, so messages give only the file's name and its host."""
    parts, digest = urlsplit(url), hashlib.sha256()
    named = f"{file.name} from {parts.hostname}"
    with file.open("wb") as copy:
        for chunk in _chunks(parts, named):
            digest.update(chunk)
            copy.write(chunk)
            if copy.tell() > limits.MAX_FILE_BYTES:
                raise ModelError(f"{named} is past the limit of 2 GiB")
    if sha256 and digest.hexdigest() != sha256:
        raise ModelError(f"{named} has the SHA-256 {digest.hexdigest()}, and the deployment file says {sha256}")


def _chunks(url: SplitResult, named: str) -> Iterator[bytes]:
    location = url._replace(netloc=address(url), fragment="").geturl()
    try:
        with connections(url, _PATIENCE_SECONDS) as pool:
            response = pool.urlopen("GET", location, headers=login(url), retries=RETRIES, preload_content=False)
            if response.status != HTTPStatus.OK:
                raise ModelError(f"cannot download {named}: HTTP status {response.status}")
            with progress.task("downloading", progress.BYTES, response.length_remaining) as advance:
                for chunk in response.stream(_CHUNK_BYTES):
                    advance(len(chunk))
                    yield chunk
    except FAILURES as error:
        raise ModelError(f"cannot download {named}: {reason(error)}") from None
