"""One of two ranks that measure weft beside Gloo and pyzmq, in turns.

Prints a line for each step: its name, and its time in microseconds with the rival, with weft, and
with weft without encryption."""
import asyncio
import functools
import os
import ssl
import sys
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import torch
import torch.distributed as dist
import weft
import weft.aio
import zmq
import zmq.asyncio

RANK = int(os.environ.get("RANK", 0))
MESSAGE = bytes(8)

Step = Callable[[], object]
Loop = Callable[[int], object]  # takes so many steps
AnyEndpoint = TypeVar("AnyEndpoint", weft.Endpoint, weft.aio.Endpoint)


def row(name: str, steps: int, loops: list[Loop]) -> str:
    def step_us(loop: Loop) -> float:
        dist.barrier()
        start = time.perf_counter()
        loop(steps)
        return (time.perf_counter() - start) / steps * 1e6

    for loop in loops:  # to warm up
        step_us(loop)
    return name + "".join(f" {step_us(loop):.3f}" for loop in loops)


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


def beside_gloo() -> list[str]:
    groups = [dist.group.WORLD, dist.new_group(backend="weft"),
              dist.new_group(backend="weft", pg_options={"encryption": False})]
    rows = [row(f"reduce_{name}", steps,
                [repeating(functools.partial(dist.all_reduce, torch.zeros(length), group=group))
                 for group in groups])
            for name, length, steps in (("8B", 2, 100), ("64KiB", 16 << 10, 50),
                                        ("16MiB", 4 << 20, 3))]
    return [*rows, row("training", 5, [repeating(training_step(group)) for group in groups])]


def paired(endpoint: AnyEndpoint) -> AnyEndpoint:
    addresses = ["", ""]
    dist.all_gather_object(addresses, endpoint.address)
    endpoint.add_peer(addresses[1 - RANK])
    return endpoint


def round_trips(send: Step, receive: Step) -> Loop:
    first, second = (send, receive) if RANK == 0 else (receive, send)
    return repeating(lambda: (first(), second()))


def blocking_beside_pyzmq(address: str) -> str:
    with zmq.Context() as context, context.socket(zmq.PAIR) as socket:
        (socket.connect if RANK else socket.bind)(address)
        loops = [round_trips(functools.partial(socket.send, MESSAGE), socket.recv)]
        for encryption in True, False:
            endpoint = paired(weft.Endpoint(encryption=encryption))
            loops.append(round_trips(functools.partial(endpoint.send, 0, MESSAGE),
                                     functools.partial(endpoint.recv, len(MESSAGE))))
        return row("blocking", 1000, loops)


def asyncio_beside_pyzmq(address: str) -> str:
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
        return row("asyncio", 1000, loops)


def main() -> None:
    dist.init_process_group("gloo", f"file://{os.environ['STORE']}", world_size=2, rank=RANK)
    rows = [*beside_gloo(), blocking_beside_pyzmq("tcp://10.77.0.1:7001"),
            asyncio_beside_pyzmq("tcp://10.77.0.1:7002")]
    dist.destroy_process_group()
    if RANK == 0:
        print(*rows, sep="\n")


if __name__ == "__main__":
    if sys.argv[1:] == ["--versions"]:
        print(f"PyTorch {torch.__version__}\npyzmq {zmq.__version__}")
        print(*ssl.OPENSSL_VERSION.split()[:2])
    else:
        main()
