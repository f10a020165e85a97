"""weft.aio."""
import array
import asyncio
import contextlib
import threading

import weft
import weft.aio

from .harness import LARGE, eventually, pattern, raises, run_tests


@contextlib.asynccontextmanager
async def pair(provider="tcp", **settings):
    async with (weft.aio.Endpoint(providers=provider, **settings) as a,
                weft.aio.Endpoint(providers=provider, **settings) as b):
        assert (a.add_peer(b.address), b.add_peer(a.address)) == (0, 0)
        await asyncio.gather(a.send(0, b"", channel=255), b.recv(0, channel=255))
        assert b.peer_info(0).provider == provider
        yield a, b


async def started(coroutine):
    task = asyncio.create_task(coroutine)
    await asyncio.sleep(0)
    return task


async def test_many_tasks_exchange_messages_with_no_thread():
    async def ask(a, tag):
        data = pattern(LARGE if tag == 0 else tag, tag)
        buffer = bytearray(len(data))
        await a.send(0, data, tag=tag, immediate=tag)
        assert await a.recv_into(buffer, 0, tag=tag) == weft.Status(len(data), 0, tag, None)
        assert buffer == data[::-1]

    async def answer(b, tag):
        message = await b.recv(LARGE if tag == 0 else tag, tag=tag)
        assert message.immediate == tag and threading.active_count() == 1
        await b.send(message.peer, message.data[::-1], tag=tag)

    for provider in "tcp", "shm":
        async with pair(provider) as (a, b):
            await asyncio.gather(*(ask(a, tag) for tag in range(200)),
                                 *(answer(b, tag) for tag in range(200)))


async def test_handlers_run_in_the_loop():
    inbox: asyncio.Queue[object] = asyncio.Queue()
    async with pair() as (a, b):
        b.set_handler(inbox.put_nowait, channel=2)
        for length in 3, LARGE:
            await a.send_active(0, pattern(length), channel=2, tag=5)
            assert await inbox.get() == weft.Message(pattern(length), 0, 5, None)
        b.set_event_handler(inbox.put_nowait)
        await a.close()
        assert await inbox.get() == weft.Event(weft.EventKind.PEER_LEFT, 0, 0, 0, None)
        with raises(weft.PeerLeft):
            await b.recv(1, 0)


async def test_a_coroutine_is_refused_as_a_handler():
    async with weft.aio.Endpoint() as endpoint:
        for name in "set_handler", "set_event_handler":
            with raises(weft.ArgumentError, "put_nowait"):
                getattr(endpoint, name)(asyncio.Queue().put)


async def test_puts_gets_and_atomics():
    words, fetched = array.array("Q", [0, 0]), array.array("Q", [0, 0])
    async with pair() as (a, b):
        with b.register(words) as region:
            found = await asyncio.gather(
                *(a.atomic(0, region.key, 0, weft.Atomic.ADD64, 1) for _ in range(50)))
            put = await started(a.put(0, region.key, 8, array.array("Q", [9])))
            await a.flush()
            assert words.tolist() == [50, 9] and found == list(range(50))
            await asyncio.gather(put, a.get(0, region.key, 0, fetched))
            assert fetched == words
        with raises(weft.RegionError):
            await a.get(0, region.key, 0, fetched)


async def test_a_canceled_task_hands_its_buffer_back():
    async with pair() as (a, b):
        for operation in b.recv_into, lambda buffer: a.send(0, buffer):
            buffer = bytearray(LARGE)
            with raises(TimeoutError):
                async with asyncio.timeout(0.01):
                    await operation(buffer)
            buffer.clear()
        await a.send(0, b"next", tag=1)
        assert (await b.recv(9, tag=1)).data == b"next" and b.counters().unreceived == 0


async def arrive_unseen(a, b):
    """Has a message match at `b` while the loop does not run."""
    events = b.counters().unpolled_events
    a._core.send(False, 0, b"late", 0, 0, 0, 0, None)
    eventually(lambda: b.counters().unpolled_events > events)


async def test_a_cancel_that_comes_too_late_loses_no_message_and_still_cancels():
    received = []

    async def receive_all():
        while True:
            received.append((await b.recv(9)).data)

    async with pair() as (a, b):
        task = await started(receive_all())
        await arrive_unseen(a, b)
        task.cancel()
        with raises(asyncio.CancelledError):
            await task
        assert received == [b"late"] and task.cancelling() == 1


async def test_a_cancel_does_not_hide_that_a_message_was_truncated():
    async with pair() as (a, b):
        task = await started(b.recv(1))
        await arrive_unseen(a, b)
        task.cancel()
        with raises(weft.Truncated):
            await task


async def test_a_timeout_that_comes_too_late_is_no_timeout():
    async def receive():
        async with limit:
            message = await b.recv(9)
        await asyncio.sleep(0.01)
        return message.data

    async with pair() as (a, b):
        limit = asyncio.timeout(None)
        task = await started(receive())
        await arrive_unseen(a, b)
        limit.reschedule(0)
        assert await task == b"late" and limit.expired()


async def test_a_task_whose_operations_all_finish_at_once_can_be_canceled():
    sent: list[int] = []

    async def send_all():
        for number in range(100):
            await a.send(0, bytes([number]))
            sent.append(number)

    async with pair() as (a, b):
        task = await started(send_all())
        task.cancel()
        with raises(asyncio.CancelledError):
            await task
        await a.send(0, b"end")
        assert sent == [0] and [(await b.recv(9)).data for _ in range(2)] == [b"\0", b"end"]


async def test_a_timeout_that_comes_too_late_does_not_swallow_another_cancel():
    async def send():
        async with asyncio.timeout(0):
            current = asyncio.current_task()
            assert current
            asyncio.get_running_loop().call_soon(current.cancel)
            await a.send(0, b"late")
        await asyncio.sleep(0)

    async with pair() as (a, b):
        with raises(asyncio.CancelledError):
            await asyncio.create_task(send())
        assert (await b.recv(9)).data == b"late"


async def test_closing_lets_other_tasks_run_and_can_be_canceled():
    async with pair(close_timeout="1h") as (a, b):
        send = await started(a.send(0, pattern(LARGE)))
        closes = [await started(a.close()) for _ in range(2)]
        assert (await b.recv(LARGE)).data == pattern(LARGE)
        await asyncio.gather(send, *closes)
    async with pair("shm", close_timeout="1h") as (a, b):
        send = await started(a.send(0, pattern(LARGE)))
        with raises(TimeoutError):
            await asyncio.wait_for(a.close(), 0.01)
        with raises(weft.Canceled):
            await send


async def test_a_job_of_one_joins():
    async with weft.aio.Endpoint() as endpoint:
        assert await endpoint.join() == weft.Job(0, 1, 0, 1)
        await endpoint.send(0, b"self")
        assert (await endpoint.recv(9)).data == b"self"


run_tests(globals())
