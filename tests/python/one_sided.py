"""Regions, puts, gets and atomics."""
import array

import weft
from weft import Access, Atomic

from .harness import LARGE, pair, pattern, raises, run_tests


def test_puts_and_gets_reach_their_offsets():
    for provider in "tcp", "shm":
        memory = bytearray(LARGE + 5)
        with pair(provider) as (a, b), b.register(memory) as region:
            for length in 1, LARGE:
                fetched = bytearray(length)
                a.put(0, region.key, 5, pattern(length, 1))
                assert memory[:5 + length] == bytes(5) + pattern(length, 1)
                requests = [a.iput(0, region.key, 5, pattern(length, 2))]
                a.flush()
                assert memory[5 : 5 + length] == pattern(length, 2)
                a.get(0, region.key, 5, fetched)
                assert fetched == pattern(length, 2)
                memory[5] ^= 1
                requests.append(a.iget(0, region.key, 5, fetched))
                for request in requests:
                    request.wait()
                assert fetched == memory[5 : 5 + length]


def test_atomics_return_what_they_found():
    words = array.array("q", [10, 0])
    with pair() as (a, b), b.register(words) as region:
        assert a.atomic(0, region.key, 0, Atomic.ADD64, -15) == 10
        assert a.atomic(0, region.key, 0, Atomic.COMPARE_SWAP64, 7, compare=-5) == 2**64 - 5
        assert a.iatomic(0, region.key, 0, Atomic.COMPARE_SWAP64, 8, compare=1).wait() == 7
        assert a.atomic(0, region.key, 8, Atomic.SWAP32, 3) == 0
        assert words.tolist() == [7, 3]


def test_a_notice_follows_its_put():
    memory, events = bytearray(4), []
    with pair() as (a, b), b.register(memory, key=77):
        b.set_event_handler(lambda event: events.append((event, bytes(memory))))
        a.put(0, 77, 0, b"abcd", notice=0)
        while (weft.Event(weft.EventKind.NOTICE, 0, 77, 0, None), b"abcd") not in events:
            b.poll()


def test_a_region_allows_only_its_range_its_access_and_its_peer():
    with pair() as (a, b), weft.Endpoint() as third:
        with raises(weft.ArgumentError, "read-only"):
            b.register(b"abcd")
        region = b.register(b"abcd", Access.GET | Access.STEADY, peer=0)
        fetched = bytearray(4)
        for refused in (lambda: a.put(0, region.key, 0, b"x"),
                        lambda: a.get(0, region.key, 1, fetched),
                        lambda: third.get(third.add_peer(b.address), region.key, 0, fetched)):
            with raises(weft.RegionError):
                refused()
        a.get(0, region.key, 0, fetched)
        assert fetched == b"abcd"
        region.close()
        region.close()
        with raises(weft.RegionError):
            a.get(0, region.key, 0, fetched)


run_tests(globals())
