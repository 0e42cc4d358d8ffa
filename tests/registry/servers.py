"""A real schema registry, Apicurio from Maven's jars, and a gateway that adds what Confluent's has."""

import os
import shutil
import ssl
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener
from uuid import UUID

import pytest

from tests.kafka.broker import CACHE, JAVA, free_ports
from tests.waiting import eventually

VERSION = "2.3.1.Final"


@contextmanager
def running_registry():
    """Gives its address."""
    (port,) = free_ports(1)
    java = [*JAVA, "-Xmx512m", "-Dregistry.enable.sentry=false"]
    java += ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}", "-jar", _jar()]
    url = f"http://127.0.0.1:{port}/apis/ccompat/v6"
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(java, cwd=folder, stdout=subprocess.DEVNULL) as jvm:

        def answers():
            assert jvm.poll() is None, "the registry did not start"
            with suppress(OSError):
                return _get(f"{url}/subjects")[0] == 200

        try:
            eventually(answers, "the registry", seconds=180)
            yield url
        finally:
            jvm.kill()


def _jar():
    home = CACHE / f"registry-{VERSION}"
    missing = pytest.fail if os.environ.get("CI") else pytest.skip
    if not shutil.which("java") or not (home.exists() or shutil.which("mvn")):
        missing("a schema registry needs Java 17 and Maven")
    if not home.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            artifact = f"-Dartifact=io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"
            fetch = ["mvn", "--batch-mode", "--quiet", "dependency:copy", artifact, f"-DoutputDirectory={folder}"]
            if (done := subprocess.run(fetch, cwd=folder, capture_output=True, text=True)).returncode:
                missing(f"Maven could not fetch the registry: {done.stdout[-500:]}")
            shutil.unpack_archive(next(Path(folder).glob("*.tar.gz")), Path(folder, "unpacked"), filter="data")
            Path(folder, "unpacked").rename(home)
    return next(home.glob("*-runner.jar"))


def _get(url):
    try:
        response = build_opener(ProxyHandler({})).open(url, timeout=60)
    except HTTPError as refusal:
        response = refusal
    with response:
        return response.status, response.read()


class Gateway(ThreadingHTTPServer):
    """It can demand headers, speak TLS and fail. The GUID of a schema is its id as a UUID."""

    def __init__(self, registry, demands=None, authority=None):
        """With an authority, it also demands a client's certificate."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.registry, self.demands, self.is_down = registry, demands or {}, False
        self.url = f"{'https' if authority else 'http'}://127.0.0.1:{self.server_port}"
        if authority:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            authority.configure_trust(context)
            context.verify_mode = ssl.CERT_REQUIRED
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def answer(self, path, headers):
        self.headers = headers
        if self.is_down:
            return 503, b""
        if any(headers[name] != value for name, value in self.demands.items()):
            return 401, b""
        if path.startswith("/schemas/guids/"):
            path = f"/schemas/ids/{UUID(path[15:51]).int}"
        return _get(self.registry + path)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body = self.server.answer(self.path, self.headers)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *words):
        pass
