"""A rank of five. It runs every call on weft and on Gloo, in groups of each size, and compares."""
import itertools
import threading

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch.distributed import ReduceOp
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook

LONG = 1_400_003  # several segments for each rank
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.int8, torch.uint8, torch.int32, torch.int64]
ARITHMETIC = [ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX]
BITWISE = [ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]


def numbers(length, seed, dtype=torch.float32, strided=False):
    """Small enough that every order of reducing them is exact."""
    generator = torch.Generator().manual_seed(seed)
    values = torch.randint(4, (length,), generator=generator, dtype=torch.uint8).to(dtype)
    return values.repeat_interleave(2)[::2] if strided else values


# Each takes a maker of tensors and the call's options, and returns its Work and its results.

def all_reduce(make, rank, size, **options):
    tensor = make(rank)
    return dist.all_reduce(tensor, **options), [tensor]


def all_reduce_coalesced(make, rank, size, group, **_):
    tensors = [make(rank), make(rank + 9)]
    with dist._coalescing_manager(group, async_ops=True) as manager:
        for tensor in tensors:
            dist.all_reduce(tensor, group=group)
    return manager, tensors


def reduce(make, rank, size, **options):
    tensor = make(rank)
    return dist.reduce(tensor, group_dst=size // 2, **options), [tensor] * (rank == size // 2)


def reduce_scatter(make, rank, size, **options):
    output, inputs = make(0), [make(rank + 9 * other) for other in range(size)]
    return dist.reduce_scatter(output, inputs, **options), [output, *inputs]


def reduce_scatter_single(make, rank, size, **options):
    output, whole = make(0), make(rank, size)
    return dist.reduce_scatter_single(output, whole, **options), [output, whole]


def broadcast(make, rank, size, **options):
    tensor = make(rank)
    return dist.broadcast(tensor, group_src=size - 1, **options), [tensor]


def all_gather(make, rank, size, **options):
    outputs = [make(99) for _ in range(size)]
    return dist.all_gather(outputs, make(rank), **options), outputs


def all_gather_single(make, rank, size, **options):
    whole = make(99, size)
    return dist.all_gather_single(whole, make(rank), **options), [whole]


def gather(make, rank, size, **options):
    outputs = [make(99) for _ in range(size * (rank == size // 2))]
    return dist.gather(make(rank), outputs or None, group_dst=size // 2, **options), outputs


def scatter(make, rank, size, **options):
    output, inputs = make(99), [make(other) for other in range(size * (rank == size // 2))]
    return dist.scatter(output, inputs or None, group_src=size // 2, **options), [output]


def all_to_all(make, rank, size, **options):
    outputs, inputs = ([make(seed + 9 * other) for other in range(size)] for seed in (99, rank))
    return dist.all_to_all(outputs, inputs, **options), outputs


def all_to_all_single(make, rank, size, **options):
    whole = make(99, size)
    return dist.all_to_all_single(whole, make(rank, size), **options), [whole]


def all_to_all_uneven(make, rank, size, **options):
    unit = len(make(0)) // 2
    sent = [(rank + 2 * other) % 3 * unit for other in range(size)]
    got = [(other + 2 * rank) % 3 * unit for other in range(size)]
    whole, own = make(99, size)[:sum(got)], make(rank, size)[:sum(sent)]
    return dist.all_to_all_single(whole, own, got, sent, **options), [whole]


def send_and_receive(make, rank, size, group, **_):
    tensors = [make(99), make(99)]
    if size > 1:
        left, right = (rank - 1) % size, (rank + 1) % size
        sends = [dist.isend(make(rank + tag), group=group, group_dst=right, tag=tag)
                 for tag in (1, 2)]
        dist.recv(tensors[0], group=group, group_src=left, tag=2)
        assert dist.recv(tensors[1], group=group, tag=1) == dist.get_global_rank(group, left)
        for send in sends:
            send.wait()
    return None, tensors


def barrier(make, rank, size, **options):
    return dist.barrier(**options), []


REDUCTIONS = [all_reduce, reduce, reduce_scatter, reduce_scatter_single]
CALLS = REDUCTIONS + [all_reduce_coalesced, broadcast, all_gather, all_gather_single, gather,
                      scatter, all_to_all, all_to_all_single, all_to_all_uneven, send_and_receive,
                      barrier]


def results_of(call, group, length, dtype=torch.float32, strided=False, **options):
    def make(seed, times=1):
        return numbers(times * length, seed, dtype, strided)

    work, results = call(make, group.rank(), group.size(), group=group, **options)
    if work:
        work.wait()
    return results


def compare(groups, call, length, dtype=torch.float32, strided=False, **options):
    """Gloo refuses some non-contiguous tensors, and gives wrong results for others."""
    ours = results_of(call, groups["weft"], length, dtype, strided, **options)
    theirs = results_of(call, groups["gloo"], length, dtype, **options)
    assert len(ours) == len(theirs) and all(map(torch.equal, ours, theirs)), (
        call.__name__, groups["weft"].size(), length, dtype, strided, options, ours, theirs)


def every_call_agrees(groups):
    for call in CALLS:
        for length, strided, async_op in [(1, False, False), (7, True, True), (20_001, False, True),
                                          (300_007, True, False)]:
            compare(groups, call, length, strided=strided, async_op=async_op)
        assert not any(map(torch.Tensor.numel, results_of(call, groups["weft"], 0)))
    for call in all_reduce, reduce, broadcast:
        compare(groups, call, LONG)


def every_dtype_and_reduction_agrees(groups):
    cases = [*itertools.product(FLOATS + INTEGERS + [torch.bool], ARITHMETIC),
             *itertools.product(INTEGERS + [torch.bool], BITWISE),
             *itertools.product(FLOATS, [ReduceOp.AVG])]
    for (dtype, op), call in itertools.product(cases, REDUCTIONS):
        compare(groups, call, 33, dtype, op=op)
    for dtype, op in cases:
        compare(groups, all_reduce, 150_001 if dtype.itemsize > 2 else 600_001, dtype, op=op)
    for dtype in FLOATS + INTEGERS + [torch.bool, torch.complex64]:
        for call in all_reduce, broadcast, all_gather, all_to_all_single, send_and_receive:
            compare(groups, call, 5, dtype)


def dtypes_and_reductions_that_gloo_lacks_work(group):
    size = group.size()
    for dtype in torch.int16, torch.uint64, torch.float8_e5m2:
        for other, tensor in enumerate(results_of(all_gather, group, 9, dtype)):
            assert torch.equal(tensor.float(), numbers(9, other))
    total = sum(numbers(9, other) for other in range(size))
    for dtype, op, expected in [(torch.int16, ReduceOp.SUM, total),
                                (torch.int32, ReduceOp.AVG, total // size),
                                (torch.float32, ReduceOp.PREMUL_SUM(0.5), total / 2)]:
        assert torch.equal(results_of(all_reduce, group, 9, dtype, op=op)[0].float(), expected)


def inexact_sums_are_the_same_at_every_rank_and_in_every_run(groups):
    for length in 1000, LONG:
        values = torch.randn(length, generator=torch.Generator().manual_seed(dist.get_rank()))
        first, again, gloos = values.clone(), values.clone(), values.clone()
        dist.all_reduce(first, group=groups["weft"])
        dist.all_reduce(again, group=groups["weft"], async_op=True).wait()
        dist.all_reduce(gloos, group=groups["gloo"])
        torch.testing.assert_close(first, gloos)
        dist.broadcast(again, group=groups["gloo"], group_src=0)
        assert torch.equal(first, again)


def odd_tensors_work(group):
    rank, size = group.rank(), group.size()
    with torch.inference_mode():
        inferred = torch.ones(3)
    for tensor in (inferred, torch.ones(3, requires_grad=True), torch.tensor(1.0),
                   torch.ones(2, 3, 4, 5).to(memory_format=torch.channels_last),
                   torch.full((3,), -1j).conj().imag):
        dist.all_reduce(tensor, group=group)
        assert (tensor == size).all()
    parts = [torch.zeros(other) for other in range(size)]
    dist.all_gather(parts, torch.full((rank,), 7.0), group=group)
    assert all((part == 7).all() for part in parts)
    objects = [None] * size
    dist.all_gather_object(objects, "x" * rank, group=group)
    assert objects == ["x" * other for other in range(size)]
    assert functional.all_reduce(torch.ones(2), "sum", group).tolist() == [size] * 2
    assert functional.all_gather_single(torch.ones(1) * rank, 0, group).tolist() == [*range(size)]


def async_calls_return_before_the_others_come_and_keep_their_order(group):
    """Rank 0 lets the others begin only after its own calls have returned."""
    tensor, token = torch.ones(2), torch.zeros(1)
    if group.rank() > 0:
        dist.recv(token, group=group, group_src=0)
    works = [dist.all_reduce(tensor, group=group, async_op=True) for _ in range(3)]
    future = works[-1].get_future()
    if group.rank() == 0:
        assert not works[0].is_completed() and not future.done()
        for other in range(1, group.size()):
            dist.send(token, group=group, group_dst=other)
    dist.all_reduce(tensor, group=group)
    assert tensor.tolist() == [group.size() ** 4] * 2
    assert future.wait()[0] is tensor and all(work.is_completed() for work in works)


def gradients_on(group, sparse=False, hook=None, **options):
    torch.manual_seed(dist.get_rank())
    model = nn.Sequential(nn.Embedding(50, 64, sparse=sparse), nn.Linear(64, 64))
    parallel = nn.parallel.DistributedDataParallel(model, process_group=group, **options)
    if hook:
        parallel.register_comm_hook(powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2), hook)
    for _ in range(4):
        model.zero_grad()
        parallel(torch.randint(50, (dist.get_rank() + 1,))).square().sum().backward()
    return [parameter.grad.to_dense() for parameter in model.parameters()]


def data_parallel_variants_agree(groups):
    for options in ({"sparse": True}, {"find_unused_parameters": True}, {"static_graph": True},
                    {"hook": powerSGD_hook.powerSGD_hook}):
        ours, theirs = (gradients_on(group, **options) for group in groups.values())
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3)


def ranks_with_fewer_batches_join(group):
    model = nn.Linear(2, 1)
    parallel = nn.parallel.DistributedDataParallel(model, process_group=group,
                                                   find_unused_parameters=True)
    with parallel.join():
        for _ in range(group.rank() + 1):
            model.zero_grad()
            parallel(torch.ones(2)).sum().backward()
    torch.testing.assert_close(model.bias.grad, torch.tensor([1 - group.rank() / group.size()]))


def main():
    dist.init_process_group("weft", pg_options={"providers": "tcp"})
    world = {"weft": dist.group.WORLD, "gloo": dist.new_group(backend="gloo")}
    for check in (every_call_agrees, every_dtype_and_reduction_agrees, data_parallel_variants_agree,
                  inexact_sums_are_the_same_at_every_rank_and_in_every_run):
        check(world)
    for check in (dtypes_and_reductions_that_gloo_lacks_work, odd_tensors_work,
                  ranks_with_fewer_batches_join,
                  async_calls_return_before_the_others_come_and_keep_their_order):
        check(world["weft"])
    assert world["weft"].peer_info((dist.get_rank() + 1) % 5).provider == "tcp"

    for ranks in [4], [1, 3], [0, 2, 4], [1, 2, 3, 4]:
        groups = {backend: dist.new_group(ranks, backend=backend) for backend in ("weft", "gloo")}
        if dist.get_rank() in ranks:
            every_call_agrees(groups)
            neighbour = groups["weft"].peer_info((groups["weft"].rank() + 1) % len(ranks))
            assert len(ranks) == 1 or neighbour.provider == "shm"

    # The store still has the first group's addresses.
    dist.barrier()
    dist.destroy_process_group()
    assert threading.active_count() == 1
    dist.init_process_group("weft")
    odd_tensors_work(dist.group.WORLD)


main()
