"""A rank of four, whose groups fail in every way. In the end rank 2 is killed."""
import os
import signal
import sys
from datetime import timedelta

# This import comes first on purpose: torch then runs the entry point while weft.torch is loading.
import weft.torch
import torch
import torch.distributed as dist
from torch import nn

from ..python.harness import pair, raises

SHORT = timedelta(milliseconds=200)
Failure = dist.DistBackendError


def bad_arguments_leave_the_group_whole():
    ones = torch.ones(4)
    for text, call in {
        "cannot compute BAND of torch.float32": lambda: dist.all_reduce(ones, dist.ReduceOp.BAND),
        "on the CPU": lambda: dist.all_reduce(torch.ones(1, device="meta")),
        "one for each rank": lambda: dist.all_gather([ones], ones),
        "must have 16": lambda: dist.all_gather_single(torch.ones(15), ones),
        "cannot be split": lambda: dist.all_to_all_single(ones, torch.ones(5)),
        "no rank 4": lambda: dist.broadcast(ones, group_src=4),
        "dict of settings": lambda: dist.new_group(pg_options="if_include=lo"),
    }.items():
        with raises(ValueError, text):
            call()
    dist.all_reduce(ones)
    assert ones.tolist() == [4] * 4


def a_receive_that_times_out_leaves_the_group_whole():
    tensor, left = torch.zeros(1), (rank - 1) % 4
    with raises(Failure, f"timed out waiting for rank {left}"):
        dist.irecv(tensor, left).wait(SHORT)
    dist.barrier()
    for work in dist.batch_isend_irecv([dist.P2POp(dist.irecv, tensor, left),
                                        dist.P2POp(dist.isend, torch.ones(1), (rank + 1) % 4)]):
        work.wait()
    assert tensor.item() == 1


def a_timeout_names_the_rank_and_fails_the_group_everywhere():
    group = dist.new_group([1, 3])
    if rank == 1:
        group.set_timeout(SHORT)
        with raises(Failure, "rank 1 failed in all_reduce .* timed out waiting for rank 3"):
            dist.all_reduce(torch.ones(1), group=group)
    if rank == 3:
        with raises(Failure, "rank 1 failed in all_reduce"):
            dist.recv(torch.ones(1), 1, group=group)
    if rank in (1, 3):
        with raises(Failure, "timed out waiting for rank 3"):
            dist.barrier(group)


def a_receive_from_any_rank_ends_when_all_have_left():
    group, tensor = dist.new_group([0, 1, 3]), torch.zeros(1)
    if rank in (1, 3):
        dist.send(torch.ones(1), 0, group=group)
        dist.destroy_process_group(group)
    if rank == 0:
        assert {dist.recv(tensor, group=group) for _ in range(2)} == {1, 3} and tensor.item() == 1
        with raises(Failure, "every other rank has left the group, last rank [13]"):
            dist.irecv(tensor, group=group).wait(timedelta(seconds=20))


def ranks_that_disagree_get_an_error():
    for odd_call in (lambda group: dist.all_reduce(torch.ones(3), group=group),
                     lambda group: dist.all_reduce(torch.ones(2).int(), group=group),
                     lambda group: dist.all_reduce(torch.ones(2), dist.ReduceOp.MAX, group)):
        group = dist.new_group()
        with raises(Failure, "another collective, or has tensors of other sizes"):
            odd_call(group) if rank == 3 else dist.all_reduce(torch.ones(2), group=group)
        dist.destroy_process_group(group)


def tensors_go_through_an_endpoint_by_dlpack():
    with pair() as (a, b):
        sent, got = torch.arange(6.0).bfloat16()[2:], torch.zeros(2, 2).bfloat16()
        a.send(0, sent)
        b.recv_into(got)
        assert got.tolist() == [[2, 3], [4, 5]]
        for text, tensor in {"contiguous": got.T, "detach": torch.ones(1, requires_grad=True),
                             "resolve_neg": torch.tensor([1j]).conj().imag}.items():
            with raises(weft.ArgumentError, text):
                a.send(0, tensor)


def a_dead_rank_is_named_at_every_other():
    """In the ring, rank 0 waits only for living ranks."""
    groups = [dist.new_group() for _ in range(3)]
    model = nn.parallel.DistributedDataParallel(nn.Linear(2, 1), process_group=groups[0])
    loss = model(torch.ones(2))
    for group in groups:  # weft sees the death of a rank that it has talked to
        dist.all_gather([torch.ones(1) for _ in range(4)], torch.ones(1), group=group)
    if rank == 2:
        for other in 0, 1, 3:
            dist.recv(torch.ones(1), other)
        os.kill(os.getpid(), signal.SIGKILL)
    dist.send(torch.ones(1), 2)
    work = dist.all_reduce(torch.ones(1 << 20), group=groups[1], async_op=True)
    for call in loss.backward, work.wait, lambda: dist.recv(torch.ones(1), group=groups[2]):
        with raises(RuntimeError, "cannot go on with rank 2"):
            call()


rank = int(os.environ["RANK"])
if rank == 2 and (child := os.fork()):
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != -signal.SIGKILL)
dist.init_process_group("weft", "tcp://h1:29500", world_size=4, rank=rank)
assert isinstance(dist.group.WORLD, weft.torch.ProcessGroupWeft)
bad_arguments_leave_the_group_whole()
a_receive_that_times_out_leaves_the_group_whole()
a_timeout_names_the_rank_and_fails_the_group_everywhere()
a_receive_from_any_rank_ends_when_all_have_left()
ranks_that_disagree_get_an_error()
tensors_go_through_an_endpoint_by_dlpack()
a_dead_rank_is_named_at_every_other()
