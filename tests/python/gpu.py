"""CUDA tensors by DLPack, on the stand-in for the driver. Its copies take effect only when their
stream is waited for, so a transfer that ignores the tensor's stream moves the wrong bytes."""
import asyncio
import contextlib
import ctypes
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_size_t, c_void_p

import weft
import weft.aio

from .harness import LARGE, PATIENCE, child, eventually, line_of, pair, pattern, raises, run_tests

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


class StandIn(ctypes.Structure):
    """As in stand_in.h."""
    _fields_ = [("holds_copies", ctypes.c_bool), ("runs_kernel", ctypes.c_bool),
                ("faults", ctypes.c_bool * 5), ("others", ctypes.c_long * 6),
                ("waiting", ctypes.c_long), ("waits", ctypes.c_long), ("shares", ctypes.c_long),
                ("opens", ctypes.c_long), ("mappings", ctypes.c_long)]


MAPPER = """
    from tests.python.gpu import LARGE, StandIn, Tensor, cuda, pattern
    from tests.python.harness import eventually
    endpoint, fetched = weft.Endpoint(providers="shm"), Tensor(bytes(LARGE))
    owner, driver = endpoint.add_peer(sys.argv[1]), StandIn.in_dll(cuda, "cuda_stand_in")
    endpoint.get(owner, int(sys.argv[2]), 0, fetched)
    assert fetched.read() == pattern(LARGE)
    driver.runs_kernel = True
    print(driver.opens)
    for line in sys.stdin:
        exec(line)
        print("done")
"""


class Exported(Tensor):
    """Tells whether weft still holds any of its capsules, as a real tensor's deleter would."""
    Deleter = ctypes.CFUNCTYPE(None, c_void_p)

    def __init__(self, data):
        super().__init__(data)
        self.held = 0
        self.deleter = self.Deleter(lambda _: setattr(self, "held", self.held - 1))

    def __dlpack__(self, **keywords):
        super().__dlpack__(**keywords)
        self.held += 1
        return new_capsule(ctypes.addressof(self.managed), b"dltensor_versioned",
                           ctypes.cast(self.deleter, c_void_p))


@contextlib.contextmanager
def mapped_by_a_busy_peer(tensor, **settings):
    """That peer cannot close its mapping while `driver.runs_kernel` is set."""
    def tell(statement):
        print(statement, file=process.stdin)
        assert line_of(process) == "done"

    with weft.Endpoint(providers="shm", **settings) as endpoint:
        region = endpoint.register(tensor, weft.Access.GET | weft.Access.STEADY)
        with child(MAPPER, endpoint.address, str(region.key)) as process:
            assert line_of(process) == "1", "the peer has mapped nothing"
            yield endpoint, region, tell
            tell("driver.runs_kernel = False; endpoint.close()")


def close_the_region(endpoint, region, tensor):
    return region.close


def end_the_last_use(endpoint, region, tensor):
    request = endpoint.irecv_into(tensor, channel=1)
    region.close()
    return request.cancel


def test_other_threads_go_on_while_one_waits_for_a_peer_to_unmap():
    for prepare in close_the_region, end_the_last_use:
        tensor = Exported(pattern(LARGE))
        with (mapped_by_a_busy_peer(tensor) as (endpoint, region, tell),
              ThreadPoolExecutor() as pool):
            ending = pool.submit(prepare(endpoint, region, tensor))
            eventually(lambda: not endpoint._core.pending)
            tell("eventually(lambda: driver.waiting); endpoint.send(owner, b'alive')")
            assert endpoint.recv(9, timeout=PATIENCE).data == b"alive"
            assert tensor.held == 1 and not ending.done()
            tell("driver.runs_kernel = False")
            ending.result()
            assert tensor.held == 0


def test_a_tensor_that_a_peer_does_not_unmap_lives_until_the_endpoint_closes():
    for prepare in close_the_region, end_the_last_use:
        tensor = Exported(pattern(LARGE))
        with mapped_by_a_busy_peer(tensor, peer_timeout=1) as (endpoint, region, _):
            end = prepare(endpoint, region, tensor)
            if end == region.close:
                with raises(weft.Timeout, "has not closed its mapping"):
                    end()
            else:
                end()
            endpoint.register(bytearray(1), key=region.key).close()
            assert tensor.held == 1
        assert tensor.held == 0


call("cuInit", 0)
if __name__ == "__main__":
    run_tests(globals())
