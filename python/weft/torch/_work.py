"""PyTorch's handles for operations, and the thread that runs asynchronous collectives."""
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._core import Operation
from ._tensors import write_back
from ._transport import Transport

_NO_TIMEOUT = timedelta(0)


class CollectiveWork(dist.Work):
    def __init__(self, tensors: list[Tensor], outcome: Future[None]) -> None:
        super().__init__()
        self._tensors, self._outcome = tensors, outcome

    def wait(self, timeout: timedelta | None = _NO_TIMEOUT) -> bool:
        """After a timeout of its own, the collective goes on."""
        try:
            self._outcome.result(timeout.total_seconds() if timeout else None)
        except TimeoutError:
            raise dist.DistBackendError(f"weft: the collective has not finished within {timeout}. "
                                        "It goes on, so wait for it again.") from None
        return True

    def is_completed(self) -> bool:
        return self._outcome.done()

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> BaseException | None:
        return self._outcome.exception() if self._outcome.done() else None

    def result(self) -> list[Tensor]:
        self._outcome.result()
        return self._tensors

    def get_future(self) -> Any:
        # C++ would take what set_exception() stores for a value. It sees one from then().
        ended: torch.futures.Future[Any] = torch.futures.Future()
        self._outcome.add_done_callback(lambda _: ended.set_result(None))
        return ended.then(lambda _: self.result())


class PointToPointWork(dist.Work):
    """The transfer needs no thread of its own: weft's progress thread moves it."""

    def __init__(self, transport: Transport, operation: Operation, rank: int | None, timeout: float,
                 received: tuple[Tensor, Tensor] | None = None) -> None:
        super().__init__()
        self._transport, self._operation = transport, operation
        self._rank, self._timeout, self._received = rank, timeout, received

    def wait(self, timeout: timedelta | None = _NO_TIMEOUT) -> bool:
        """A timeout cancels it, and leaves the group as it was."""
        seconds = timeout.total_seconds() if timeout else self._timeout
        self._transport.finish(self._operation, self._rank, seconds)
        self._deliver()
        return True

    def is_completed(self) -> bool:
        if not self._operation.done:
            self._transport.endpoint._core.poll(0)
        done = self._operation.done
        if done and self.is_success():
            self._deliver()
        return done

    def is_success(self) -> bool:
        return self._operation.status == 0

    def _source_rank(self) -> int:
        return self._transport.rank_of[self._operation.peer]

    source_rank = _source_rank

    def _deliver(self) -> None:
        received, self._received = self._received, None
        if received:
            with torch.inference_mode():
                write_back(*received)


class Runner:
    """Runs a group's collectives in the order of their calls."""

    def __init__(self) -> None:
        self._jobs: queue.Queue[tuple[Callable[[], None], Future[None]] | None] = queue.Queue()
        self._running = threading.Lock()
        self._stopped = False
        self._done: Future[None] = Future()
        self._done.set_result(None)
        self._latest = self._done
        self._thread = threading.Thread(target=self._serve, name="weft-collectives", daemon=True)
        self._thread.start()

    @property
    def is_busy(self) -> bool:
        return self._jobs.unfinished_tasks > 0

    @property
    def is_amid_collectives(self) -> bool:
        """Unlike is_busy, this is false by the time that a wait for the last one returns."""
        return not self._latest.done() or self._running.locked()

    def submit(self, job: Callable[[], None], asynchronous: bool) -> Future[None]:
        """A caller that would only wait runs the job itself. So does a future's callback, which
        may wait for it, as DistributedDataParallel's hooks do."""
        if (asynchronous or self.is_busy) and not self._stopped and not self._is_own_thread():
            outcome: Future[None] = Future()
            self._latest = outcome
            self._jobs.put((job, outcome))
            return outcome
        self._run(job)
        return self._done

    def stop(self) -> None:
        """Finishes what is queued."""
        if not self._stopped:
            self._stopped = True
            self._jobs.put(None)
        if not self._is_own_thread():
            self._thread.join()

    def _is_own_thread(self) -> bool:
        return threading.get_ident() == self._thread.ident

    def _run(self, job: Callable[[], None]) -> None:
        # Only in this mode may every tensor be written. torch.inference_mode() is slower to enter.
        with self._running, torch._C._InferenceMode(True):
            job()

    def _complete(self, job: Callable[[], None], outcome: Future[None]) -> None:
        try:
            self._run(job)
        except Exception as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    def _serve(self) -> None:
        while entry := self._jobs.get():
            self._complete(*entry)
            del entry  # and its tensors
            self._jobs.task_done()
