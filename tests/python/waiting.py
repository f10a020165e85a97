"""Timeouts, Ctrl-C and threads."""
import os
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import weft

from .harness import LARGE, PATIENCE, child, eventually, line_of, pair, pattern, raises, run_tests


def await_stop(process):
    assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])


def test_a_receive_that_timed_out_takes_no_message():
    buffer = bytearray(1)
    with pair() as (a, b):
        for timeout in 0, 0.01:
            with raises(TimeoutError, "timed out") as caught:
                b.recv_into(buffer, 0, timeout=timeout)
            assert (caught.error.peer, caught.error.uncertain) == (0, False)
        a.send(0, b"x")
        assert b.recv(1).data == b"x" and buffer == b"\0"
        buffer.clear()  # would fail if it were still held


def test_a_send_that_timed_out_never_arrives():
    data = bytearray(LARGE)
    with pair() as (a, b):
        with raises(weft.Timeout):
            a.send(0, data, timeout=0.01)
        data.clear()
        a.send(0, b"next", tag=1)
        assert b.recv(9, tag=1).data == b"next" and b.probe(timeout=0) is None


def test_what_is_written_after_a_timeout_in_mid_transfer_is_never_sent():
    """Each side stops itself, so that the transfer stalls with the sockets full."""
    receiver = """
        endpoint = weft.Endpoint(encryption=sys.argv[1])
        print(endpoint.address)
        endpoint.recv(0)
        buffer = bytearray(endpoint.probe().length)
        input()
        receive = endpoint.irecv_into(buffer)
        endpoint.poll(0)
        os.kill(os.getpid(), signal.SIGSTOP)
        try:
            receive.wait()
        except weft.Canceled:
            endpoint.recv(0, tag=1)
            print(b"b" in buffer, b"a" in buffer)
    """
    sender = """
        endpoint = weft.Endpoint(encryption=sys.argv[1])
        peer, data = endpoint.add_peer(sys.argv[2]), bytearray(b"a") * (64 << 20)
        endpoint.send(peer, b"", mode=weft.SendMode.SYNC)
        send = endpoint.isend(peer, data)
        endpoint.poll(0)
        os.kill(os.getpid(), signal.SIGSTOP)
        while endpoint.counters().bytes_sent < 10000:
            endpoint.poll(0.01)
        try:
            send.wait(0.05)
        except weft.Timeout:
            memoryview(data)[:] = b"b" * len(data)
            print("written")
        endpoint.send(peer, b"", tag=1, mode=weft.SendMode.SYNC)
    """
    for encryption in "on", "off":
        with (child(receiver, encryption) as second,
              child(sender, encryption, line_of(second)) as first):
            await_stop(first)
            print(file=second.stdin)
            await_stop(second)
            first.send_signal(signal.SIGCONT)
            assert line_of(first) == "written"
            second.send_signal(signal.SIGCONT)
            later, earlier = line_of(second).split()
            assert later == "False" and (earlier == "True" or encryption == "on")


def test_ctrl_c_ends_every_kind_of_wait():
    calls = ["endpoint.recv_into(buffer)", "endpoint.send(0, buffer)", "endpoint.poll()",
             "endpoint.probe()", "endpoint.irecv_into(buffer).wait()", "lonely.join()",
             "follow(buffer)", "(endpoint.isend(0, buffer), endpoint.close())"]
    with weft.Endpoint() as own, child("""
        import threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        endpoint = weft.Endpoint(close_timeout="1h")
        endpoint.send(endpoint.add_peer(sys.argv[1]), b"")
        lonely = weft.Endpoint(rank=1, size=2, key="sixteen characters", rendezvous=sys.argv[2])

        def press_ctrl_c():  # it gets the GIL only when the call lets go of that
            pressing.acquire()
            os.kill(os.getpid(), signal.SIGINT)

        threading.excepthook = lambda _: None
        sys.setswitchinterval(100)
        pressing, follow = threading.Semaphore(0), endpoint.recv_into
        for call in sys.argv[3:]:
            buffer = bytearray(1 << 20)
            if call.startswith("follow"):
                threading.Thread(target=endpoint.recv, args=[1], daemon=True).start()
            threading.Thread(target=press_ctrl_c).start()
            try:
                pressing.release()
                while True:
                    eval(compile(call, "call", "eval"))
            except KeyboardInterrupt:
                buffer.clear()
                print(call)
    """, own.address, "127.0.0.1:" + port_of(own), *calls) as process:
        assert [line_of(process) for _ in calls] == calls
        assert process.wait(PATIENCE) == 0


def test_a_barrier_that_timed_out_goes_on():
    program = textwrap.dedent("""
        import weft
        with weft.Endpoint() as endpoint:
            if endpoint.join().rank == 0:
                try:
                    endpoint.barrier(timeout=0.01)
                except weft.Timeout:
                    endpoint.send(1, b"timed out")
            else:
                print(endpoint.recv(9).data.decode())
            endpoint.barrier()
    """)
    command = [os.environ["COMMAND"], "run", "-n", "2", sys.executable, "-c", program]
    assert b"timed out" in subprocess.check_output(command, timeout=PATIENCE)


def port_of(endpoint):
    return next(line for line in endpoint.describe().splitlines()
                if line.startswith("listen ")).rpartition(":")[2]


def test_a_signal_whose_handler_returns_does_not_end_the_wait():
    with pair() as (a, b):
        former = signal.signal(signal.SIGALRM, lambda *_: b.send(0, b"from the handler"))

        def answer():
            a.send(0, a.recv(99).data)

        thread = threading.Thread(target=answer)
        thread.start()
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        assert b.recv(99).data == b"from the handler"
        thread.join()
        signal.signal(signal.SIGALRM, former)


def test_a_handler_runs_with_the_programs_own_signal_mask():
    """Threads and processes that it starts inherit the mask."""
    def note_mask(_):
        masks.append(signal.pthread_sigmask(signal.SIG_BLOCK, []))

    def send():
        for count in range(20):
            eventually(lambda: len(masks) == count)
            a.send_active(0, b"")

    masks: list[set[int]] = []
    former = signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGUSR1])
    with pair() as (a, b), ThreadPoolExecutor(1) as pool:
        b.set_handler(note_mask)
        pool.submit(send)
        while len(masks) < 20:
            assert b.poll(PATIENCE)
    masks.append(signal.pthread_sigmask(signal.SIG_SETMASK, former))
    assert masks == [{signal.SIGUSR1}] * 21


def test_threads_share_an_endpoint():
    def ask(tag):
        for turn in range(100):
            data = pattern(50_000 if turn % 10 == 0 else turn, tag + turn)
            a.send(0, data, tag=tag)
            assert a.recv(50_000, tag=tag).data == data[::-1]

    def answer(tag):
        for _ in range(100):
            b.send(0, b.recv(50_000, tag=tag).data[::-1], tag=tag)

    with pair() as (a, b), ThreadPoolExecutor(8) as pool:
        for future in [pool.submit(role, tag) for tag in range(4) for role in (ask, answer)]:
            future.result()


def test_closing_ends_the_waits_of_other_threads():
    with pair() as (a, _), ThreadPoolExecutor(4) as pool:
        receives = [pool.submit(a.recv, 1, peer) for peer in (0, weft.ANY_PEER, weft.ANY_PEER)]
        probe = pool.submit(a.probe)
        eventually(lambda: len(a._core.pending) == 3 and probe.running())
        a.close()
        assert [type(receive.exception()) for receive in receives] == [weft.Canceled] * 3
        assert isinstance(probe.exception(), weft.StateError)


def test_another_thread_cancels_a_request():
    with pair() as (a, _), ThreadPoolExecutor(1) as pool:
        receive = a.irecv(1)
        waiting = pool.submit(receive.wait)
        eventually(waiting.running)
        receive.cancel()
        assert receive.done() and isinstance(waiting.exception(), weft.Canceled)


run_tests(globals())
