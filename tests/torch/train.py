"""train BACKEND FILE SECONDS: a rank of DistributedDataParallel. Gloo writes its weights to the
file, and weft must arrive at the same. The steps are spread over so many seconds."""
import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn

STEPS = 150
backend, reference, seconds = sys.argv[1:]
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
dist.init_process_group(backend, f"file://{os.environ['STORE']}", world_size=size, rank=rank)
torch.manual_seed(rank)
model = nn.Sequential(nn.Linear(32, 400), nn.BatchNorm1d(400), nn.Tanh(), nn.Linear(400, 700),
                      nn.Tanh(), nn.Linear(700, 1))
parallel = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.003)
before, start = nn.utils.parameters_to_vector(model.parameters()).detach(), time.monotonic()
for step in range(STEPS):
    batch = torch.randn(8, 32)
    optimizer.zero_grad()
    nn.functional.mse_loss(parallel(batch), batch[:, :1] - batch[:, 1:2]).backward()
    optimizer.step()
    time.sleep(max(0, start + float(seconds) * step / STEPS - time.monotonic()))

weights = nn.utils.parameters_to_vector(model.parameters()).detach()
assert (weights - before).abs().max() > 0.01
everyones = [torch.empty_like(weights) for _ in range(size)]
dist.all_gather(everyones, weights)
assert all(torch.equal(weights, other) for other in everyones)
if backend == "weft":
    torch.testing.assert_close(weights, torch.load(reference), rtol=0, atol=1e-5)
    path = dist.group.WORLD.peer_info((rank + 1) % size)
    assert path.provider == ("tcp" if rank else "shm") and (path.cipher != "none" or not rank)
elif rank == 0:
    torch.save(weights, reference)
dist.destroy_process_group()
