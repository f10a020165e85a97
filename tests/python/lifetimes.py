"""Who keeps memory alive, and the ways in which an endpoint ends."""
import array
import functools
import gc
import os
import sys
import weakref

import weft

from .harness import LARGE, PATIENCE, child, pair, pattern, raises, run_tests


def test_a_buffer_cannot_be_resized_under_an_operation_or_a_region():
    buffer = bytearray(LARGE)
    with pair() as (a, _):
        for hold in (lambda: a.irecv_into(buffer).cancel, lambda: a.isend(0, buffer).cancel,
                     lambda: a.register(buffer).close, lambda: a.register(buffer) and a.close):
            release = hold()
            with raises(BufferError):
                buffer.append(0)
            release()
            buffer.append(0)


def test_a_dropped_request_or_region_keeps_its_buffer():
    with pair() as (a, b):
        data, memory = array.array("B", pattern(LARGE)), array.array("B", b"abcd")
        sent = weakref.ref(data)
        a.isend(0, data)
        key = a.register(memory).key
        del data, memory
        gc.collect()
        fetched = bytearray(4)
        b.get(0, key, 0, fetched)
        assert sent() and fetched == b"abcd" and b.recv(LARGE).data == pattern(LARGE)
        while sent():
            a.poll()


def test_operations_leave_nothing_behind():
    def use():
        a.send(0, b"abc", immediate=1)
        b.recv(9)
        b.irecv_into(bytearray(1)).cancel()
        b.register(bytearray(1)).close()
        a.send_active(0, b"abc")
        for call in lambda: a.send(9, b""), lambda: b.recv(1, timeout=0), lambda: a.send(0, ""):
            with raises(Exception):
                call()

    def blocks_after(rounds):
        for _ in range(rounds):
            use()
        gc.collect()
        return sys.getallocatedblocks()

    with pair() as (a, b):
        b.set_handler(len)
        before = blocks_after(100)
        assert blocks_after(1000) < before + 500


def test_a_closed_endpoint_refuses_calls():
    with pair() as (a, _):
        receive, region = a.irecv(1), a.register(bytearray(1))
    a.close()
    region.close()
    with raises(weft.Canceled):
        receive.wait()
    for call in lambda: a.send(0, b""), lambda: a.address, a.describe, a.join, a.probe, a.poll:
        with raises(weft.StateError, "closed"):
            call()


def test_a_closed_endpoint_is_freed_though_its_handler_refers_to_it():
    with weft.Endpoint() as endpoint:
        endpoint.set_handler(functools.partial(print, endpoint))
    watched = weakref.ref(endpoint)
    del endpoint
    gc.collect()
    assert watched() is None


def test_an_endpoint_that_is_dropped_says_goodbye():
    with weft.Endpoint() as own:
        other = weft.Endpoint()
        other.send(other.add_peer(own.address), b"x")
        del other
        message = own.recv(1)
        with raises(weft.PeerLeft):
            own.recv(1, message.peer)


def test_closing_reports_a_send_that_it_could_not_finish():
    with pair(close_timeout="50ms") as (a, _):
        a.isend(0, bytes(LARGE))
        with raises(weft.Timeout, "close_timeout"):
            a.close()


def test_an_exception_leaves_the_block_without_waiting_for_receivers():
    with raises(KeyError), pair(close_timeout="1h") as (a, _):
        a.isend(0, bytes(LARGE))
        raise KeyError


def test_exit_delivers_completed_sends_and_waits_for_nothing_else():
    with weft.Endpoint() as own, child("""
        import threading
        endpoint = weft.Endpoint(close_timeout="1h")
        peer = endpoint.add_peer(sys.argv[1])
        threading.excepthook = lambda _: None
        threading.Thread(target=endpoint.recv, args=[1], daemon=True).start()
        endpoint.isend(peer, bytes(1 << 20), tag=1)
        endpoint.send(peer, b"last")
    """, own.address) as process:
        assert process.wait(PATIENCE) == 0
        assert own.recv(9, tag=0).data == b"last"


def test_a_forked_child_is_refused_and_disturbs_nothing():
    with weft.Endpoint() as own, child("""
        endpoint = weft.Endpoint()
        peer = endpoint.add_peer(sys.argv[1])
        receive = endpoint.irecv(9, peer)
        endpoint.send(peer, b"before")
        if os.fork() == 0:
            try:
                endpoint.send(peer, b"child")
            except weft.StateError:
                sys.exit(7)
        endpoint.send(peer, bytes([os.waitstatus_to_exitcode(os.wait()[1])]) + receive.wait().data)
    """, own.address, env=os.environ | {"PYTHONWARNINGS": "ignore"}):
        own.send(own.recv(9).peer, b"after")
        assert own.recv(9).data == b"\7after"


def test_a_forked_child_does_not_wait_for_its_parents_threads():
    with child("""
        import threading
        endpoint = weft.Endpoint()
        own, receive = endpoint.add_peer(endpoint.address), endpoint.irecv(1)
        polling, forked = threading.Event(), threading.Event()
        endpoint.set_handler(lambda _: (polling.set(), forked.wait()))
        endpoint.isend_active(own, b"")
        threading.Thread(target=receive.wait).start()
        polling.wait()
        if os.fork() == 0:
            for wait in endpoint.poll, receive.wait:
                try:
                    print(wait(1))
                except weft.StateError as error:
                    print("fork" in str(error))
            sys.exit()
        forked.set()
        endpoint.send(own, b"")
        print(os.wait()[1])
    """, env=os.environ | {"PYTHONWARNINGS": "ignore"}) as process:
        assert process.stdout.read().split() == ["True", "True", "0"]


run_tests(globals())
