"""The remote cache against the ways of object stores, played by a server on loopback."""

import hashlib
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from modelbuild.execution.cache import CacheTier
from modelbuild.execution.call import StepResult
from modelbuild.execution.http_store import HttpStore

KEY, CONTENT = "0" * 64, bytes(range(256)) * 2000
RESULT = StepResult([hashlib.sha256(CONTENT).hexdigest()], ["a note"])


class Bucket(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.url = f"http://127.0.0.1:{self.server_port}/models"
        self.objects, self.requests, self.mishaps = {}, [], {}
        self.missing, self.overwrite = 404, 200


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def answer(self):
        bucket = self.server
        bucket.requests.append(self)
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        mishap = bucket.mishaps.pop(self.command, None) if RESULT.digests[0] in self.path else None
        status, content = (200, bucket.objects[self.path]) if self.path in bucket.objects else (bucket.missing, b"<E/>")
        if isinstance(mishap, int):
            status, content = mishap, b"<E/>"
        elif self.command == "PUT" and not mishap:
            status, content = bucket.overwrite if self.path in bucket.objects else 200, b""
            bucket.objects.setdefault(self.path, sent)
        head = b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n" % (status, len(content))
        reply = head + (b"" if self.command == "HEAD" else content)
        self.close_connection = isinstance(mishap, str)
        if mishap == "trickle":
            with suppress(OSError):
                for byte in head:
                    self.connection.send(bytes([byte]))
                    time.sleep(0.1)
        self.wfile.write({"hang up": b"", "trickle": b"", "half": reply[: len(reply) // 2]}.get(mishap, reply))

    do_GET = do_HEAD = do_PUT = answer

    def log_message(self, *_):
        pass


def serving():
    with Bucket() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


bucket, proxy = pytest.fixture(serving, name="bucket"), pytest.fixture(serving, name="proxy")


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)


def round_trip(url, folder, token="", timeout=30):
    tier = CacheTier(HttpStore(url, token, timeout), writable=True)
    (folder / "made").write_bytes(CONTENT)
    assert tier.fetch("1" * 64, [folder / "fetched"]) is None
    for _ in range(2):
        tier.store(KEY, [folder / "made"], RESULT)
    return tier.fetch(KEY, [folder / "fetched"]) == RESULT and (folder / "fetched").read_bytes() == CONTENT


@pytest.mark.parametrize(("missing", "overwrite"), [(404, 200), (403, 403), (404, 409), (403, 412)])
def test_a_stores_statuses_cost_no_warning_and_no_second_connection(bucket, tmp_path, capsys, missing, overwrite):
    bucket.missing, bucket.overwrite = missing, overwrite
    assert round_trip(bucket.url, tmp_path)
    assert capsys.readouterr().err == ""
    assert len(set(bucket.requests)) == 1


@pytest.mark.parametrize("mishap", [429, 503, "hang up", "half"])
def test_a_mishap_is_retried(bucket, tmp_path, capsys, mishap):
    bucket.mishaps = {"GET": mishap, "PUT": "hang up" if mishap == "half" else mishap}
    assert round_trip(bucket.url, tmp_path)
    assert (capsys.readouterr().err, bucket.mishaps) == ("", {})


def test_an_upload_that_is_forbidden_is_told_from_one_that_is_not_needed(bucket, tmp_path, capsys):
    bucket.mishaps = {"PUT": 403}
    assert not round_trip(bucket.url, tmp_path)
    assert "cannot be written (HTTP status 403)" in capsys.readouterr().err


def test_one_deadline_covers_the_headers(bucket, tmp_path, capsys):
    bucket.mishaps = {"GET": "trickle"}
    assert not round_trip(bucket.url, tmp_path, timeout=1)
    assert "is too slow" in capsys.readouterr().err


def test_a_query_is_sent_and_never_shown(bucket, tmp_path, capsys):
    bucket.mishaps = {"GET": 400}
    round_trip(f"{bucket.url}?sig=s3cret", tmp_path)
    assert all(name.endswith("?sig=s3cret") for name in bucket.objects)
    warning = capsys.readouterr().err
    assert "400" in warning
    assert "s3cret" not in warning


def test_only_a_request_with_no_token_goes_through_a_proxy(bucket, proxy, tmp_path, monkeypatch):
    monkeypatch.setenv("http_proxy", proxy.url)
    assert round_trip(bucket.url, tmp_path, token="s3cret")
    assert (bucket.requests[0].headers["Authorization"], proxy.requests) == ("Bearer s3cret", [])
    assert round_trip(bucket.url, tmp_path)
    assert proxy.objects


@pytest.mark.parametrize(
    ("url", "token"), [("cache.invalid", "s3cret"), ("ci:s3cret@cache.invalid", ""), ("cache.invalid?sig=s3cret", "")]
)
def test_a_token_is_not_sent_unencrypted_to_another_machine(tmp_path, capsys, monkeypatch, url, token):
    monkeypatch.setattr("urllib3.PoolManager.urlopen", lambda *_, **__: pytest.fail("a request was made"))
    assert not round_trip(f"http://{url}", tmp_path, token)
    warning = capsys.readouterr().err
    assert "use an https:// URL" in warning
    assert "s3cret" not in warning
