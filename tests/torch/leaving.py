"""A rank of two. Rank 0 exits while a finished collective's callback still runs."""
import os

import torch
import torch.distributed as dist

from ..python.harness import eventually, raises

rank = int(os.environ["RANK"])
dist.init_process_group("weft", "file://" + os.environ["STORE"], world_size=2, rank=rank)
group, tensor = dist.new_group(), torch.tensor([7.0 if rank == 0 else 0.0])
if rank == 0:
    dist.barrier(group, async_op=True)
    work = dist.broadcast(tensor, 0, group=group, async_op=True)
    work.get_future().then(lambda _: eventually(lambda: group._runner._stopped))
    dist.send(torch.ones(1), 1)  # only now can the barrier end, and the broadcast begin
    work.wait()
else:
    dist.recv(torch.ones(1), 0)
    dist.barrier(group)
    with raises(dist.DistBackendError, "cannot go on with rank 0"):
        dist.recv(torch.ones(1), 0, group=group)
    dist.broadcast(tensor, 0, group=group)
    assert tensor.item() == 7
