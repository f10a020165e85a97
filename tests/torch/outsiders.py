"""A rank of two. Endpoints outside the group have its address from the store, and send to it."""
import os
from datetime import timedelta

import torch
import torch.distributed as dist

import weft
from weft.torch import ProcessGroupWeft
from weft.torch._transport import _FAILURES, _POINT_TO_POINT

from ..python.harness import PATIENCE, raises

PROVIDERS = "shm", "tcp"


def send_from_outside(provider, address):
    """Returns the sender, once the rank's endpoint has its tensor."""
    outsider = weft.Endpoint(providers=provider)
    peer = outsider.add_peer(address)
    outsider.isend_active(peer, b"a failure that no rank has had", channel=_FAILURES)
    outsider.send(peer, torch.tensor([-1.0]), channel=_POINT_TO_POINT, mode=weft.SendMode.DELIVERED,
                  timeout=PATIENCE)
    assert outsider.peer_info(peer).provider == provider
    return outsider


class WatchedStore:
    """Outsiders send as soon as the address is published, before the rank knows its group."""

    def __init__(self, store):
        self.store, self.get, self.wait = store, store.get, store.wait
        self.address, self.connected = None, []

    def set(self, key, value):
        if not self.address:
            self.address = value
            for provider in PROVIDERS:
                send_from_outside(provider, value).close()
                self.connected.append(send_from_outside(provider, value))
        self.store.set(key, value)


def the_only_message_is_the_other_ranks():
    tensor = torch.zeros(1)
    send = group.send([torch.tensor([10.0 + rank])], 1 - rank, 0)
    group.recv_anysource([tensor], 0).wait()
    send.wait()
    assert tensor.item() == 11 - rank
    group.barrier().wait()


rank = int(os.environ["RANK"])
store = WatchedStore(dist.FileStore(os.environ["STORE"], 2))
group = ProcessGroupWeft(store, rank, [0, 1], timedelta(seconds=PATIENCE))
the_only_message_is_the_other_ranks()
for outsider in store.connected:
    with raises(weft.PeerLost):
        outsider.recv(1, 0, timeout=PATIENCE)
for provider in PROVIDERS:
    with raises(weft.Refused, "only the ranks of its group"):
        send_from_outside(provider, store.address)
the_only_message_is_the_other_ranks()
assert group.peer_info(1 - rank).provider == "tcp"
group.shutdown()
