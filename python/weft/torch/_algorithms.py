"""The collectives, on flat tensors. Each has an algorithm with few steps for short tensors, and
one that moves few bytes for long ones. The order of a reduction depends only on the sizes."""
from collections import deque
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from ._tensors import Combine
from ._transport import Transfer, Transport

_STEP_BYTES = 64 << 10  # as many take about as long to move as a step takes to start
_SEGMENT_BYTES = 1 << 20  # reduced at a time, while it is in the cache


def _is_short(group: Transport, length: int) -> bool:
    """Whether sending all of it in log(size) steps beats two rounds of a ring."""
    size = group.size
    doubling = (size - 1).bit_length() * (_STEP_BYTES + length)
    return length <= _SEGMENT_BYTES and doubling <= 2 * (size - 1) * (_STEP_BYTES + length / size)


def _distances(size: int) -> Iterator[int]:
    return (1 << step for step in range((size - 1).bit_length()))


def exchange(group: Transport, outgoing: Mapping[int, Tensor],
             incoming: Mapping[int, Tensor]) -> None:
    """One step. Each rank starts at its neighbour, so that not all send to the same one first."""
    rank, size = group.rank, group.size
    others = [(rank + distance) % size for distance in range(1, size)]
    receives = [group.receive(other, incoming[other]) for other in others if other in incoming]
    sends = [group.send(other, outgoing[other]) for other in others if other in outgoing]
    if rank in outgoing and rank in incoming:
        incoming[rank].copy_(outgoing[rank])
    group.wait(*receives, *sends)


def barrier(group: Transport) -> None:
    nothing = torch.empty(0, device="cpu")
    for distance in _distances(group.size):
        group.wait(group.receive((group.rank - distance) % group.size, nothing),
                   group.send((group.rank + distance) % group.size, nothing))


# ---- Few steps ----

def _recursive_doubling(group: Transport, data: Tensor, combine: Combine) -> None:
    """The ranks beyond a power of two take part through a partner."""
    rank, power = group.rank, 1 << (group.size.bit_length() - 1)
    if rank >= power:
        group.wait(group.send(rank - power, data))
        group.wait(group.receive(rank - power, data))
        return
    other = torch.empty_like(data)
    if rank + power < group.size:
        group.wait(group.receive(rank + power, other))
        combine(data, other, out=data)
    for distance in _distances(power):
        partner = rank ^ distance
        group.wait(group.receive(partner, other), group.send(partner, data))
        # Both compute the same expression, since NaNs and zeros with a sign do not commute.
        combine(*((data, other) if rank < partner else (other, data)), out=data)
    if rank + power < group.size:
        group.wait(group.send(rank + power, data))


def _binomial_tree(group: Transport, root: int) -> tuple[int | None, list[int]]:
    """This rank's parent, and its children from the smallest subtree up."""
    size = group.size
    place = (group.rank - root) % size
    span = place & -place or size
    children = [(group.rank + distance) % size for distance in _distances(min(span, size - place))]
    return (group.rank - span) % size if place else None, children


# ---- Few bytes ----

def _ring_reduce_scatter(group: Transport, chunks: Sequence[Tensor], combine: Combine) -> None:
    """Leaves chunks[rank] reduced, and partial results in the others."""
    rank, size = group.rank, group.size
    if size == 1:
        return
    left, right = (rank - 1) % size, (rank + 1) % size
    length = _SEGMENT_BYTES // chunks[0].element_size()
    sends = [group.send(right, segment) for segment in chunks[left].split(length)]
    posted: deque[tuple[Transfer, Tensor, Tensor, bool]] = deque()

    def reduce_oldest() -> None:
        receive, arrived, segment, goes_on = posted.popleft()
        group.wait(receive)
        combine(arrived, segment, out=segment)
        if goes_on:
            sends.append(group.send(right, segment))

    for step in range(2, size + 1):
        for segment in chunks[(rank - step) % size].split(length):
            arrived = torch.empty_like(segment)
            posted.append((group.receive(left, arrived), arrived, segment, step < size))
            if len(posted) > 1:  # one arrives while the other is reduced
                reduce_oldest()
    reduce_oldest()
    group.wait(*sends)


def _ring_all_gather(group: Transport, chunks: Sequence[Tensor]) -> None:
    rank, size = group.rank, group.size
    receives = [group.receive((rank - 1) % size, chunks[(rank - step) % size])
                for step in range(1, size)]
    sends = []
    for step, receive in enumerate(receives):
        sends.append(group.send((rank + 1) % size, chunks[(rank - step) % size]))
        group.wait(receive)
    group.wait(*sends)


def _chain_broadcast(group: Transport, data: Tensor, root: int) -> None:
    """Each rank passes a chunk on while the next arrives."""
    rank, size = group.rank, group.size
    chunks = data.tensor_split(2 * size)
    receives = [group.receive((rank - 1) % size, chunk) for chunk in chunks if rank != root]
    sends = []
    for index, chunk in enumerate(chunks):
        group.wait(*receives[index : index + 1])
        if (rank + 1) % size != root:
            sends.append(group.send((rank + 1) % size, chunk))
    group.wait(*sends)


# ---- The choice ----

def all_reduce(group: Transport, data: Tensor, combine: Combine) -> None:
    if _is_short(group, data.nbytes):
        _recursive_doubling(group, data, combine)
    else:
        chunks = data.tensor_split(group.size)
        _ring_reduce_scatter(group, chunks, combine)
        _ring_all_gather(group, chunks)


def reduce(group: Transport, data: Tensor, combine: Combine, root: int) -> None:
    """Leaves partial results at the other ranks."""
    if _is_short(group, data.nbytes):
        parent, children = _binomial_tree(group, root)
        other = torch.empty_like(data)
        for child in children:
            group.wait(group.receive(child, other))
            combine(data, other, out=data)
        if parent is not None:
            group.wait(group.send(parent, data))
        return
    chunks = data.tensor_split(group.size)
    _ring_reduce_scatter(group, chunks, combine)
    if group.rank == root:
        exchange(group, {}, dict(enumerate(chunks)))
    else:
        exchange(group, {root: chunks[group.rank]}, {})


def reduce_scatter(group: Transport, data: Tensor, lengths: list[int], combine: Combine) -> Tensor:
    """Returns this rank's part of `data`, which is cut into those lengths."""
    chunks = data.split_with_sizes(lengths)
    if _is_short(group, data.nbytes):
        _recursive_doubling(group, data, combine)
    else:
        _ring_reduce_scatter(group, chunks, combine)
    return chunks[group.rank]


def broadcast(group: Transport, data: Tensor, root: int) -> None:
    if _is_short(group, data.nbytes):
        parent, children = _binomial_tree(group, root)
        if parent is not None:
            group.wait(group.receive(parent, data))
        group.wait(*(group.send(child, data) for child in reversed(children)))
    else:
        _chain_broadcast(group, data, root)


def all_gather(group: Transport, chunks: Sequence[Tensor]) -> None:
    """Each rank has filled its own chunk."""
    if sum(chunk.nbytes for chunk in chunks) > group.size * _STEP_BYTES:
        _ring_all_gather(group, chunks)
    else:
        others = {rank: chunk for rank, chunk in enumerate(chunks) if rank != group.rank}
        exchange(group, dict.fromkeys(others, chunks[group.rank]), others)
