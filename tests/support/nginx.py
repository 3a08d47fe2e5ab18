"""A real nginx with WebDAV on loopback, as a team's remote cache."""

import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.waiting import free_port, until

TOKEN = "s3cret$"

# Every location serves the same files, each with its own habit.
_CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
error_log error.log;
events {}
http {
    log_format requests "$request_method $uri $status";
    access_log requests.log requests;
    client_body_temp_path temporary;
    proxy_temp_path temporary;
    fastcgi_temp_path temporary;
    uwsgi_temp_path temporary;
    scgi_temp_path temporary;
    server {
        listen 127.0.0.1:PORT;
        dav_methods PUT;
        create_full_put_path on;
        client_max_body_size 0;
        location /open/ { alias files/; }
        location /private/ {
            alias files/;
            if ($http_authorization !~ "^(Bearer s3cret.|Basic Y2k6czNjcmV0)$") { return 401; }
        }
        location /frozen/ { alias files/; dav_methods off; }
        location /slow/ { alias files/; }
        location /slow/cas/ { alias files/cas/; limit_rate 400; }
        location /broken/ { return 500; }
        location /moved/ { return 307 /open/elsewhere; }
        location /portal/ { return 200 "<html>Please sign in</html>"; }
    }
}
"""


class Server:
    def __init__(self, folder, port):
        self.files = folder / "files"
        self._log = folder / "requests.log"
        self._port = port

    def url(self, location, login=""):
        return f"http://{login}127.0.0.1:{self._port}/{location}"

    def requests(self):
        """Each as `METHOD path status`."""
        return self._log.read_text().splitlines()

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0


@contextmanager
def serving(folder):
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    if not program:
        pytest.skip("nginx is not installed")
    port = free_port()
    folder.mkdir()
    (folder / "nginx.conf").write_text(_CONFIGURATION.replace("PORT", str(port)))
    server = Server(folder, port)
    with subprocess.Popen([program, "-p", f"{folder}/", "-e", "error.log", "-c", "nginx.conf"]) as process:
        try:
            until(lambda: process.poll() is not None or server.is_listening())
            assert process.poll() is None, (folder / "error.log").read_text()
            yield server
        finally:
            process.terminate()
