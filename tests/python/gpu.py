"""CUDA tensors by DLPack, on the stand-in for the driver. Its copies take effect only when their
stream is waited for, so a transfer that ignores the tensor's stream moves the wrong bytes."""
import asyncio
import ctypes
from ctypes import byref, c_size_t, c_void_p

import weft
import weft.aio

from .harness import LARGE, pair, pattern, raises, run_tests

cuda = ctypes.CDLL("libcuda.so.1")
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi))


class Managed(ctypes.Structure):
    """DLManagedTensorVersioned, for one dimension of bytes."""
    _fields_ = [("major", ctypes.c_uint32), ("minor", ctypes.c_uint32), ("manager", c_void_p),
                ("deleter", c_void_p), ("flags", ctypes.c_uint64), ("data", c_void_p),
                ("device_type", ctypes.c_int32), ("device", ctypes.c_int32),
                ("dimensions", ctypes.c_int32), ("code", ctypes.c_uint8), ("bits", ctypes.c_uint8),
                ("lanes", ctypes.c_uint16), ("shape", c_void_p), ("strides", c_void_p),
                ("offset", ctypes.c_uint64)]


def call(name, *arguments):
    assert getattr(cuda, name)(*arguments) == 0, name


class Tensor:
    """Work that fills it with `data` is still queued when it is handed over."""
    OFFSET = 16

    def __init__(self, data, device=1, flags=0):
        self.size, self.device = c_size_t(len(data)), device
        self.context, self.pinned, base = c_void_p(), c_void_p(), c_void_p()
        handle = ctypes.c_int()
        call("cuDeviceGet", byref(handle), device)
        call("cuDevicePrimaryCtxRetain", byref(self.context), handle)
        self.call("cuMemAlloc_v2", byref(base), c_size_t(self.OFFSET + len(data)))
        self.call("cuMemAllocHost_v2", byref(self.pinned), self.size)
        ctypes.memmove(self.pinned, data, len(data))
        self.address, self.queued = c_void_p((base.value or 0) + self.OFFSET), True
        self.managed = Managed(1, 0, None, None, flags, base, 2, device, 1, 1, 8, 1,
                               ctypes.addressof(self.size), None, self.OFFSET)

    def call(self, name, *arguments):
        call("cuCtxPushCurrent_v2", self.context)
        call(name, *arguments)
        call("cuCtxPopCurrent_v2", byref(c_void_p()))

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, *, stream, max_version, copy):
        assert stream > 2 and max_version >= (1, 0) and copy is False
        if self.queued:
            self.call("cuMemcpyAsync", self.address, self.pinned, self.size, c_void_p(stream))
        self.queued = False
        return new_capsule(ctypes.addressof(self.managed), b"dltensor_versioned", None)

    def read(self):
        data = ctypes.create_string_buffer(self.size.value)
        self.call("cuMemcpy", data, self.address, self.size)
        return data.raw


def test_transfers_follow_the_work_that_is_queued_on_their_tensors():
    for provider in "tcp", "shm":
        with pair(provider) as (a, b):
            for length in 5, LARGE:
                source, target = Tensor(pattern(length)), Tensor(pattern(length, 1), device=0)
                with b.irecv_into(target):
                    a.send(0, source)
                with a.irecv(length) as echo:
                    b.send(0, target)
                assert target.read() == echo.wait().data == pattern(length)


def test_a_tensor_is_a_region_and_the_buffer_of_puts_and_gets():
    memory, fetched = Tensor(pattern(LARGE)), Tensor(bytes(LARGE))
    with pair() as (a, b), b.register(memory, weft.Access.GET | weft.Access.PUT) as region:
        a.put(0, region.key, 0, Tensor(b"abc"))
        a.get(0, region.key, 0, fetched)
        assert fetched.read() == memory.read() == b"abc" + pattern(LARGE)[3:]


def test_a_timeout_hands_a_tensor_back_and_a_read_only_one_is_refused():
    tensor = Tensor(b"old")
    with pair() as (a, b):
        with raises(weft.Timeout):
            b.recv_into(tensor, timeout=0)
        a.send(0, b"new")
        assert b.recv(3).data == b"new" and tensor.read() == b"old"
        with raises(weft.ArgumentError, "read-only"):
            b.recv_into(Tensor(b"old", flags=1))


async def test_the_event_loop_sees_the_end_of_a_copy():
    target = Tensor(bytes(LARGE))
    async with weft.aio.Endpoint() as a, weft.aio.Endpoint() as b:
        await asyncio.gather(a.send(a.add_peer(b.address), Tensor(pattern(LARGE))),
                             b.recv_into(target))
    assert target.read() == pattern(LARGE)


call("cuInit", 0)
run_tests(globals())
