import select
import socket
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from itertools import chain
from urllib.parse import urlsplit

import pytest

from stream_app.web import connections
from tests.runners.local.process import Server
from tests.web.serving import serving_folder

STALLED = {
    "FIRST_REQUEST_SECONDS": [b"", b"GET /health/live HTTP/1.1\r\nHost: local"],
    "NEXT_REQUEST_SECONDS": [b"GET /health/live HTTP/1.1\r\nHost: localhost\r\n\r\nGET /hea"],
    "ANSWER_SECONDS": [b"POST /events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{"],
}


def stall(url, sent):
    connection = socket.create_connection((urlsplit(url).hostname, urlsplit(url).port), timeout=8)
    connection.sendall(sent)
    return connection


@pytest.mark.parametrize("limit", STALLED)
def test_a_connection_that_stalls_is_closed(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(connections, limit, 0.1)
    with serving_folder(tmp_path) as (url, _):
        for sent in STALLED[limit]:
            with stall(url, sent) as connection:
                while connection.recv(4096):
                    pass


def test_a_connection_in_use_stays_open(tmp_path, monkeypatch):
    monkeypatch.setattr(connections, "FIRST_REQUEST_SECONDS", 0.3)
    with serving_folder(tmp_path) as (url, _), closing(HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request("GET", "/health/live")
        connection.getresponse().read()
        assert not select.select([connection.sock], [], [], 0.4)[0]


def test_pages_are_drawn_while_more_connections_stall_than_the_process_may_open(tmp_path):
    settings, few_files = '[pools.landing]\nlines.h1.text = "Hello"', ("sh", "-c", 'ulimit -n 128 && exec "$@"', "sh")
    with Server(tmp_path, settings, before=few_files) as server, ExitStack() as stalled:
        for _ in range(50):
            for sent in chain(*STALLED.values()):
                stalled.enter_context(stall(server.url, sent))
            assert server.get("/pools/landing/draw?visitor=v1")["lines"] == ["h1"]
        assert "Traceback" not in server.log
