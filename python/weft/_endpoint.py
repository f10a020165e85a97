"""The endpoint whose calls block, and its non-blocking requests."""
import concurrent.futures
from typing import Any, Generic, TypeVar

from . import _core
from ._base import BaseEndpoint, abandon, close, matching, unsigned
from ._core import Call
from ._errors import StateError
from ._types import (ALL_BITS, ANY_PEER, CANCELABLE, IMMEDIATE, NOTIFY, Atomic, Buffer, Job,
                     Message, SendMode, Status)

Result = TypeVar("Result")


class Request(_core.BaseRequest, Generic[Result]):
    """An operation that has been started. It keeps its buffer alive until it is done."""

    def __init__(self, endpoint: "Endpoint") -> None:
        self._endpoint = endpoint

    def wait(self, timeout: float | None = None) -> Result:
        """Returns or raises what the blocking call would. A timeout cancels the operation."""
        result: Result = Call(self._operation.finish, timeout).returned.result
        return result

    def done(self) -> bool:
        if not self._operation.done:
            self._endpoint._core.poll(0)
        return self._operation.done

    def cancel(self) -> None:
        """Hands the buffer back. wait() then tells whether that came too late."""
        self._operation.cancel()


class Endpoint(BaseEndpoint, _core.Closeable):
    """Any thread may call at any time. A `timeout` is in seconds. When it has passed, or on
    Ctrl-C, the operation is canceled and its buffer is the caller's again. If it has finished by
    then, the call returns its result, and the KeyboardInterrupt comes afterwards."""

    def _start(self, start: "Call[_core.Operation]") -> Request[Any]:
        request: Request[Any] = Request(self)
        request._operation = start.returned
        return request

    def close(self) -> None:
        """Finishes the sends that were started, within `close_timeout`, and says goodbye."""
        close(self._core, self._joining)

    def _leave(self, failed: bool) -> None:
        """After an exception, unfinished operations are canceled first."""
        (abandon if failed else close)(self._core, self._joining)

    def join(self) -> Job:
        """Waits for all ranks of the launcher's job, which become peers 0 to size-1."""
        # An interrupt could leave the thread unstarted, or the future locked.
        joined = _core.shielded(self._join)
        while not _core.shielded(lambda: concurrent.futures.wait([joined], 0.1)).done:
            _core.flush_log()
        _core.flush_log()
        return joined.result()

    def barrier(self, *, timeout: float | None = None) -> None:
        """Among the ranks that have joined. After a timeout, the next call goes on with it."""
        return Call(self._core.barrier, timeout).returned

    def poll(self, timeout: float | None = None) -> bool:
        """Waits until a handler has run or a request is done, and tells whether that happened."""
        if self._core.closed:
            raise StateError("the endpoint is closed.")
        return self._core.poll(timeout)

    def send(self, peer: int, data: Buffer, *, tag: int = 0, channel: int = 0,
             mode: SendMode = SendMode.STANDARD, immediate: int | None = None,
             timeout: float | None = None) -> None:
        flags = CANCELABLE | mode | (IMMEDIATE if immediate is not None else 0)
        Call(self._core.send, False, peer, data, channel, tag, flags, immediate or 0,
             timeout).returned

    def isend(self, peer: int, data: Buffer, *, tag: int = 0, channel: int = 0,
              mode: SendMode = SendMode.STANDARD, immediate: int | None = None) -> Request[None]:
        flags = CANCELABLE | mode | (IMMEDIATE if immediate is not None else 0)
        send = Call(self._core.send, False, peer, data, channel, tag, flags, immediate or 0)
        return self._start(send)

    def recv(self, max_size: int, peer: int = ANY_PEER, *, tag: int | None = None,
             mask: int = ALL_BITS, channel: int = 0, timeout: float | None = None) -> Message:
        """Receives into new bytes. Without `tag`, any matches; else the bits in `mask` must."""
        tag, mask = matching(tag, mask)
        message: Message = Call(self._core.receive, True, peer, max_size, channel, tag, mask,
                                timeout).returned.result
        return message

    def irecv(self, max_size: int, peer: int = ANY_PEER, *, tag: int | None = None,
              mask: int = ALL_BITS, channel: int = 0) -> Request[Message]:
        tag, mask = matching(tag, mask)
        return self._start(Call(self._core.receive, True, peer, max_size, channel, tag, mask))

    def recv_into(self, buffer: Buffer, peer: int = ANY_PEER, *, tag: int | None = None,
                  mask: int = ALL_BITS, channel: int = 0, timeout: float | None = None) -> Status:
        tag, mask = matching(tag, mask)
        status: Status = Call(self._core.receive, False, peer, buffer, channel, tag, mask,
                              timeout).returned.result
        return status

    def irecv_into(self, buffer: Buffer, peer: int = ANY_PEER, *, tag: int | None = None,
                   mask: int = ALL_BITS, channel: int = 0) -> Request[Status]:
        tag, mask = matching(tag, mask)
        return self._start(Call(self._core.receive, False, peer, buffer, channel, tag, mask))

    def probe(self, peer: int = ANY_PEER, *, tag: int | None = None, mask: int = ALL_BITS,
              channel: int = 0, timeout: float | None = None) -> Status | None:
        """Describes the message that such a receive would take. None after the timeout."""
        found = self._core.probe(peer, channel, *matching(tag, mask), timeout)
        if not found:
            return None
        peer, tag, length, flags, immediate = found
        return Status(length, peer, tag, immediate if flags & IMMEDIATE else None)

    def send_active(self, peer: int, data: Buffer, *, tag: int = 0, channel: int = 0,
                    immediate: int | None = None, timeout: float | None = None) -> None:
        """Sends to the peer's handler for the channel."""
        flags = CANCELABLE | (IMMEDIATE if immediate is not None else 0)
        Call(self._core.send, True, peer, data, channel, tag, flags, immediate or 0,
             timeout).returned

    def isend_active(self, peer: int, data: Buffer, *, tag: int = 0, channel: int = 0,
                     immediate: int | None = None) -> Request[None]:
        flags = CANCELABLE | (IMMEDIATE if immediate is not None else 0)
        send = Call(self._core.send, True, peer, data, channel, tag, flags, immediate or 0)
        return self._start(send)

    def put(self, peer: int, key: int, offset: int, data: Buffer, *, notice: int | None = None,
            timeout: float | None = None) -> None:
        """Returns once the data is in the peer's region. `notice` then goes to its events."""
        flags = CANCELABLE | (NOTIFY if notice is not None else 0)
        Call(self._core.put, peer, key, offset, data, flags, notice or 0, timeout).returned

    def iput(self, peer: int, key: int, offset: int, data: Buffer, *,
             notice: int | None = None) -> Request[None]:
        flags = CANCELABLE | (NOTIFY if notice is not None else 0)
        return self._start(Call(self._core.put, peer, key, offset, data, flags, notice or 0))

    def get(self, peer: int, key: int, offset: int, buffer: Buffer, *,
            timeout: float | None = None) -> None:
        Call(self._core.get, peer, key, offset, buffer, timeout).returned

    def iget(self, peer: int, key: int, offset: int, buffer: Buffer) -> Request[None]:
        return self._start(Call(self._core.get, peer, key, offset, buffer))

    def atomic(self, peer: int, key: int, offset: int, op: Atomic, operand: int, *,
               compare: int = 0, timeout: float | None = None) -> int:
        """Returns the word that it found, without a sign."""
        found: int = Call(self._core.atomic, peer, key, offset, op, unsigned(operand),
                          unsigned(compare), timeout).returned.result
        return found

    def iatomic(self, peer: int, key: int, offset: int, op: Atomic, operand: int, *,
                compare: int = 0) -> Request[int]:
        return self._start(Call(self._core.atomic, peer, key, offset, op, unsigned(operand),
                                unsigned(compare)))

    def flush(self, peer: int = ANY_PEER, *, timeout: float | None = None) -> None:
        """Waits for every put, get and atomic that was started towards the peer, or towards all."""
        Call(self._core.flush, peer, timeout).returned
