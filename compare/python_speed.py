"""One of two ranks that measure weft beside Gloo and pyzmq, in turns. python.sh starts them."""
import asyncio
import functools
import os
import ssl
import statistics
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import torch
import torch.distributed as dist
import weft
import weft.aio
import zmq
import zmq.asyncio

from .publish import ratio, table
from .results import digits

ROUNDS = 15
RANK = int(os.environ["RANK"])
MESSAGE = bytes(8)

Step = Callable[[], object]
Loop = Callable[[int], object]  # takes so many steps
AnyEndpoint = TypeVar("AnyEndpoint", weft.Endpoint, weft.aio.Endpoint)


def row(title: str, steps: int, loops: list[Loop]) -> list[str]:
    """The loops are the rival's, weft's, and weft's without encryption. One round warms up."""
    samples: list[list[float]] = [[] for _ in loops]
    for _ in range(1 + ROUNDS):
        for loop, times in zip(loops, samples):
            dist.barrier()
            start = time.perf_counter()
            loop(steps)
            times.append((time.perf_counter() - start) / steps * 1e6)
    rival, encrypted, plain = (statistics.median(times[1:]) for times in samples)
    return [title, digits(rival), digits(encrypted), ratio(encrypted, rival), ratio(plain, rival)]


def repeating(step: Step) -> Loop:
    def loop(steps: int) -> None:
        for _ in range(steps):
            step()
    return loop


def training_step(group: dist.ProcessGroup) -> Step:
    model = torch.nn.parallel.DistributedDataParallel(
        torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(8))), process_group=group)
    batch = torch.ones(16, 512)
    return lambda: model(batch).sum().backward()


def beside_gloo() -> list[list[str]]:
    groups = [dist.group.WORLD, dist.new_group(backend="weft"),
              dist.new_group(backend="weft", pg_options={"encryption": False})]
    rows = [row(f"all-reduce of {name}, beside Gloo", steps,
                [repeating(functools.partial(dist.all_reduce, torch.zeros(length), group=group))
                 for group in groups])
            for name, length, steps in (("8 B", 2, 100), ("64 KiB", 16 << 10, 50),
                                        ("16 MiB", 4 << 20, 3))]
    return [*rows, row("a training step, beside Gloo", 5,
                       [repeating(training_step(group)) for group in groups])]


def paired(endpoint: AnyEndpoint) -> AnyEndpoint:
    addresses = ["", ""]
    dist.all_gather_object(addresses, endpoint.address)
    endpoint.add_peer(addresses[1 - RANK])
    return endpoint


def round_trips(send: Step, receive: Step) -> Loop:
    first, second = (send, receive) if RANK == 0 else (receive, send)
    return repeating(lambda: (first(), second()))


def blocking_beside_pyzmq(address: str) -> list[str]:
    with zmq.Context() as context, context.socket(zmq.PAIR) as socket:
        (socket.connect if RANK else socket.bind)(address)
        loops = [round_trips(functools.partial(socket.send, MESSAGE), socket.recv)]
        for encryption in True, False:
            endpoint = paired(weft.Endpoint(encryption=encryption))
            loops.append(round_trips(functools.partial(endpoint.send, 0, MESSAGE),
                                     functools.partial(endpoint.recv, len(MESSAGE))))
        return row("round trip of 8 B, beside pyzmq", 1000, loops)


def asyncio_beside_pyzmq(address: str) -> list[str]:
    def loop_of(send: Callable[[], Awaitable[object]],
                receive: Callable[[], Awaitable[object]]) -> Loop:
        async def run(steps: int) -> None:
            first, second = (send, receive) if RANK == 0 else (receive, send)
            for _ in range(steps):
                await first()
                await second()
        return lambda steps: runner.run(run(steps))

    async def opened(encryption: bool) -> weft.aio.Endpoint:
        return paired(weft.aio.Endpoint(encryption=encryption))

    with (asyncio.Runner() as runner, zmq.asyncio.Context() as context,
          context.socket(zmq.PAIR) as socket):
        (socket.connect if RANK else socket.bind)(address)
        loops = [loop_of(functools.partial(socket.send, MESSAGE), socket.recv)]
        for encryption in True, False:
            endpoint = runner.run(opened(encryption))
            loops.append(loop_of(functools.partial(endpoint.send, 0, MESSAGE),
                                 functools.partial(endpoint.recv, len(MESSAGE))))
        return row("the same under asyncio", 1000, loops)


def main() -> None:
    dist.init_process_group("gloo", f"file://{os.environ['STORE']}", world_size=2, rank=RANK)
    rows = [*beside_gloo(), blocking_beside_pyzmq("tcp://10.77.0.1:7001"),
            asyncio_beside_pyzmq("tcp://10.77.0.1:7002")]
    dist.destroy_process_group()
    if RANK == 0:
        print(table(["time (µs)", "the other", "weft", "ratio", "with `off`"], rows))
        print(f"\nMedians of {ROUNDS} rounds, with PyTorch {torch.__version__}, pyzmq "
              f"{zmq.__version__} and {' '.join(ssl.OPENSSL_VERSION.split()[:2])}.")


if __name__ == "__main__":
    main()
