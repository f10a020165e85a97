"""What counts as a buffer: the buffer protocol and DLPack, and never a copy."""
import array
import ctypes
import mmap
import sys
import tracemalloc

import numpy

import weft

from .harness import LARGE, pair, pattern, raises, run_tests


class Tensor:
    """Has only DLPack."""

    def __init__(self, values, device=1):
        self.values, self.device = values, device

    def __dlpack_device__(self):
        return self.device, 0

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)


def test_every_kind_of_buffer_is_sent_and_filled():
    with pair() as (a, b):
        for seed, buffer in enumerate([
            bytearray(48), memoryview(bytearray(99))[3:51], array.array("d", [0] * 6),
            mmap.mmap(-1, 48), (ctypes.c_int * 12)(), numpy.zeros((2, 3, 4), "f2"),
            numpy.zeros(6, [("Odd", "i4"), ("O", "f4")]), Tensor(numpy.zeros((5, 3), "c8")[2:4]),
            Tensor(numpy.zeros((9, 6))[::9]),
        ]):
            a.send(0, pattern(48, seed))
            assert b.recv_into(buffer).length == 48
            b.send(0, buffer)
            assert a.recv(99).data == pattern(48, seed)
        a.send(0, Tensor(numpy.zeros((0, 3))))
        assert b.recv(9).data == b""


def test_nothing_is_copied():
    source, target = numpy.zeros(LARGE, "u1"), numpy.zeros(LARGE, "u1")
    with pair() as (a, b):
        for value, wrap in (1, memoryview), (2, Tensor):
            tracemalloc.start()
            send = a.isend(0, wrap(source))
            source[:] = value  # which a copy would miss
            b.recv_into(wrap(target))
            send.wait()
            assert tracemalloc.get_traced_memory()[1] < LARGE / 10
            tracemalloc.stop()
            assert (target == value).all()


def test_a_tensor_is_held_just_as_long_as_its_operation():
    values = numpy.zeros(4, "u1")
    with pair() as (a, b):
        references = sys.getrefcount(values)
        receive = b.irecv_into(Tensor(values))
        assert sys.getrefcount(values) > references
        a.send(0, b"abcd")
        receive.wait()
        assert sys.getrefcount(values) == references and values.tobytes() == b"abcd"


def test_unfit_buffers_are_refused_with_the_cure():
    square, frozen = numpy.zeros((4, 4)), numpy.frombuffer(bytes(8))
    with pair() as (a, _):
        for buffer, text in [
            (b"abc", "read-only"), (frozen, "read-?only"), (Tensor(frozen), "read-?only"),
            (memoryview(bytearray(8))[::2], "not contiguous"), (square.T, "not contiguous"),
            (Tensor(square[:, 1]), "not contiguous"), (Tensor(square, device=10), "to the host"),
            (numpy.array([None]), "DLPack"), ((ctypes.py_object * 2)(), "Python objects"),
        ]:
            with raises(weft.ArgumentError, text):
                a.irecv_into(buffer)
        with raises(TypeError, "encode"):
            a.send(0, "text")


run_tests(globals())
