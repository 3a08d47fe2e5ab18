"""The remote cache: GET and PUT under `/ac/` and `/cas/`, as Bazel's HTTP cache protocol has them."""

import errno
import io
import time
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from ipaddress import ip_address
from typing import Any, BinaryIO, TypeVar, cast
from urllib.parse import urlsplit

from urllib3 import BaseHTTPResponse
from urllib3.exceptions import ProtocolError

from modelbuild.base.errors import UsageError
from modelbuild.execution.background import in_background
from modelbuild.execution.connections import FAILURES, RETRIES, address, connections, login, reason

T = TypeVar("T")

_LEAST_BYTES_PER_SECOND = 100_000  # below this, building is quicker than downloading
_MOST_DRAINED_BYTES = 1 << 16
_ABSENT = (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN)  # S3 answers 403 to those who may not list the bucket
_MAY_EXIST = (HTTPStatus.FORBIDDEN, HTTPStatus.CONFLICT, HTTPStatus.PRECONDITION_FAILED)


class HttpStore:
    def __init__(self, url: str, token: str, timeout: float) -> None:
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise UsageError("MODELBUILD_REMOTE_CACHE must be a URL that starts with http:// or https://")
        if not (token.isascii() and token.isprintable()):
            raise UsageError("MODELBUILD_REMOTE_CACHE_TOKEN must be one line of ASCII")
        self.name = f"{parts.scheme}://{address(parts)}"  # the rest of the URL may hold a token
        self._prefix, self._query = self.name + parts.path.rstrip("/"), parts.query and f"?{parts.query}"
        self._headers = {"Authorization": f"Bearer {token}"} if token else login(parts)
        self._timeout = timeout
        unencrypted_secret = parts.scheme == "http" and bool(self._headers or self._query)
        self._would_leak = unencrypted_secret and not _is_this_machine(parts.hostname or "")
        try:
            self._connections = connections(parts, timeout, direct=unencrypted_secret)
        except FAILURES:
            raise UsageError(f"{parts.scheme}_proxy must be a URL that starts with http:// or https://") from None

    @contextmanager
    def read(self, area: str, name: str) -> Iterator[BinaryIO]:
        with self._exchange("GET", area, name) as (response, body):
            if response.status == HTTPStatus.OK:
                yield cast(BinaryIO, body)
                return
        raise OSError(errno.ENOENT if response.status in _ABSENT else errno.EIO, f"HTTP status {response.status}")

    def write(self, area: str, name: str, content: BinaryIO, size: int) -> None:
        """A store that never overwrites has done its part if it has the file already."""
        status = self._status("PUT", area, name, content, size)
        if not (200 <= status < 300 or (status in _MAY_EXIST and self._status("HEAD", area, name) == HTTPStatus.OK)):
            raise OSError(errno.EIO, f"HTTP status {status}")

    def _status(self, method: str, area: str, name: str, content: BinaryIO | None = None, size: int = 0) -> int:
        with self._exchange(method, area, name, content, size) as (response, _):
            return response.status

    @contextmanager
    def _exchange(
        self, method: str, area: str, name: str, content: BinaryIO | None = None, size: int = 0
    ) -> Iterator[tuple[BaseHTTPResponse, "_Body"]]:
        if self._would_leak:
            raise OSError(errno.EIO, "the token would cross the network unencrypted; use an https:// URL")
        deadline = _Deadline(self._timeout)
        described = {"Content-Length": str(size), "Content-Type": "application/octet-stream"} if content else {}
        request = partial(
            self._connections.urlopen,
            method,
            f"{self._prefix}/{area}/{name}{self._query}",
            body=content and _Upload(content, deadline),
            headers=self._headers | described,
            retries=RETRIES,
            redirect=False,  # which would carry the token to a host that the user never named
            preload_content=False,
        )
        response = deadline.meet(request)
        body = _Body(response, deadline)
        try:
            yield response, body
        finally:
            body.release()


class _Deadline:
    """When one request must be over, retries and all. Each byte that it carries puts that off a little."""

    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    @property
    def left(self) -> float:
        return self._end - time.monotonic()

    def allow_for(self, chunk: bytes) -> bytes:
        if self.left <= 0:
            raise TimeoutError
        self._end += len(chunk) / _LEAST_BYTES_PER_SECOND
        return chunk

    def meet(self, call: Callable[[], T]) -> T:
        """A socket's timeout ends neither a trickle nor a slow name lookup, so the call runs where it can be left."""
        future = in_background(call)
        while not wait([future], max(self.left, 0)).done:
            if self.left <= 0:
                raise OSError(errno.ETIMEDOUT, "the server is too slow")
        try:
            return future.result()
        except FAILURES as error:
            raise OSError(errno.ECONNRESET if isinstance(error, ProtocolError) else errno.EIO, reason(error)) from None


class _Upload:
    """A request's body, which urllib3 rewinds for a retry."""

    def __init__(self, content: BinaryIO, deadline: _Deadline) -> None:
        self._content, self._deadline = content, deadline
        self.seek, self.tell = content.seek, content.tell

    def read(self, size: int) -> bytes:
        return self._deadline.allow_for(self._content.read(size))


class _Body(io.RawIOBase):
    """A response's body."""

    def __init__(self, response: BaseHTTPResponse, deadline: _Deadline) -> None:
        self._response, self._deadline = response, deadline

    def readinto(self, buffer: Any) -> int:
        return self._deadline.meet(partial(self._fill, memoryview(buffer)))

    def release(self) -> None:
        """Keeps the connection for the next request, if the rest of the answer is short enough to read."""
        with suppress(OSError):
            if self._deadline.left > 0 and len(self.read(_MOST_DRAINED_BYTES) or b"") == _MOST_DRAINED_BYTES:
                self._response.close()

    def _fill(self, buffer: memoryview) -> int:
        filled = 0
        while filled < len(buffer) and (chunk := self._response.read1(len(buffer) - filled)):
            buffer[filled : filled + len(chunk)] = self._deadline.allow_for(chunk)
            filled += len(chunk)
        return filled


def _is_this_machine(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
