"""Calls between `serve`'s two processes, over a pair of sockets that only they hold."""

import asyncio
import io
import logging
import pickle
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from stream_app.errors import StreamAppError
from stream_app.web.replies import Refusal

P = ParamSpec("P")
T = TypeVar("T")

_LENGTH_BYTES = 8
_BUFFER_BYTES = 1 << 20

log = logging.getLogger(__name__)


class Closed(StreamAppError):
    def __init__(self) -> None:
        super().__init__("the service is stopping")


class Link:
    """Either end may call the other. Calls begin in the order in which they were made, and overlap."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._numbers, self._awaited = count(), dict[int, asyncio.Future[Any]]()
        self._answering: set[asyncio.Task[None]] = set()
        self._unsent: list[bytes] = []
        self._has_ended = False
        """No call fails before `serve` has returned, so its caller is the first to know."""

    def call(self, method: str, *arguments: object) -> asyncio.Future[Any]:
        """What that method of the other end's object returns or raises."""
        answer = asyncio.get_running_loop().create_future()
        if self._has_ended:
            settle(answer, Closed())
        else:
            self._send((number := next(self._numbers), method, arguments))
            self._awaited[number] = answer
        return answer

    def to(self, method: Callable[Concatenate[Any, P], T]) -> Callable[P, T]:
        """An async method of the other end's class, to be called from here. Its arguments go by position."""
        return cast(Callable[P, T], partial(self.call, method.__name__))

    async def serve(self, callee: object) -> None:
        """Passes the other end's calls to the async methods of `callee`, until either end closes."""
        try:
            with suppress(asyncio.IncompleteReadError, ConnectionError):
                while True:
                    length = int.from_bytes(await self._reader.readexactly(_LENGTH_BYTES))
                    self._take(callee, *pickle.loads(await self._reader.readexactly(length)))
        finally:
            self._has_ended = True
            self.close()
            for task in self._answering:
                task.cancel()
            for answer in self._awaited.values():
                settle(answer, Closed())

    def close(self) -> None:
        self._writer.close()

    def _take(self, callee: object, number: int, method: str | None, content: Any) -> None:
        if method:
            self._answering.add(task := asyncio.create_task(self._answer(number, getattr(callee, method), content)))
            task.add_done_callback(self._answering.discard)
        else:
            settle(self._awaited.pop(number), content)

    async def _answer(self, number: int, method: Callable[..., Awaitable[object]], arguments: tuple[Any]) -> None:
        try:
            self._send((number, None, await method(*arguments)))
        except Exception as error:
            self._send((number, None, sendable(error, method.__name__)))

    def _send(self, message: object) -> None:
        _Pickler(data := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(message)
        # Each write wakes the other process, so all that one turn of the loop has to say goes together.
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent += data.tell().to_bytes(_LENGTH_BYTES), data.getvalue()

    def _flush(self) -> None:
        unsent, self._unsent = self._unsent, []
        if not self._writer.is_closing():
            self._writer.writelines(unsent)


def settle(answer: asyncio.Future[Any], outcome: Any) -> None:
    """With a result or an error, unless its caller has given up."""
    if not answer.done():
        (answer.set_exception if isinstance(outcome, Exception) else answer.set_result)(outcome)


def sendable(error: Exception, method: str) -> Exception:
    """A traceback cannot be sent, so one that is not expected is logged here."""
    if isinstance(error, StreamAppError | Refusal | RecursionError):
        return error
    log.error("A call of %s failed", method, exc_info=error)
    return RuntimeError(f"{method} failed with {type(error).__name__}")


async def open_link(end: socket.socket) -> Link:
    return Link(*await asyncio.open_connection(sock=end, limit=_BUFFER_BYTES))


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        """By default an error is made anew from its message, which is not what all of ours are made from."""
        if isinstance(value, Exception):
            return _blank_error, (type(value), value.args), vars(value)
        return NotImplemented


def _blank_error(kind: type[Exception], arguments: tuple[object, ...]) -> Exception:
    return kind.__new__(kind, *arguments)
