"""An interrupt loses no result, repeats no effect, and cuts no handler short."""
import _thread
import array
import asyncio
import contextlib
import functools
import itertools
import os
import signal
import subprocess
import sys
import textwrap
import time
from typing import Any, cast

import weft
import weft.aio

from .harness import PATIENCE, child, eventually, line_of, pair, pattern, raises, run_tests

signal.signal(signal.SIGINT, signal.default_int_handler)


def press_ctrl_c(*_):
    signal.raise_signal(signal.SIGINT)


def let_python_look_for_signals():
    pass


@contextlib.contextmanager
def handling(number, handler):
    former = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, former)


def test_a_call_that_has_taken_its_message_returns_it_and_the_interrupt_follows():
    """Also where Python calls through C, and so looks for signals before it stores the result."""
    with pair() as (a, b):
        b.set_handler(press_ctrl_c)
        calls: list[Any] = [lambda: b.recv(9), lambda: b.recv(*[9]), functools.partial(b.recv, 9),
                            lambda: b.irecv(9).wait(), lambda: b.recv_into(bytearray(9))]
        for call in calls:
            a.send_active(0, b"")
            a.send(0, b"kept", tag=7)
            eventually(lambda: b.counters().unreceived == 2)
            results: list[object] = []
            with raises(KeyboardInterrupt):
                results += [call()]
                let_python_look_for_signals()
            assert results[0] in ((b"kept", 0, 7, None), (4, 0, 7, None))


def test_an_interrupt_does_not_hide_that_a_message_was_truncated():
    with pair() as (a, b):
        b.set_handler(press_ctrl_c)
        a.send_active(0, b"")
        a.send(0, b"long")
        eventually(lambda: b.counters().unreceived == 2)
        truncated = False
        with raises(KeyboardInterrupt):
            try:
                b.recv(1)
            except weft.Truncated:
                truncated = True
            let_python_look_for_signals()
        assert truncated


def test_a_request_that_is_interrupted_as_it_starts_still_ends_with_its_block():
    class Size:
        """Trips the signal from C, so that weft is the first to see it."""
        trips: Any = filter(cast(Any, _thread.interrupt_main), [signal.SIGINT])
        __index__ = staticmethod(functools.partial(sum, trips, 1))

    with pair() as (a, b):
        with raises(KeyboardInterrupt):
            with b.irecv(Size()):
                let_python_look_for_signals()
        a.send(0, b"x")
        assert b.recv(1, timeout=PATIENCE).data == b"x"


def test_an_interrupt_after_the_last_call_of_a_block_does_not_skip_the_closing():
    def receive_with_an_interrupt():
        b.set_handler(press_ctrl_c)
        a.send_active(0, b"")
        a.send(0, b"kept")
        eventually(lambda: b.counters().unreceived == 2)
        return b.recv(9)

    memory = bytearray(8)
    with pair() as (a, b):
        with raises(KeyboardInterrupt), b.register(memory) as region:
            receive_with_an_interrupt()
        with raises(weft.RegionError):
            a.put(0, region.key, 0, b"late")
        with raises(KeyboardInterrupt), b:
            receive_with_an_interrupt()
        with raises(weft.StateError, "closed"):
            b.poll(0)
    assert memory == bytes(8)


def test_a_barrier_that_has_ended_returns():
    program = textwrap.dedent("""
        import signal, weft
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with weft.Endpoint() as endpoint:
            passed, awaits_interrupt = False, endpoint.join().rank == 0
            endpoint.set_handler(lambda _: signal.raise_signal(signal.SIGINT))
            if not awaits_interrupt:
                endpoint.send_active(0, b"")
            while not passed or awaits_interrupt:
                try:
                    if not passed:
                        endpoint.barrier()  # a second one would fail, as the other rank leaves
                        passed = True
                    while awaits_interrupt:
                        endpoint.poll()
                except KeyboardInterrupt:
                    awaits_interrupt = False
                    print("interrupted")
    """)
    command = [os.environ["COMMAND"], "run", "-n", "2", sys.executable, "-c", program]
    assert b"interrupted" in subprocess.check_output(command, timeout=PATIENCE)


def test_an_interrupt_says_that_an_atomic_may_yet_take_effect():
    with weft.Endpoint() as own, child("""
        endpoint = weft.Endpoint()
        key = endpoint.register(bytearray(8)).key
        endpoint.send(endpoint.add_peer(sys.argv[1]), key.to_bytes(8), mode=weft.SendMode.SYNC)
        os.kill(os.getpid(), signal.SIGSTOP)
    """, own.address) as process:
        message = own.recv(8)
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
        own.set_handler(press_ctrl_c)
        own.isend_active(own.add_peer(own.address), b"")
        with raises(KeyboardInterrupt) as caught:
            own.atomic(message.peer, int.from_bytes(message.data), 0, weft.Atomic.ADD64, 1)
        assert caught.error.uncertain
        own.remove_peer(message.peer, abort=True)


def test_handlers_run_to_their_end_and_the_call_raises_afterwards():
    def handler(what):
        signal.raise_signal(signal.SIGALRM)
        signal.raise_signal(signal.SIGALRM)
        b.irecv(1).cancel()
        handled.append(what)

    def time_out(*_):
        raise TimeoutError("alarm")

    handled: list[object] = []
    with pair() as (a, b), handling(signal.SIGALRM, time_out):
        b.set_handler(handler)
        b.set_event_handler(handler)
        for cause in lambda: a.send_active(0, b"whole"), a.close:
            cause()
            with raises(TimeoutError, "alarm"):
                b.recv(1)
            assert signal.getsignal(signal.SIGALRM) is time_out
        assert handled == [(b"whole", 0, 0, None), (weft.EventKind.PEER_LEFT, 0, 0, 0, None)]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_signal_handler_that_a_handler_sets_stays():
    with pair() as (a, b), handling(signal.SIGALRM, print):
        b.set_handler(lambda _: signal.signal(signal.SIGALRM, signal.SIG_IGN))
        a.send_active(0, b"")
        assert b.poll(PATIENCE) and signal.getsignal(signal.SIGALRM) == signal.SIG_IGN


def test_another_ctrl_c_ends_a_handler_that_is_stuck():
    def stuck(_):
        for _ in range(PATIENCE * 10):
            press_ctrl_c()
            presses.append(1)
            time.sleep(0.1)

    presses: list[int] = []
    with pair() as (a, b):
        b.set_handler(stuck)
        a.send_active(0, b"")
        with raises(KeyboardInterrupt):
            b.recv(1)
    assert 0 < len(presses) < PATIENCE * 10


def test_a_handler_at_the_limit_of_recursion_does_not_hang():
    """signal.signal() itself then raises, however often it is tried."""
    with child("""
        def poll_below(depth):
            return poll_below(depth - 1) if depth else endpoint.poll(0)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.alarm(int(sys.argv[1]))
        endpoint, failures = weft.Endpoint(), 0
        own = endpoint.add_peer(endpoint.address)
        endpoint.set_handler(len)
        for margin in range(20):
            endpoint.isend_active(own, b"")
            try:
                poll_below(sys.getrecursionlimit() - margin)
            except RecursionError:
                failures += 1
        print(0 < failures < 20, signal.getsignal(signal.SIGINT) is signal.default_int_handler)
    """, str(PATIENCE)) as process:
        assert line_of(process) == "True True"


# ---- Storms ----

STORM = """
    import random, time
    chance, target = random.Random(1), int(sys.argv[1])
    print(flush=True)
    while os.getppid() == target:
        os.kill(target, chance.choice([signal.SIGINT, signal.SIGALRM]))
        time.sleep(chance.random() * 1e-4)
"""
HITS = 300


class Storm:
    """Signals from another process. Only one raises each time that `armed` is set, since no Python
    program survives an exception in its own `except` clause."""

    def __init__(self):
        self.armed, self.hits, self.deadline = False, 0, time.monotonic() + PATIENCE

    def strike(self, *_):
        if self.armed:
            self.armed = False
            self.hits += 1
            raise KeyboardInterrupt

    def goes_on(self):
        assert time.monotonic() < self.deadline, f"only {self.hits} interrupts have hit"
        return self.hits < HITS

    def call(self, function):
        """Returns a list of its result, which is empty if it has raised."""
        results = []
        try:
            self.armed = True
            results += [function()]
            self.armed = False
            let_python_look_for_signals()
        except KeyboardInterrupt as interrupt:
            self.uncertain = getattr(interrupt, "uncertain", False)
        return results


@contextlib.contextmanager
def storming():
    storm = Storm()
    with (handling(signal.SIGINT, storm.strike), handling(signal.SIGALRM, storm.strike),
          child(STORM, str(os.getpid())) as process):
        line_of(process)
        yield storm
        process.kill()
        process.wait()


def numbered(number):
    return number.to_bytes(4) + pattern(40_000 if number % 16 == 0 else 0, number)


def expect_every_message_once(provider, receive):
    with pair(provider) as (a, b), storming() as storm:
        for number in itertools.takewhile(lambda _: storm.goes_on(), itertools.count()):
            with a.isend(0, numbered(number)):
                while not (results := storm.call(lambda: receive(b))):
                    assert time.monotonic() < storm.deadline
            assert results[0].data == numbered(number)
        assert b.probe(timeout=0) is None


def test_a_storm_loses_no_message():
    for provider in "tcp", "shm":
        expect_every_message_once(provider, lambda b: b.recv(50_000, timeout=PATIENCE))


def test_a_storm_drops_no_request():
    with pair() as (a, b), storming() as storm:
        while storm.goes_on():
            for request in storm.call(lambda: b.irecv(9)):
                request.cancel()
            assert not b._core.pending


def test_a_storm_repeats_no_send():
    with pair() as (a, b), storming() as storm:
        for number in itertools.takewhile(lambda _: storm.goes_on(), itertools.count()):
            while not storm.call(lambda: a.send(0, number.to_bytes(4))):
                assert not storm.uncertain
            assert b.recv(4).data == number.to_bytes(4)


def test_a_storm_loses_no_result_of_an_atomic():
    word, found, uncertain = array.array("Q", [0]), [], 0
    with pair() as (a, b), b.register(word) as region, storming() as storm:
        while storm.goes_on():
            results = storm.call(lambda: a.atomic(0, region.key, 0, weft.Atomic.ADD64, 1))
            found += results
            uncertain += not results and storm.uncertain
        total = a.atomic(0, region.key, 0, weft.Atomic.ADD64, 0)
    assert found == sorted(set(found)) and len(found) <= total <= len(found) + uncertain
    assert uncertain < HITS / 4


def test_a_storm_cuts_no_handler_short():
    def handler(message):
        hits = storm.hits
        handled.append(sum(byte for byte in message.data))
        struck.append(storm.hits > hits)

    handled: list[int] = []
    struck: list[bool] = []
    with pair() as (a, b), storming() as storm:
        b.set_handler(handler)
        for number in itertools.takewhile(lambda _: storm.goes_on() or not any(struck),
                                          itertools.count()):
            a.send_active(0, pattern(500, number))
            while len(handled) == number:
                assert storm.call(lambda: b.poll(PATIENCE)) != [False], "it was lost"
            assert handled[number:] == [sum(pattern(500, number))]


async def test_an_interrupted_coroutine_leaves_no_receive_behind():
    async with weft.aio.Endpoint() as endpoint:
        own = endpoint.add_peer(endpoint.address)
        receive = endpoint.recv(9)
        receive.send(None)
        with raises(KeyboardInterrupt):
            receive.throw(KeyboardInterrupt())
        await endpoint.send(own, b"kept")
        assert (await asyncio.wait_for(endpoint.recv(9), PATIENCE)).data == b"kept"


run_tests(globals())
