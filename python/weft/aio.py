"""The endpoint for asyncio. The running loop watches its descriptor."""
import asyncio
from typing import Any, Self

from . import _core
from ._base import BaseEndpoint, Setting, cancel_all, closing, logger, matching, unsigned
from ._core import Call
from ._errors import Error
from ._types import (ALL_BITS, ANY_PEER, CANCELABLE, IMMEDIATE, NOTIFY, Atomic, Buffer, Job,
                     Message, SendMode, Status)

__all__ = ["Endpoint"]

_canceled_late: set[asyncio.Task[Any]] = set()  # until _cancel_again() has run


def _cancel_again(task: asyncio.Task[Any], requests: int) -> None:
    """Unless every new request is withdrawn, as asyncio.timeout() does at the end of its block."""
    _canceled_late.discard(task)
    if not task.done() and task.cancelling() >= requests:
        task.uncancel()
        task.cancel()


class Endpoint(BaseEndpoint):
    """As weft.Endpoint, for the loop that runs when it is made, and only on that loop's thread.

    Canceling a task cancels its operation, and the buffer is the caller's again. If the operation
    has finished by then, the call returns its result, and the task's next wait is canceled. So no
    message is lost to a timeout."""

    def __init__(self, **settings: Setting) -> None:
        self._loop = asyncio.get_running_loop()
        self._closed: asyncio.Event | None = None  # made when closing begins
        self._drained = asyncio.Event()
        super().__init__(**settings)
        self._descriptor = self._core.descriptor()
        self._loop.add_reader(self._descriptor, self._poll)

    def _poll(self) -> None:
        """Once, to be fair to other tasks. The descriptor stays readable while there is more."""
        try:
            self._core.poll(0)
        finally:
            if self._core.drained:
                self._drained.set()

    async def _run(self, start: "Call[_core.Operation]") -> _core.Operation:
        def wake() -> None:
            if not finished.done():
                finished.set_result(None)

        task = asyncio.current_task()
        if task in _canceled_late:
            await asyncio.sleep(0)  # or a loop of short sends would finish first every time
        earlier_requests = task.cancelling() if task else 0
        operation = start.returned
        try:
            try:
                if not operation.done:
                    finished = self._loop.create_future()
                    operation.callback = wake
                    await finished
            except asyncio.CancelledError:
                operation.cancel()
                if not operation.took_effect:
                    raise
                if task:
                    _canceled_late.add(task)
                    self._loop.call_soon(_cancel_again, task,
                                         min(earlier_requests + 1, task.cancelling()))
            return Call(operation.finish, 0).returned
        except (Error, GeneratorExit):
            raise
        except BaseException as interrupt:
            return Call(operation.give_up, interrupt).returned

    async def close(self) -> None:
        """Finishes the sends that were started, within `close_timeout`, and says goodbye."""
        if self._closed:
            await self._closed.wait()
            return
        self._closed = asyncio.Event()
        try:
            with closing(self._core, self._joining) as must_wait:
                try:
                    if must_wait:
                        await self._drained.wait()
                finally:
                    self._loop.remove_reader(self._descriptor)
        finally:
            self._closed.set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        """After an exception, unfinished operations are canceled first."""
        if kind:
            cancel_all(self._core)
        try:
            await self.close()
        except Error as error:
            if not kind:
                raise
            logger.warning("%s", error)

    async def join(self) -> Job:
        """Waits for all ranks of the launcher's job, which become peers 0 to size-1."""
        try:
            return await asyncio.wrap_future(self._join())
        finally:
            _core.flush_log()

    async def send(self, peer: int, data: Buffer, *, tag: int = 0, channel: int = 0,
                   mode: SendMode = SendMode.STANDARD, immediate: int | None = None) -> None:
        flags = CANCELABLE | mode | (IMMEDIATE if immediate is not None else 0)
        send = Call(self._core.send, False, peer, data, channel, tag, flags, immediate or 0)
        await self._run(send)

    async def recv(self, max_size: int, peer: int = ANY_PEER, *, tag: int | None = None,
                   mask: int = ALL_BITS, channel: int = 0) -> Message:
        """Receives into new bytes. Without `tag`, any matches; else the bits in `mask` must."""
        tag, mask = matching(tag, mask)
        receive = Call(self._core.receive, True, peer, max_size, channel, tag, mask)
        message: Message = (await self._run(receive)).result
        return message

    async def recv_into(self, buffer: Buffer, peer: int = ANY_PEER, *, tag: int | None = None,
                        mask: int = ALL_BITS, channel: int = 0) -> Status:
        tag, mask = matching(tag, mask)
        receive = Call(self._core.receive, False, peer, buffer, channel, tag, mask)
        status: Status = (await self._run(receive)).result
        return status

    async def send_active(self, peer: int, data: Buffer, *, tag: int = 0, channel: int = 0,
                          immediate: int | None = None) -> None:
        """Sends to the peer's handler for the channel."""
        flags = CANCELABLE | (IMMEDIATE if immediate is not None else 0)
        send = Call(self._core.send, True, peer, data, channel, tag, flags, immediate or 0)
        await self._run(send)

    async def put(self, peer: int, key: int, offset: int, data: Buffer, *,
                  notice: int | None = None) -> None:
        """Returns once the data is in the peer's region. `notice` then goes to its events."""
        flags = CANCELABLE | (NOTIFY if notice is not None else 0)
        await self._run(Call(self._core.put, peer, key, offset, data, flags, notice or 0))

    async def get(self, peer: int, key: int, offset: int, buffer: Buffer) -> None:
        await self._run(Call(self._core.get, peer, key, offset, buffer))

    async def atomic(self, peer: int, key: int, offset: int, op: Atomic, operand: int, *,
                     compare: int = 0) -> int:
        """Returns the word that it found, without a sign."""
        atomic = Call(self._core.atomic, peer, key, offset, op, unsigned(operand),
                      unsigned(compare))
        found: int = (await self._run(atomic)).result
        return found

    async def flush(self, peer: int = ANY_PEER) -> None:
        """Waits for every put, get and atomic that was started towards the peer, or towards all."""
        await self._run(Call(self._core.flush, peer))
