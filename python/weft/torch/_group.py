"""The process group: PyTorch's calls, checked and turned into collectives on flat tensors."""
import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import Store

from .._base import Setting
from .._types import PeerInfo
from . import _algorithms as algorithms
from ._tensors import Reduction, check, flat, reduction_of, write_back
from ._transport import Transport
from ._work import CollectiveWork, PointToPointWork, Runner

Options = Any  # AllreduceOptions and its like, or None
_SUM = dist.ReduceOp(dist.ReduceOp.SUM)


def _only(items: Sequence[Any]) -> Any:
    if len(items) != 1:
        raise ValueError(f"weft: each rank gives one tensor or list, not {len(items)}.")
    return items[0]


def _require(condition: bool, complaint: str) -> None:
    if not condition:
        raise ValueError(f"weft: {complaint}")


def _check_alike(part: Tensor, whole: Tensor, parts: int = 1) -> None:
    if part.dtype != whole.dtype or parts * part.numel() != whole.numel():
        raise ValueError(f"weft: a tensor has {whole.numel()} elements of {whole.dtype}, but must "
                         f"have {parts * part.numel()} of {part.dtype} to match the other.")


def _reduction(opts: Options, tensor: Tensor) -> Reduction:
    return reduction_of(opts.reduceOp if opts else _SUM, tensor.dtype)


def _summary(reduction: Reduction, tensors: Sequence[Tensor]) -> str:
    return f"{reduction.name} of {sum(map(Tensor.numel, tensors))} {tensors[0].dtype}"


def _give_up(transport: Transport, runner: Runner) -> None:
    if runner.is_amid_collectives:
        transport.fail(f"{transport.name_of(transport.rank)} has ended amid its collectives.")
    runner.stop()


class ProcessGroupWeft(dist.ProcessGroup):
    """Has an endpoint of its own. `settings` are what the program gave as pg_options."""

    def __init__(self, store: Store, rank: int, global_ranks: list[int], timeout: timedelta,
                 settings: Mapping[str, Setting] | None = None) -> None:
        _require(settings is None or isinstance(settings, Mapping),
                 'pg_options must be a dict of settings, such as {"if_include": "eth0"}.')
        super().__init__(rank, len(global_ranks))  # type: ignore[call-arg, arg-type]
        self._store, self._name, self._description = store, "", ""
        self._timeout = timeout.total_seconds()
        self._transport = Transport(store, rank, global_ranks, timeout, settings or {})
        self._runner = Runner()
        weakref.finalize(self, _give_up, self._transport, self._runner)
        # Rank 0 may hold the store, so it must not go on before all have read that.
        self.barrier().wait()

    def peer_info(self, rank: int) -> PeerInfo:
        """How a rank of this group is reached."""
        return self._transport.endpoint.peer_info(self._transport.peers[self._rank_in(rank)])

    def get_group_store(self) -> Store:
        return self._store

    def shutdown(self) -> None:
        self._runner.stop()
        self._transport.close()

    def abort(self) -> None:
        self._transport.fail(f"{self._transport.name_of(self.rank())} has aborted the group.")
        self.shutdown()

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout.total_seconds()

    # C++ calls these. It would look for them in a backend, which a Python group does not have.

    def getBackendName(self) -> str:
        return "weft"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def _rank_in(self, rank: int) -> int:
        if not 0 <= rank < self._transport.size:
            raise ValueError(f"weft: a group of {self._transport.size} has no rank {rank}.")
        return rank

    def _by_rank(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        check(tensors)
        _require(len(tensors) == self._transport.size,
                 f"the list has {len(tensors)} tensors, but must have one for each rank.")
        return tensors

    def _submit(self, description: str, opts: Options, results: Sequence[Tensor],
                collective: Callable[[], None]) -> dist.Work:
        seconds = opts.timeout.total_seconds() if opts else 0
        job = functools.partial(self._transport.run, description,
                                seconds if seconds > 0 else self._timeout, collective)
        return CollectiveWork(list(results), self._runner.submit(job, not opts or opts.asyncOp))

    # ---- Reductions ----

    def _all_reduce(self, elements: Tensor, reduction: Reduction) -> None:
        reduction.prepare(elements)
        algorithms.all_reduce(self._transport, elements, reduction.combine)
        reduction.conclude(elements, self._transport.size)

    def allreduce(self, tensors: Any, opts: Options = None) -> dist.Work:  # type: ignore[override]
        if isinstance(tensors, Tensor):  # as from DistributedDataParallel.join()
            tensors = [tensors]
        tensor: Tensor = _only(tensors)
        reduction = _reduction(opts, tensor)
        if tensor.is_sparse:
            return self._all_reduce_sparse(tensor, reduction, opts)
        check(tensors)

        def run() -> None:
            elements = flat(tensor)
            self._all_reduce(elements, reduction)
            write_back(tensor, elements)

        return self._submit(f"all_reduce ({_summary(reduction, tensors)})", opts, tensors, run)

    def _all_reduce_sparse(self, tensor: Tensor, reduction: Reduction, opts: Options) -> dist.Work:
        _require(tensor.is_cpu and reduction.name == "SUM",
                 "sparse tensors can only be summed, and only on the CPU.")

        def gathered(own: Tensor, counts: list[int]) -> Tensor:
            whole = own.new_empty(sum(counts), *own.shape[1:])
            self._all_gather([flat(part) for part in whole.split_with_sizes(counts)], own)
            return whole

        def run() -> None:
            own = tensor.detach().coalesce()
            count = torch.tensor([len(own.values())], device="cpu")
            counts = gathered(count, [1] * self._transport.size).tolist()
            indices, values = gathered(own.indices().T, counts).T, gathered(own.values(), counts)
            with torch.inference_mode(tensor.is_inference()), torch.no_grad():
                total = torch.sparse_coo_tensor(indices.clone(), values.clone(), tensor.shape,
                                                check_invariants=True)
                tensor.copy_(total.coalesce())

        return self._submit(f"all_reduce (sparse {tensor.shape}, {tensor.dtype})", opts, [tensor],
                            run)

    def allreduce_coalesced(self, tensors: list[Tensor], opts: Options = None) -> dist.Work:
        check(tensors)
        _require(len({tensor.dtype for tensor in tensors}) == 1, "give tensors of one dtype.")
        reduction = _reduction(opts, tensors[0])

        def run() -> None:
            whole = torch.cat([flat(tensor) for tensor in tensors])
            self._all_reduce(whole, reduction)
            for tensor, part in zip(tensors, whole.split_with_sizes([t.numel() for t in tensors])):
                write_back(tensor, part)

        return self._submit(f"all_reduce ({_summary(reduction, tensors)})", opts, tensors, run)

    def reduce(self, tensors: Any, opts: Options) -> dist.Work:  # type: ignore[override]
        check(tensors)
        tensor: Tensor = _only(tensors)
        reduction, root = _reduction(opts, tensor), self._rank_in(opts.rootRank)

        def run() -> None:
            elements = flat(tensor) if self.rank() == root else flat(tensor).clone()
            reduction.prepare(elements)
            algorithms.reduce(self._transport, elements, reduction.combine, root)
            if self.rank() == root:
                reduction.conclude(elements, self._transport.size)
                write_back(tensor, elements)

        return self._submit(f"reduce ({_summary(reduction, tensors)}, to {root})", opts, tensors,
                            run)

    def _reduce_scatter(self, outputs: Sequence[Tensor], inputs: Sequence[Sequence[Tensor]],
                        lengths: Sequence[list[int]], opts: Options) -> dist.Work:
        """Each output's inputs, laid end to end, are cut into its lengths."""
        reductions = [_reduction(opts, output) for output in outputs]

        def run() -> None:
            for output, parts, cuts, reduction in zip(outputs, inputs, lengths, reductions):
                whole = torch.cat([flat(part) for part in parts])
                reduction.prepare(whole)
                own = algorithms.reduce_scatter(self._transport, whole, cuts, reduction.combine)
                reduction.conclude(own, self._transport.size)
                write_back(output, own)

        summary = ", ".join(map(_summary, reductions, inputs))
        return self._submit(f"reduce_scatter ({summary})", opts, outputs, run)

    def reduce_scatter(self, outputs: Any, inputs: Any,  # type: ignore[override]
                       opts: Options = None) -> dist.Work:
        check(outputs)
        parts = self._by_rank(_only(inputs))
        _check_alike(parts[self.rank()], _only(outputs))
        _require(len({part.dtype for part in parts}) == 1, "give tensors of one dtype.")
        return self._reduce_scatter(outputs, inputs, [[part.numel() for part in parts]], opts)

    def reduce_scatter_single_coalesced(self, outputs: list[Tensor], inputs: list[Tensor],
                                        opts: Options = None) -> dist.Work:
        check([*outputs, *inputs])
        for output, whole in zip(outputs, inputs, strict=True):
            _check_alike(output, whole, self.size())
        return self._reduce_scatter(outputs, [[whole] for whole in inputs],
                                    [[output.numel()] * self.size() for output in outputs], opts)

    def reduce_scatter_single(self, output: Tensor, whole: Tensor,
                              opts: Options = None) -> dist.Work:
        return self.reduce_scatter_single_coalesced([output], [whole], opts)

    # ---- Moving ----

    def barrier(self, opts: Options = None) -> dist.Work:  # type: ignore[override]
        return self._submit("barrier", opts, [], lambda: algorithms.barrier(self._transport))

    def broadcast(self, tensors: Any, opts: Options = None) -> dist.Work:  # type: ignore[override]
        check(tensors)
        tensor: Tensor = _only(tensors)
        root = self._rank_in(opts.rootRank if opts else 0)

        def run() -> None:
            elements = flat(tensor)
            algorithms.broadcast(self._transport, elements, root)
            if self.rank() != root:
                write_back(tensor, elements)

        return self._submit(f"broadcast ({tensor.nbytes} bytes, from {root})", opts, tensors, run)

    def _all_gather(self, chunks: Sequence[Tensor], own: Tensor) -> None:
        chunks[self.rank()].copy_(flat(own))
        algorithms.all_gather(self._transport, chunks)

    def allgather(self, outputs: Any, inputs: Any,  # type: ignore[override]
                  opts: Options = None) -> dist.Work:
        check(inputs)
        own, parts = _only(inputs), self._by_rank(_only(outputs))
        _check_alike(own, parts[self.rank()])

        def run() -> None:
            chunks = [flat(part) for part in parts]
            self._all_gather(chunks, own)
            for part, chunk in zip(parts, chunks):
                write_back(part, chunk)

        return self._submit(f"all_gather ({sum(p.nbytes for p in parts)} bytes)", opts, parts, run)

    def allgather_coalesced(self, output_lists: list[list[Tensor]], input_list: list[Tensor],
                            opts: Options = None) -> dist.Work:
        """A list of outputs for each rank. The last work's end implies that of the others."""
        _require(bool(input_list) and all(len(row) == len(input_list) for row in output_lists),
                 "each list of outputs must be as long as the list of inputs.")
        return [self.allgather([list(parts)], [own], opts)
                for parts, own in zip(zip(*output_lists), input_list)][-1]

    def all_gather_single_coalesced(self, outputs: list[Tensor], inputs: list[Tensor],
                                    opts: Options = None) -> dist.Work:
        check([*outputs, *inputs])
        for output, own in zip(outputs, inputs, strict=True):
            _check_alike(own, output, self.size())

        def run() -> None:
            for output, own in zip(outputs, inputs):
                whole = flat(output)
                self._all_gather(whole.tensor_split(self.size()), own)
                write_back(output, whole)

        return self._submit(f"all_gather ({sum(whole.nbytes for whole in outputs)} bytes)", opts,
                            outputs, run)

    def all_gather_single(self, output: Tensor, own: Tensor, opts: Options = None) -> dist.Work:
        return self.all_gather_single_coalesced([output], [own], opts)

    def _exchange(self, description: str, opts: Options, inputs: Mapping[int, Tensor],
                  outputs: Mapping[int, Tensor]) -> dist.Work:
        check([*inputs.values(), *outputs.values()])
        if self.rank() in inputs and self.rank() in outputs:
            _check_alike(inputs[self.rank()], outputs[self.rank()])

        def run() -> None:
            incoming = {rank: flat(output) for rank, output in outputs.items()}
            algorithms.exchange(self._transport, {rank: flat(t) for rank, t in inputs.items()},
                                incoming)
            for rank, output in outputs.items():
                write_back(output, incoming[rank])

        return self._submit(description, opts, list(outputs.values()), run)

    def gather(self, outputs: Any, inputs: Any,  # type: ignore[override]
               opts: Options) -> dist.Work:
        root = self._rank_in(opts.rootRank)
        parts = self._by_rank(_only(outputs)) if self.rank() == root else []
        return self._exchange(f"gather (to {root})", opts, {root: _only(inputs)},
                              dict(enumerate(parts)))

    def scatter(self, outputs: Any, inputs: Any,  # type: ignore[override]
                opts: Options) -> dist.Work:
        root = self._rank_in(opts.rootRank)
        parts = self._by_rank(_only(inputs)) if self.rank() == root else []
        return self._exchange(f"scatter (from {root})", opts, dict(enumerate(parts)),
                              {root: _only(outputs)})

    def alltoall(self, outputs: Any, inputs: Any,  # type: ignore[override]
                 opts: Options = None) -> dist.Work:
        return self._exchange("all_to_all", opts, dict(enumerate(self._by_rank(inputs))),
                              dict(enumerate(self._by_rank(outputs))))

    def _split_rows(self, tensor: Tensor, rows: Sequence[int]) -> list[Tensor]:
        size, total = self.size(), len(tensor)
        rows = rows or [total // size] * size
        _require(len(rows) == size and sum(rows) == total,
                 f"{total} rows cannot be split among {size} ranks as {list(rows)}.")
        return list(tensor.data.split_with_sizes(list(rows)))

    def all_to_all_single(self, output: Tensor, whole: Tensor,  # type: ignore[override]
                          output_rows: list[int], input_rows: list[int],
                          opts: Options = None) -> dist.Work:
        return self._exchange("all_to_all", opts,
                              dict(enumerate(self._split_rows(whole, input_rows))),
                              dict(enumerate(self._split_rows(output, output_rows))))

    # The names that PyTorch called before 2.13.
    _allgather_base = all_gather_single  # type: ignore[assignment]
    _reduce_scatter_base = reduce_scatter_single  # type: ignore[assignment]
    allgather_into_tensor_coalesced = all_gather_single_coalesced  # type: ignore[assignment]
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced  # type: ignore[assignment]
    alltoall_base = all_to_all_single  # type: ignore[assignment]

    # ---- Point to point ----

    def send(self, tensors: list[Tensor], rank: int, tag: int) -> dist.Work:
        check(tensors)
        operation = self._transport.start_send(self._rank_in(rank), flat(_only(tensors)), tag)
        return PointToPointWork(self._transport, operation, rank, self._timeout)

    def _receive(self, tensors: list[Tensor], rank: int | None, tag: int) -> dist.Work:
        check(tensors)
        elements = flat(_only(tensors))
        operation = self._transport.start_receive(rank, elements, tag)
        return PointToPointWork(self._transport, operation, rank, self._timeout,
                                (tensors[0], elements))

    def recv(self, tensors: list[Tensor], rank: int, tag: int) -> dist.Work:
        return self._receive(tensors, self._rank_in(rank), tag)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> dist.Work:
        return self._receive(tensors, None, tag)
