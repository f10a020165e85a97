"""A group's endpoint: messages between its ranks, and what happens when one fails."""
import contextlib
import time
import zlib
from collections.abc import Callable, Mapping
from datetime import timedelta

import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import Store

from .._base import Setting, logger
from .._core import Operation
from .._endpoint import Endpoint
from .._errors import Error, Timeout, Truncated
from .._types import ALL_BITS, ANY_PEER, CANCELABLE, Event, EventKind, Message, PeerState
from ._rendezvous import add_ranks
from ._tensors import memory_of

_COLLECTIVES, _POINT_TO_POINT, _FAILURES = range(3)  # channels
_NEVER = ALL_BITS  # as the number of a collective

Transfer = tuple[Operation, int, int]  # with the other rank, and the tag that it must have


class Transport:
    """Collectives run one at a time, in the same order at every rank. Once one has failed, their
    messages are out of step, so all later ones fail too. A slower rank still finishes earlier ones.
    """

    def __init__(self, store: Store, rank: int, global_ranks: list[int], timeout: timedelta,
                 settings: Mapping[str, Setting]) -> None:
        self.rank, self.size = rank, len(global_ranks)
        self._global_ranks = global_ranks
        self._number, self._tag, self._deadline = 0, 0, 0.0  # of the latest collective
        self._failure, self._failed_from, self._told = "", _NEVER, _NEVER
        self._notices: set[Operation] = set()  # which tell of that failure
        self._lost = ""  # why a receive from any rank must not wait
        self._left: set[int] = set()  # the ranks that have said goodbye
        self._point_to_point: dict[Operation, int | None] = {}  # unfinished, with their ranks
        named: dict[str, Setting] = {"launcher": "none", "rank": global_ranks[rank]}
        self.endpoint = Endpoint(**named | dict(settings))
        self._core = self.endpoint._core
        self.peers = add_ranks(self.endpoint, store, rank, self.size, timeout)
        self.rank_of = {peer: rank for rank, peer in enumerate(self.peers)}
        self.endpoint.set_handler(self._on_failure, channel=_FAILURES)
        self.endpoint.set_event_handler(self._on_event)

    def close(self) -> None:
        self._failure, self._failed_from = self._failure or "the group has been destroyed.", 0
        try:
            self.endpoint.close()
        except Error as error:
            logger.warning("%s", error)

    # ---- Collectives ----

    def run(self, description: str, timeout: float, collective: Callable[[], None]) -> None:
        """Every rank must give the same description."""
        self._number += 1
        self._tag = zlib.crc32(description.encode()) << 32
        self._deadline = time.monotonic() + timeout
        try:
            if self._number >= self._failed_from:
                raise Error(self._failure)
            collective()
        except Error as error:
            self.fail(f"{self.name_of(self.rank)} failed in {description}: {error}")
            raise dist.DistBackendError(f"weft: {self._failure}") from None
        except BaseException as error:
            self.fail(f"{self.name_of(self.rank)} left {description} with {error!r}")
            raise

    def send(self, rank: int, elements: Tensor) -> Transfer:
        tag = self._tag ^ elements.nbytes
        return (self._core.send(False, self.peers[rank], memory_of(elements), _COLLECTIVES, tag,
                                0, 0), rank, tag)

    def receive(self, rank: int, elements: Tensor) -> Transfer:
        """Takes any tag, so that ranks that disagree get an error instead of waiting."""
        return (self._core.receive(False, self.peers[rank], memory_of(elements), _COLLECTIVES,
                                   0, 0), rank, self._tag ^ elements.nbytes)

    def wait(self, *transfers: Transfer) -> None:
        for operation, rank, tag in transfers:
            # A failure cancels only the operations that have been started by then.
            if self._number >= self._failed_from:
                raise Error(self._failure)
            try:
                operation.finish(max(self._deadline - time.monotonic(), 0))
            except Truncated:
                pass
            except Error as error:
                raise Error(self._blame(rank, error)) from None
            if operation.tag != tag:
                raise Error(f"{self.name_of(rank)} has called another collective, or has tensors "
                            "of other sizes. All ranks must make the same calls in the same "
                            "order.")

    # ---- Point to point ----

    def start_send(self, rank: int, elements: Tensor, tag: int) -> Operation:
        self._check()
        return self._track(rank, self._core.send(False, self.peers[rank], memory_of(elements),
                                                 _POINT_TO_POINT, tag & ALL_BITS, CANCELABLE, 0))

    def start_receive(self, rank: int | None, elements: Tensor, tag: int) -> Operation:
        self._check()
        peer = ANY_PEER if rank is None else self.peers[rank]
        return self._track(rank, self._core.receive(False, peer, memory_of(elements),
                                                    _POINT_TO_POINT, tag & ALL_BITS, ALL_BITS))

    def _track(self, rank: int | None, operation: Operation) -> Operation:
        def forget() -> None:
            self._point_to_point.pop(operation, None)

        self._point_to_point[operation] = rank
        operation.callback = forget
        if operation.done:  # another thread has polled
            forget()
        return operation

    def finish(self, operation: Operation, rank: int | None, timeout: float) -> None:
        if self._failure or (rank is None and self._lost):
            operation.cancel()
        try:
            operation.finish(timeout)
        except Error as error:
            self._core.poll(0)
            self._check()
            why = (self._lost or error) if rank is None else self._blame(rank, error)
            raise dist.DistBackendError(f"weft: {why}") from None

    # ---- Failures ----

    def fail(self, why: str) -> None:
        with contextlib.suppress(Error):
            self._core.poll(0)  # a rank that has left may have said why
            self._note_failure(self._number, why)
        self._tell_failure()

    def _note_failure(self, number: int, why: str) -> None:
        if number < self._failed_from:
            self._failure, self._failed_from = why, number
        reached = self._number >= self._failed_from
        for operation in reversed([*self._core.pending] if reached else [*self._point_to_point]):
            if operation not in self._notices:
                operation.cancel()

    def _tell_failure(self) -> None:
        """To the ranks that this one has talked to, which tell theirs. Otherwise they would wait
        for this rank, or blame it for leaving."""
        told, self._told = self._told, self._failed_from
        for peer in self.peers if self._told < told else ():
            with contextlib.suppress(Error):
                if self.endpoint.peer_info(peer).state == PeerState.CONNECTED:
                    self._notices.add(self._core.send(True, peer, self._failure.encode(), _FAILURES,
                                                      self._told, 0, 0))
        with contextlib.suppress(Error):
            self._core.poll(0)

    def _check(self) -> None:
        if self._failure:
            self._tell_failure()
            raise dist.DistBackendError(f"weft: {self._failure}")

    def name_of(self, rank: int) -> str:
        return f"rank {self._global_ranks[rank]}"

    def _blame(self, rank: int, error: Exception | None) -> str:
        if isinstance(error, Timeout):
            return (f"timed out waiting for {self.name_of(rank)}. See what that rank does, or "
                    "raise the group's timeout.")
        return f"cannot go on with {self.name_of(rank)}: {error}"

    def _on_failure(self, message: Message) -> None:
        self._note_failure(message.tag, message.data.decode(errors="replace"))

    def _on_event(self, event: Event) -> None:
        """weft lets a receive from any peer wait on, though its sender may be the one that died."""
        if (other := self.rank_of.get(event.peer)) is None:
            return
        if event.kind == EventKind.PEER_LOST:
            self._lost = self._blame(other, event.error)
        elif event.kind == EventKind.PEER_LEFT:  # also after an exception that nothing caught
            self._left.add(other)
            if len(self._left) == self.size - 1:
                self._lost = f"every other rank has left the group, last {self.name_of(other)}."
        if self._lost:
            for operation, rank in list(self._point_to_point.items()):
                if rank is None:
                    operation.cancel()
