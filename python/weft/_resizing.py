"""Keeps a PyTorch tensor from being resized, which would free the memory that weft is using.

Neither DLPack nor PyTorch's public interface can do that and undo it. So the tensor's storage swaps
its memory with that of a second one, which only points to the same bytes and is not resizable."""
import functools
import sys
import threading
from typing import Any

from . import _core

_lock = threading.RLock()  # the garbage collector may end a use while the lock is held


def forbid_resizing(buffer: Any, memory: _core.Memory) -> None:
    """For as long as `memory` lives. PyTorch's allocators for CUDA and for pinned memory would not
    know a swapped storage, and would miss the streams that use it."""
    torch: Any = sys.modules.get("torch")
    if torch and isinstance(buffer, torch.Tensor) and buffer.is_cpu:
        # An interrupt after the swap would leave nothing to undo it.
        _core.shielded(functools.partial(_forbid_resizing, torch, buffer, memory))


def _forbid_resizing(torch: Any, tensor: Any, memory: _core.Memory) -> None:
    storage = tensor.untyped_storage()
    with _lock:
        uses = getattr(storage, "_weft_uses", 0)
        if not uses:
            if (not hasattr(storage, "_swap_data_ptr_") or not storage.resizable()
                    or tensor.is_pinned()):
                return
            storage._weft_owner = torch._C._construct_storage_from_data_pointer(
                storage.data_ptr(), storage.device, storage.nbytes())
            storage._swap_data_ptr_(storage._weft_owner)
        storage._weft_uses = uses + 1
    memory.release = functools.partial(_allow_resizing, storage)


def _allow_resizing(storage: Any) -> None:
    with _lock:
        storage._weft_uses -= 1
        if storage._weft_uses:
            return
        if storage.data_ptr() == storage._weft_owner.data_ptr():  # share_memory_() moves it
            storage._swap_data_ptr_(storage._weft_owner)
        del storage._weft_owner
