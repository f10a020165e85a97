"""What blocking and asyncio endpoints share: all that does not wait."""
import contextlib
import inspect
import logging
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TypeAlias

from . import _core
from ._errors import ArgumentError, Error, SettingError, error_of
from ._export import export
from ._types import (ALL_BITS, ANY_PEER, IMMEDIATE, NO_RANK, Access, Buffer, Counters, Event,
                     EventKind, Job, Message, PeerInfo, PeerState, Status)

Setting: TypeAlias = str | int | float | bool

logger = logging.getLogger("weft")
_LEVELS = {1: logging.WARNING, 2: logging.INFO, 3: logging.DEBUG}
_EVENT_KINDS = {int(kind): kind for kind in EventKind}

_core.configure(error_of, export, lambda level, line: logger.log(_LEVELS[level], "%s", line),
                Message, Status)


def matching(tag: int | None, mask: int = ALL_BITS) -> tuple[int, int]:
    return (0, 0) if tag is None else (tag, mask)


def unsigned(number: int) -> int:
    """Two's complement, so that an atomic can subtract."""
    return number & ALL_BITS if -2**63 <= number < 0 else number


def _setting_text(name: str, value: Setting) -> str:
    text = ("on" if value else "off") if isinstance(value, bool) else str(value)
    quote = "'" if '"' in text else '"'
    if not name.isidentifier():
        raise SettingError("the name of a setting has only letters, digits and underscores.")
    if quote in text:
        raise SettingError(f"the setting {name} has both kinds of quotation mark. Use only one.")
    return f"{name}={quote}{text}{quote}"


def _settings_text(settings: dict[str, Setting]) -> str:
    if any(name.lower() == "keeper" for name in settings):
        raise SettingError("keeper is always on in Python, whose threads need weft's locking. "
                           "Leave the setting out.")
    defaults: dict[str, Setting] = {"keeper": True}
    if logger.isEnabledFor(logging.INFO) and not os.environ.get("WEFT_LOG"):
        defaults["log"] = "debug" if logger.isEnabledFor(logging.DEBUG) else "info"
    return " ".join(_setting_text(*setting) for setting in (defaults | settings).items())


def _check_handler(handler: object) -> None:
    if inspect.iscoroutinefunction(handler):
        raise ArgumentError("nothing awaits a handler, so an `async def` would never run. Give a "
                            "plain function that starts a task, or a queue's put_nowait.")


class _Handlers:
    """Apart from the endpoint, which could otherwise never be collected."""

    def __init__(self) -> None:
        self.of_channel: dict[int, Callable[[Message], object]] = {}
        self.of_events: Callable[[Event], object] | None = None

    def on_message(self, channel: int, data: bytes, peer: int, tag: int, flags: int,
                   value: int) -> None:
        try:
            self.of_channel[channel](Message(data, peer, tag, value if flags & IMMEDIATE else None))
        except Exception:
            logger.exception("the handler of channel %d has failed", channel)

    def on_event(self, kind: int, peer: int, key: int, value: int, status: int,
                 why: str | None) -> None:
        if self.of_events and kind in _EVENT_KINDS:
            error = error_of(status, why, peer, False) if why else None
            try:
                self.of_events(Event(_EVENT_KINDS[kind], peer, key, value, error))
            except Exception:
                logger.exception("the handler of events has failed")


def cancel_all(core: _core.Endpoint) -> None:
    # Newest first, or a message that one receive gives up would go on to the next.
    for operation in reversed(list(core.pending)):
        operation.cancel()


@contextlib.contextmanager
def closing(core: _core.Endpoint, joining: list[Future[Job]]) -> Iterator[bool]:
    """Tells whether the body must wait until the endpoint has drained. If the body raises, the
    peers that it waited for are aborted."""
    if joining and not joining[0].done():  # nothing can interrupt that
        joining[0].add_done_callback(lambda _: abandon(core, joining))
        yield False
        return
    must_wait = core.shutdown()
    try:
        yield must_wait
    except BaseException:
        with contextlib.suppress(Error):
            core.close()
        raise
    core.close()


def close(core: _core.Endpoint, joining: list[Future[Job]]) -> None:
    with closing(core, joining) as must_wait:
        while must_wait and not core.drained and not core.closed:
            core.poll(None)


def abandon(core: _core.Endpoint, joining: list[Future[Job]]) -> None:
    """Closes, and delivers only the sends that have completed. Nobody would catch an error."""
    with contextlib.suppress(Error):  # in a forked child
        cancel_all(core)
    try:
        close(core, joining)
    except Error as error:
        logger.warning("%s", error)


class Region(_core.Closeable):
    """Memory that peers can reach, until this or its endpoint is closed."""

    def __init__(self, endpoint: "BaseEndpoint", key: int) -> None:
        self._endpoint: BaseEndpoint | None = endpoint
        self.key = key
        """Peers need it for put, get and atomic."""

    def close(self) -> None:
        """On return no peer can touch the memory, and their unfinished operations fail."""
        endpoint, self._endpoint = self._endpoint, None
        if endpoint:
            endpoint._core.deregister(self.key)

    def _leave(self, failed: bool) -> None:
        self.close()


class BaseEndpoint:
    def __init__(self, **settings: Setting) -> None:
        """Takes weft's settings, which override WEFT_<NAME> in the environment."""
        self._handlers = _Handlers()
        self._joining: list[Future[Job]] = []
        self._core = _core.Endpoint(_settings_text(settings), self._handlers.on_message,
                                    self._handlers.on_event)
        weakref.finalize(self, abandon, self._core, self._joining)
        _core.flush_log()

    @property
    def address(self) -> str:
        """One printable word. Whoever holds it may connect."""
        return self._core.address()

    def add_peer(self, address: str) -> int:
        """By its address, or the "host:port" of an endpoint with the same `key` setting."""
        return self._core.add_peer(address)

    def remove_peer(self, peer: int, *, abort: bool = False) -> None:
        """What was started towards it is finished first, unless `abort` is set."""
        self._core.remove_peer(peer, abort)

    def set_broker(self, peer: int, size: int) -> None:
        """Gets through one-way firewalls without join(), as weft_set_broker() does."""
        self._core.set_broker(peer, size)

    def peer_info(self, peer: int) -> PeerInfo:
        state, rank, texts = self._core.peer_info(peer)
        return PeerInfo(PeerState(state), None if rank == NO_RANK else rank, *texts)

    def counters(self, peer: int = ANY_PEER) -> Counters:
        """A peer's, or else the endpoint's."""
        return Counters(*self._core.counters(peer))

    def describe(self) -> str:
        """The settings, interfaces and peers, and what waits for whom."""
        return self._core.describe()

    def set_handler(self, handler: Callable[[Message], object] | None, *, channel: int = 0) -> None:
        """For a channel's active messages, which wait while it has none. It must not wait."""
        _check_handler(handler)
        if handler:  # else the former one stays for a message that another thread has taken
            self._handlers.of_channel[channel] = handler
        self._core.handle_channel(channel, handler is not None)

    def set_event_handler(self, handler: Callable[[Event], object] | None) -> None:
        """For notices and peers' events, which are dropped without one. It must not wait."""
        _check_handler(handler)
        self._handlers.of_events = handler

    def register(self, buffer: Buffer, access: Access = Access.ALL, *, peer: int = ANY_PEER,
                 key: int = 0) -> Region:
        """Opens memory to the peers that you tell its key, or only to `peer`."""
        region = Region(self, key)
        region.key = _core.Call(self._core.register, buffer, access, peer, key).returned
        return region

    def _join(self) -> Future[Job]:
        """weft_join() only blocks, so it gets a thread. A wait that was given up can go on."""
        def run() -> None:
            try:
                joined.set_result(Job(*core.join()))
            except Exception as error:
                joined.set_exception(error)

        if not self._joining or (self._joining[0].done() and self._joining[0].exception()):
            core, joined = self._core, Future[Job]()
            joined.set_running_or_notify_cancel()
            self._joining[:] = [joined]
            threading.Thread(target=run, name="weft-join", daemon=True).start()
        return self._joining[0]
