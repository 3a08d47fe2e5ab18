"""The remote cache: GET and PUT under `/ac/` and `/cas/`, as Bazel's HTTP cache protocol has them."""

import base64
import errno
import io
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from typing import Any, BinaryIO
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from modelbuild.errors import UsageError

_LEAST_BYTES_PER_SECOND = 100_000  # below this, building is quicker than downloading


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
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"  # with no password
        self._timeout = timeout
        self._opener = build_opener(_NoRedirects)
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        if parts.username and not token:
            login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            self._headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"

    @contextmanager
    def read(self, area: str, name: str) -> Iterator[BinaryIO]:
        with self._exchange(Request(f"{self.name}/{area}/{name}", headers=self._headers)) as response:
            yield io.BufferedReader(_Paced(response, self._timeout))

    def write(self, area: str, name: str, content: BinaryIO, size: int) -> None:
        headers = self._headers | {"Content-Length": str(size), "Content-Type": "application/octet-stream"}
        body = io.BufferedReader(_Paced(content, self._timeout))
        with self._exchange(Request(f"{self.name}/{area}/{name}", body, headers, method="PUT")):
            pass

    @contextmanager
    def _exchange(self, request: Request) -> Iterator[HTTPResponse]:
        try:
            with self._opener.open(request, timeout=self._timeout) as response:
                yield response
        except HTTPError as error:
            error.close()
            missing = error.code == HTTPStatus.NOT_FOUND
            raise OSError(errno.ENOENT if missing else errno.EIO, f"HTTP status {error.code}") from None
        except URLError as error:
            raise OSError(errno.EIO, getattr(error.reason, "strerror", None) or str(error.reason)) from None
        except (HTTPException, ValueError):
            raise OSError(errno.EIO, "its answer is not valid HTTP") from None


class _NoRedirects(HTTPRedirectHandler):
    """A redirect would carry the token to a host that the user never named."""

    def redirect_request(self, *_: Any) -> None:
        return None


class _Paced(io.RawIOBase):
    """A stream that fails once it falls too far behind. A socket's own timeout never ends a trickle."""

    def __init__(self, stream: Any, grace: float) -> None:
        self._stream = stream
        self._deadline = time.monotonic() + grace

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if time.monotonic() > self._deadline:
            raise OSError(errno.ETIMEDOUT, "it is too slow")
        chunk = self._stream.read1(len(buffer))
        buffer[: len(chunk)] = chunk
        self._deadline += len(chunk) / _LEAST_BYTES_PER_SECOND
        return len(chunk)
