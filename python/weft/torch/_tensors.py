"""Tensors as flat memory, and the reductions on them."""
import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from .._core import Memory

Combine = Callable[..., Tensor]  # (left, right, out=)

_COMBINE: dict[str, Combine] = {
    "SUM": torch.add, "AVG": torch.add, "PREMUL_SUM": torch.add, "PRODUCT": torch.mul,
    "MIN": torch.minimum, "MAX": torch.maximum,
    "BAND": torch.bitwise_and, "BOR": torch.bitwise_or, "BXOR": torch.bitwise_xor,
}


def check(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        if not tensor.is_cpu or tensor.layout is not torch.strided:
            raise ValueError(f"weft: this takes dense tensors on the CPU, not one with the layout "
                             f"{tensor.layout} on {tensor.device}. Use to_dense() or cpu().")
        if not tensor.data_ptr() and tensor.numel():
            raise ValueError(f"weft: the {type(tensor).__name__} has no memory of its own.")


def flat(tensor: Tensor) -> Tensor:
    """Its elements in one dimension, out of autograd's sight. A copy only if there must be one."""
    plain = tensor.data.resolve_conj().resolve_neg().contiguous()
    return plain if plain.dim() == 1 else plain.view(-1)


def write_back(tensor: Tensor, elements: Tensor) -> None:
    if elements.data_ptr() != tensor.data_ptr():
        tensor.data.copy_(elements.view(tensor.shape))


def memory_of(elements: Tensor) -> Memory:
    """DLPack would take longer than sending a small tensor."""
    return Memory(elements, elements.data_ptr(), elements.nbytes)


class Reduction(NamedTuple):
    name: str
    combine: Combine
    factor: Any = None
    """Of PREMUL_SUM."""

    def prepare(self, elements: Tensor) -> None:
        if self.factor is not None:
            elements.mul_(self.factor)

    def conclude(self, elements: Tensor, ranks: int) -> None:
        if self.name == "AVG":
            exact = elements.is_floating_point() or elements.is_complex()
            elements.div_(ranks, rounding_mode=None if exact else "trunc")


def reduction_of(op: Any, dtype: torch.dtype) -> Reduction:
    kind = op.op
    if kind != ReduceOp.PREMUL_SUM:
        return _tried(kind, dtype)
    return _tried.__wrapped__(kind, dtype, op.factor)


@functools.cache
def _tried(kind: Any, dtype: torch.dtype, factor: Any = None) -> Reduction:
    """What torch cannot compute must fail before any rank has sent something."""
    try:
        reduction = Reduction(kind.name, _COMBINE[kind.name], factor)
        sample = torch.ones(1, dtype=dtype, device="cpu")
        reduction.prepare(sample)
        reduction.conclude(reduction.combine(sample, sample, out=sample), 2)
    except (KeyError, RuntimeError) as error:
        raise ValueError(f"weft: torch cannot compute {kind.name} of {dtype}: {error}") from None
    return reduction
