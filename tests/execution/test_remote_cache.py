"""`MODELBUILD_REMOTE_CACHE`, through real `scons` runs against a real nginx."""

import hashlib
import re
import socket

import pytest

from tests.support.nginx import TOKEN, serving

BODY = "env.NetDef('out/a', 'a.onnx')"
MODEL = "weights\nfuse: note worth knowing"
ARTIFACT = ("out/a.pb", "out/a.data", "out/a.pb.json", "out/a.pb.check.json")


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving(tmp_path / "nginx") as started:
        yield started


@pytest.fixture
def first(toy, server):
    """A checkout that has filled the server."""
    project = toy(BODY, "first", a=MODEL)
    assert "warning" not in project.build(MODELBUILD_REMOTE_CACHE=server.url("open")).log
    return project


def assert_one_warning_and_a_local_build(build, words):
    warnings = [line for line in build.log.splitlines() if "warning" in line]
    assert len(warnings) == 1, build.log
    assert words in warnings[0]
    assert len(build.steps) == 5


def test_a_second_machine_runs_nothing(toy, server, first):
    other = toy(f"env['MODELBUILD_REMOTE_CACHE'] = {server.url('open/')!r}\n{BODY}", a=MODEL)
    build = other.build("-j2")
    assert build.steps == []
    assert "worth knowing" in build.log
    assert other.contents(*ARTIFACT) == first.contents(*ARTIFACT)
    assert all(re.fullmatch(r"(GET|PUT) /open/(ac|cas)/[0-9a-f]{64} \d+", line) for line in server.requests())
    assert all(hashlib.sha256(file.read_bytes()).hexdigest() == file.name for file in (server.files / "cas").iterdir())


def test_a_build_with_nothing_to_do_asks_nothing(server, first):
    before = server.requests()
    first.build(MODELBUILD_REMOTE_CACHE=server.url("open"))
    assert server.requests() == before


def test_downloads_fill_the_local_cache(toy, server, first):
    other = toy(f"CacheDir('cache')\n{BODY}", a=MODEL)
    other.build(MODELBUILD_REMOTE_CACHE=server.url("open"))
    other.build("-c")
    assert other.build().steps == []


def test_the_command_line_shares_entries_with_scons(toy, server, first):
    before = len(server.requests())
    other = toy("", a=MODEL)
    words = ("convert", "a.onnx", "--to", "netdef", "-o", "out/a")
    assert other.modelbuild(*words, MODELBUILD_REMOTE_CACHE=server.url("open")).status == 0
    assert {(line.split()[0], line.split()[2]) for line in server.requests()[before:]} == {("GET", "200")}


def test_a_token_or_a_login_opens_a_private_cache_and_is_never_shown(toy, server, first):
    private = server.url("private")
    with_token = toy(BODY, "token", a=MODEL).build(MODELBUILD_REMOTE_CACHE=private, MODELBUILD_REMOTE_CACHE_TOKEN=TOKEN)
    with_login = toy(BODY, "login", a=MODEL).build(MODELBUILD_REMOTE_CACHE=server.url("private", "ci:s3cret@"))
    assert with_token.steps == with_login.steps == []
    refused = toy(BODY, "wrong", a=MODEL).build(MODELBUILD_REMOTE_CACHE=server.url("private", "ci:hunter2@"))
    assert_one_warning_and_a_local_build(refused, "401")
    assert "hunter2" not in refused.log


def test_read_only_mode_uploads_nothing(toy, server):
    build = toy(BODY, a=MODEL).build(MODELBUILD_REMOTE_CACHE=server.url("open"), MODELBUILD_REMOTE_CACHE_READ_ONLY=1)
    assert "warning" not in build.log
    assert {line.split()[0] for line in server.requests()} == {"GET"}


@pytest.mark.parametrize(
    ("location", "words"), [("broken", "500"), ("moved", "307"), ("portal", "damaged"), ("frozen", "cannot be written")]
)
def test_a_server_that_does_not_serve(toy, server, location, words):
    build = toy(BODY, a=MODEL).build("-j2", MODELBUILD_REMOTE_CACHE=server.url(location))
    assert_one_warning_and_a_local_build(build, words)
    assert not any("elsewhere" in line for line in server.requests())


@pytest.mark.parametrize("area", ["ac", "cas"])
def test_a_server_that_answers_with_another_files_bytes(toy, server, first, area):
    files = sorted((server.files / area).iterdir())
    contents = [file.read_bytes() for file in files]
    for file, content in zip(files, contents[1:] + contents[:1], strict=True):
        file.write_bytes(content)
    other = toy(BODY, a=MODEL)
    assert_one_warning_and_a_local_build(other.build(MODELBUILD_REMOTE_CACHE=server.url("open")), "damaged")
    assert other.contents(*ARTIFACT) == first.contents(*ARTIFACT)


def test_a_server_that_trickles(toy, server, first):
    build = toy(BODY, a=MODEL).build(MODELBUILD_REMOTE_CACHE=server.url("slow"), MODELBUILD_TIMEOUT=2)
    assert_one_warning_and_a_local_build(build, "cannot be read")


@pytest.mark.parametrize("listening", [False, True], ids=["down", "silent"])
def test_a_server_that_does_not_answer(toy, listening):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        url = f"http://127.0.0.1:{port.getsockname()[1]}"
        build = toy(BODY, a=MODEL).build(MODELBUILD_REMOTE_CACHE=url, MODELBUILD_TIMEOUT=0.3, no_proxy="127.0.0.1")
    assert_one_warning_and_a_local_build(build, "cannot be read")


def test_a_setting_that_is_no_url(toy):
    assert "must be a URL" in toy(BODY, a=MODEL).fails(MODELBUILD_REMOTE_CACHE="some/folder").log
