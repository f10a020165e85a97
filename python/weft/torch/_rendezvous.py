"""Swaps the ranks' addresses through PyTorch's store.

A store may outlive a group, or a job that torchrun restarts, so any key may be stale. Rank 0
therefore publishes its new address first, and the others answer under keys that follow from it."""
import hashlib
import time
from datetime import timedelta

import torch.distributed as dist
from torch._C._distributed_c10d import Store

from .._endpoint import Endpoint

_TABLE = "weft/addresses"


def _key_of(rank: int, root_address: str) -> str:
    return f"weft/{hashlib.sha256(root_address.encode()).hexdigest()[:32]}/{rank}"


def _lead(store: Store, own: str, size: int, timeout: timedelta) -> list[str]:
    keys = [_key_of(rank, own) for rank in range(1, size)]
    store.set(_TABLE, own)
    if keys:
        store.wait(keys, timeout)
    return [own, *(store.get(key).decode() for key in keys)]


def _follow(store: Store, own: str, rank: int, timeout: timedelta) -> list[str]:
    start, answered = time.monotonic(), None
    store.wait([_TABLE], timeout)
    while (table := store.get(_TABLE).decode().split())[rank : rank + 1] != [own]:
        if table[0] != answered:
            answered = table[0]
            store.set(_key_of(rank, answered), own)
        waited = time.monotonic() - start
        if waited > timeout.total_seconds():
            raise dist.DistStoreError(f"weft: not all ranks have joined the group within {timeout}."
                                      " See the others' output.")
        time.sleep(min(waited / 4, 1))  # a store cannot wait for a key to change
    return table


def add_ranks(endpoint: Endpoint, store: Store, rank: int, size: int,
              timeout: timedelta) -> list[int]:
    """Returns the peer of each rank. The endpoint then refuses all others."""
    own = endpoint.address
    table = _follow(store, own, rank, timeout) if rank else _lead(store, own, size, timeout)
    peers = [endpoint.add_peer(address) for address in table]
    # Whoever can read the store has these addresses, and may have connected already. This aborts
    # such a peer and drops its messages, but only because the endpoint has not been polled yet.
    endpoint._core.admit_only_added()
    endpoint.set_broker(peers[0], size)
    if rank == 0:  # only now can it pass on the others' requests to connect back
        store.set(_TABLE, " ".join(table))
    return peers
