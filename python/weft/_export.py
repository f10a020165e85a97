"""Finds the memory of an object that has no usable buffer: by DLPack, or else says why not."""
import ctypes
import functools
from typing import Any

from . import _core
from ._errors import ArgumentError, Error
from ._resizing import forbid_resizing

_HOST_DEVICES = (1, 3)  # DLPack's kDLCPU and kDLCUDAHost
_CUDA_DEVICES = (2, 13)  # kDLCUDA and kDLCUDAManaged
_NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING
_CAPTURE_RELAXED = 2  # CU_STREAM_CAPTURE_MODE_RELAXED


def export(buffer: Any, writable: bool, lasting: bool) -> _core.Memory:
    """`lasting` says that the program goes on while weft uses the memory."""
    if not hasattr(buffer, "__dlpack__"):
        raise _refusal(buffer, writable)
    kind, device = buffer.__dlpack_device__()
    if kind not in _HOST_DEVICES + _CUDA_DEVICES:
        raise ArgumentError(f"the tensor is on a device of DLPack's type {kind}, and weft takes "
                            "only the host's and CUDA's memory. Copy it to the host.")
    stream = _stream_of(device) if kind in _CUDA_DEVICES else None
    try:
        capsule = _capsule_of(buffer, stream.handle.value if stream else None)
    except BufferError as error:
        raise ArgumentError(f"the {type(buffer).__name__} refuses DLPack: {error}") from error
    address, length, contiguous, may_write = _core.read_dlpack(capsule)
    if not contiguous or (writable and not may_write):
        raise _unfit(buffer, contiguous)
    # PyTorch keeps a pending negation beside the memory, and DLPack has no place for it.
    if hasattr(buffer, "is_neg") and buffer.is_neg():
        raise ArgumentError("the tensor's memory is not negated yet. Call resolve_neg().")
    if not stream:
        memory = _core.Memory(capsule, address, length)
        if lasting:
            forbid_resizing(buffer, memory)
        return memory
    stream.synchronize()
    return _core.Memory(capsule, address, length, device)


def _capsule_of(tensor: Any, stream: int | None) -> object:
    try:
        return tensor.__dlpack__(stream=stream, max_version=(1, 0), copy=False)
    except TypeError:  # a producer from before DLPack 1.0
        return tensor.__dlpack__(stream=stream)


def _unfit(buffer: object, contiguous: bool) -> ArgumentError:
    name = type(buffer).__name__
    if contiguous:
        return ArgumentError(f"the {name} object is read-only. Use a writable buffer, such as a "
                             "bytearray.")
    return ArgumentError(f"the {name} object is not contiguous in C's order. Use a copy that is.")


def _refusal(buffer: Any, writable: bool) -> Exception:
    try:
        view = memoryview(buffer)
    except TypeError:
        return TypeError(f"a {type(buffer).__name__} object has neither the buffer protocol nor "
                         "DLPack. Turn it into bytes first, as with str.encode().")
    with view:
        if not view.c_contiguous or (writable and view.readonly):
            return _unfit(buffer, view.c_contiguous)
    return ArgumentError("the buffer holds Python objects, which mean nothing to a peer.")


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise Error(f"a GPU's tensor needs CUDA's driver: {error}") from None


def _call(name: str, *arguments: object) -> None:
    if result := getattr(_driver(), name)(*arguments):
        raise Error(f"cannot wait for the work on a GPU's tensor: {name} gave error {result}.")


class _Stream:
    """A tensor's library makes this stream wait for its work. weft's own wait for nothing, so the
    host then waits for this one."""

    def __init__(self, ordinal: int) -> None:
        device, self._context, self.handle = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_void_p()
        _call("cuDeviceGet", ctypes.byref(device), ordinal)
        _call("cuDevicePrimaryCtxRetain", ctypes.byref(self._context), device)
        self._call_in_context("cuStreamCreate", ctypes.byref(self.handle), _NON_BLOCKING)

    def synchronize(self) -> None:
        self._call_in_context("cuStreamSynchronize", self.handle)

    def _call_in_context(self, name: str, *arguments: object) -> None:
        mode = ctypes.c_int(_CAPTURE_RELAXED)  # or the call would spoil another thread's capture
        _call("cuCtxPushCurrent_v2", self._context)
        _call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
        try:
            _call(name, *arguments)
        finally:
            _call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
            _call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


_stream_of = functools.cache(_Stream)
