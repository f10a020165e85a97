"""Tagged and active messages, events, errors and logs."""
import logging
import logging.handlers
import pickle

import weft

from .harness import LARGE, PATIENCE, child, line_of, pair, pattern, raises, run_tests


def recorded_log(level):
    handler = logging.handlers.BufferingHandler(10**6)
    logger = logging.getLogger("weft")
    logger.handlers[:] = [handler]
    logger.setLevel(level)
    return handler.buffer


def test_messages_of_any_size_arrive_whole():
    for provider in "tcp", "shm":
        with pair(provider) as (a, b):
            for length in 0, 1, 1000, 40_000, LARGE:
                data, buffer = pattern(length), bytearray(length + 1)
                first, second = b.irecv(length + 9), b.irecv_into(buffer, 0)
                a.send(0, data, tag=2**64 - 1)
                a.isend(0, data, tag=7, immediate=0).wait()
                assert first.wait() == weft.Message(data, 0, 2**64 - 1, None)
                assert second.wait() == weft.Status(length, 0, 7, 0)
                assert buffer == data + b"\0"


def test_receives_match_by_channel_tag_and_mask():
    with pair() as (a, b):
        for channel, tag in (0, 0x10), (1, 0x21), (0, 0x21), (0, 2**64 - 1):
            a.send(0, f"{channel} {tag:x}".encode(), channel=channel, tag=tag)
        assert b.recv(99, tag=2**64 - 1).data == b"0 ffffffffffffffff"
        assert b.recv(99, tag=0x20, mask=0xf0).data == b"0 21"
        assert b.recv(99, channel=1).data == b"1 21"
        assert b.recv(99).data == b"0 10"


def test_probe_tells_the_length_of_a_waiting_message():
    with pair() as (a, b):
        assert b.probe(timeout=0) is None and b.probe(timeout=0.01) is None
        with a.isend(0, pattern(LARGE), tag=3, immediate=9):
            assert b.probe() == weft.Status(LARGE, 0, 3, 9)
            assert b.recv(LARGE).data == pattern(LARGE)


def test_modes_decide_when_a_send_is_done():
    with pair() as (a, b):
        a.send(0, pattern(LARGE), mode=weft.SendMode.DELIVERED, timeout=PATIENCE)
        synchronous = a.isend(0, b"x", tag=1, mode=weft.SendMode.SYNC)
        assert b.probe(tag=1) and not synchronous.done()
        assert b.recv(1, tag=1).data == b"x" and b.recv(LARGE).data == pattern(LARGE)
        synchronous.wait()


def test_a_longer_message_fills_the_buffer_and_raises():
    with pair() as (a, b):
        buffer = bytearray(3)
        a.send(0, b"abcdef")
        with raises(weft.Truncated, r"\b6\b") as caught:
            b.recv_into(buffer)
        assert buffer == b"abc" and caught.error.peer == 0


def test_a_pickle_stays_bytes():
    with pair() as (a, b):
        a.send(0, pickle.dumps([1]))
        assert b.recv(99).data == pickle.dumps([1])
        with raises(TypeError, "neither the buffer protocol nor DLPack"):
            a.send(0, [1])


def test_active_messages_wait_for_their_handler_which_may_reply():
    with pair() as (a, b):
        sends = [a.isend_active(0, pattern(length), tag=length, channel=4, immediate=1)
                 for length in (0, 9, LARGE)]
        seen = []

        def answer(message):
            seen.append(message)
            b.isend(message.peer, message.data[:1], tag=message.tag)

        b.set_handler(answer, channel=4)
        while len(seen) < 3:
            assert b.poll(PATIENCE)
        for send, message, length in zip(sends, seen, (0, 9, LARGE)):
            assert message == weft.Message(pattern(length), 0, length, 1)
            assert a.recv(1, tag=length).data == pattern(length)[:1]
            send.wait()


def test_a_handler_that_waits_or_raises_is_logged_and_the_rest_go_on():
    records = recorded_log(logging.WARNING)
    with pair() as (a, b):
        seen = []

        def handle(message):
            seen.append(message.data)
            {b"wait": lambda: b.send(0, b""), b"close": b.close, b"fine": list}[message.data]()

        b.set_handler(handle)
        for data in b"wait", b"close", b"odd", b"fine":
            a.send_active(0, data)
        while len(seen) < 4:
            b.poll()
        assert [record.exc_info[0] for record in records] == [weft.StateError] * 2 + [KeyError]


def test_an_exit_in_a_handler_ends_the_call_that_ran_it():
    def leave(_):
        raise SystemExit(3)

    with pair() as (a, b):
        b.set_handler(leave)
        a.send_active(0, b"")
        with raises(SystemExit, "3"):
            b.recv(1)
        a.send(0, b"x")
        assert b.recv(1).data == b"x"


def test_a_killed_peer_is_named_by_the_exception_and_by_an_event():
    events: list[weft.Event] = []
    with weft.Endpoint() as own, child("""
        endpoint = weft.Endpoint(launcher="none", rank=5)
        endpoint.send(endpoint.add_peer(sys.argv[1]), b"", mode=weft.SendMode.SYNC)
        input()
    """, own.address) as process:
        own.set_event_handler(events.append)
        peer = own.recv(0).peer
        assert own.peer_info(peer)[:2] == (weft.PeerState.CONNECTED, 5)
        process.kill()
        with raises(ConnectionError, "rank 5") as caught:
            own.recv(1, peer)
        copy = pickle.loads(pickle.dumps(caught.error))
        assert (type(copy), copy.peer) == (weft.PeerLost, peer)
        while len(events) < 2:
            own.poll()
        assert [event.kind.name for event in events] == ["PEER_JOINED", "PEER_LOST"]
        assert "rank 5" in str(events[1].error)


def test_bad_arguments_say_what_is_wrong():
    with pair() as (a, _):
        for text, call in {
            "-1 is out of range": lambda: a.send(0, b"", tag=-1),
            "4294967296 is out of range": lambda: a.send(2**32, b""),
            "-5 is out of range": lambda: a.recv(-5),
            "timeout is -1": lambda: a.recv(1, timeout=-1),
            "timeout is nan": lambda: a.poll(float("nan")),
            "channel": lambda: a.send(0, b"", channel=256),
            "peer 9": lambda: a.send(9, b""),
        }.items():
            with raises(weft.ArgumentError, text):
                call()
        with raises(weft.AddressError):
            a.add_peer("nonsense")
        assert not a._core.pending


def test_settings_stay_text():
    with weft.Endpoint(encryption=False, close_timeout=1.5, key='this " log=off is a key') as a:
        for setting in "encryption=off", "close_timeout=1.5", "log=warn":
            assert f"setting {setting}" in a.describe()
    for name, value in ("colour", "red"), ("keeper", "off"), ("log=off a", ""), ("key", "'\"" * 9):
        with raises(weft.SettingError):
            weft.Endpoint(**{name: value})


def test_the_loggers_level_chooses_the_lines():
    for level in logging.DEBUG, logging.WARNING:
        records = recorded_log(level)
        with pair():
            pass
        assert any("tcp" in record.getMessage() for record in records) == (level == logging.DEBUG)


def test_lines_go_to_logging_while_a_call_waits():
    with weft.Endpoint() as own, child("""
        import logging
        logging.basicConfig(stream=sys.stdout, level="INFO", format="%(name)s %(message)s")
        endpoint = weft.Endpoint()
        endpoint.recv(1, endpoint.add_peer(sys.argv[1]))
    """, own.address) as process:
        while "tcp" not in (line := line_of(process)):
            assert line
        assert line.startswith("weft ")


def test_counters_and_removal():
    with pair() as (a, b):
        a.send(0, pattern(5000), mode=weft.SendMode.DELIVERED)
        assert a.counters(0).bytes_sent > 5000 and b.counters().unreceived == 1
        waiting = a.irecv(1, 0)
        a.remove_peer(0)
        with raises(weft.Canceled):
            waiting.wait()
        assert b.recv(5000).data == pattern(5000)
        with raises(weft.PeerLeft):
            b.recv(1, 0)


run_tests(globals())
