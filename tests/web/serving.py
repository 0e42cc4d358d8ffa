"""A server in a thread, and a plain client for it."""

import asyncio
import json
import socket
import threading
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager
from http.client import HTTPConnection
from typing import NamedTuple
from unittest.mock import patch
from urllib.parse import urlsplit

from stream_app.runners.local import engine as engine_module
from stream_app.runners.local import serving as local
from stream_app.runners.local.engine import Engine
from stream_app.runners.local.folder import Folder
from stream_app.runners.local.front import Front
from stream_app.runners.local.link import open_link
from stream_app.settings.http import HttpSettings
from stream_app.settings.load import load_settings
from stream_app.settings.section import read_section
from stream_app.stages.bookkeeper import stage as account
from stream_app.web import notify
from stream_app.web.server import http_server

WRITE_KEY, READ_KEY, ADMIN_KEY = "write-0123456789abcdef", "read-0123456789abcdef", "admin-0123456789abcdef"
KEYS = {"write_key": WRITE_KEY, "read_key": READ_KEY}


@contextmanager
def in_thread(manager):
    """Enters an async context manager on a loop of its own."""
    entered, leave = Future(), Future()

    async def hold():
        try:
            async with manager as value:
                entered.set_result(value)
                await asyncio.wrap_future(leave)
        except Exception as error:
            if entered.done():
                raise
            entered.set_exception(error)

    thread = threading.Thread(target=lambda: asyncio.run(hold()))
    thread.start()
    try:
        yield entered.result()
    finally:
        leave.set_result(None)
        thread.join()


def serving(service, **http):
    """A context manager that yields the URL."""
    return in_thread(http_server(service, read_section(HttpSettings, {"bind": "127.0.0.1:0", **http}, "http")))


@asynccontextmanager
async def _served(folder, settings):
    ours, theirs = socket.socketpair()
    engine, link = Engine(folder, settings), await open_link(theirs)
    linked = asyncio.create_task(link.serve(front := Front(link)))
    front.engine = engine
    async with local.serving(engine, ours, settings, folder.path, asyncio.Event()) as url:
        yield url, front
    await linked


@contextmanager
def _hurried():
    """Its pauses are cut short. The tests that start a process of their own keep the real ones."""
    with (
        patch.multiple(engine_module, _IDLE_TURN_SECONDS=0.2, _BUSY_TURN_SECONDS=0.02, _WATERMARK_EVERY=(200, 600)),
        patch.object(account, "_PUBLISH_EVERY", 0),
        patch.object(notify, "_LOOK_SECONDS", 0.2),
    ):
        yield


@contextmanager
def serving_folder(path, config=None, **http):
    """The real service of `serve`, in this process. Yields its URL and its front, which is given its `engine`."""
    settings = load_settings({**(config or {}), "http": {"bind": "127.0.0.1:0", **http}})
    with _hurried(), Folder(path, create=True) as folder, in_thread(_served(folder, settings)) as running:
        yield running


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def call(url, body=None, headers=None, method=None, key=None):
    """Posts `body`, as JSON unless it is bytes, or else gets."""
    address = urlsplit(url)
    headers = {**({"Authorization": f"Bearer {key}"} if key else {}), **(headers or {})}
    data = json.dumps(body).encode() if isinstance(body, dict | list) else body
    connection = HTTPConnection(address.netloc, timeout=30)
    try:
        connection.request(
            method or ("GET" if body is None else "POST"), url.split(address.netloc, 1)[1], data, headers
        )
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read())
    finally:
        connection.close()
