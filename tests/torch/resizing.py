"""A tensor's memory stays in place under a request or a region, as a bytearray's does."""
import copy
import io
import pickle
import signal

import torch

from ..python.harness import pair, pattern, raises, run_tests


def expect_refusal(tensor):
    with raises(RuntimeError, "not resizable"):
        tensor.untyped_storage().resize_(0)


def test_the_data_lands_in_a_tensor_that_a_view_tried_to_resize():
    tensor = torch.zeros(64, dtype=torch.bfloat16)
    with pair() as (a, b):
        with b.irecv_into(tensor):
            with raises(RuntimeError, "not resizable"):
                tensor[:1].resize_(1 << 20)
            a.send(0, pattern(128))
    assert bytes(tensor.resize_(1 << 20)[:64].view(torch.uint8).tolist()) == pattern(128)


def test_the_last_of_several_uses_allows_it_again():
    tensor = torch.zeros(1 << 20)
    with pair() as (a, _):
        ends = [a.irecv_into(tensor[:9]).cancel, a.isend(0, tensor).cancel,
                a.register(tensor).close, a.register(tensor[9:]) and a.close]
        for end in ends:
            expect_refusal(tensor)
            end()
    assert tensor.untyped_storage().resize_(0).nbytes() == 0


def test_a_tensor_that_was_not_resizable_stays_so():
    tensor = torch.frombuffer(bytearray(8), dtype=torch.uint8)
    with pair() as (a, _):
        a.register(tensor).close()
    expect_refusal(tensor)


def test_a_tensor_that_moves_to_shared_memory_stays_there():
    tensor = torch.ones(8)
    with pair() as (a, b), a.register(tensor) as region:
        tensor.share_memory_().add_(1)
        fetched = torch.zeros(8)
        b.get(0, region.key, 0, fetched)
    assert tensor.is_shared() and (tensor == 2).all() and (fetched == 1).all()


def test_a_tensor_in_use_can_be_copied_saved_and_trained():
    weights, file = torch.nn.Parameter(torch.ones(8)), io.BytesIO()
    with pair() as (a, b), a.register(weights.detach()) as region:
        (weights * weights).sum().backward()
        torch.optim.SGD([weights], lr=1).step()
        torch.save(weights, file)
        file.seek(0)
        fetched = torch.zeros(8)
        b.get(0, region.key, 0, fetched)
        for other in fetched, torch.load(file), pickle.loads(pickle.dumps(weights)):
            assert (other == -1).all()
        for other in copy.deepcopy(weights), weights.clone():
            assert (other == -1).all() and other.untyped_storage().resize_(0).nbytes() == 0


def test_an_interrupt_leaves_no_tensor_unresizable():
    class Interrupted(torch.Tensor):
        def untyped_storage(self):
            storage = super().untyped_storage()
            swap = storage._swap_data_ptr_
            storage._swap_data_ptr_ = lambda other: (swap(other), once and once.pop()())
            return storage

    signal.signal(signal.SIGINT, signal.default_int_handler)
    tensor, once = torch.zeros(8), [lambda: signal.raise_signal(signal.SIGINT)]
    with pair() as (a, _), raises(KeyboardInterrupt):
        a.register(tensor.as_subclass(Interrupted)).close()
    assert tensor.untyped_storage().resize_(0).nbytes() == 0


run_tests(globals())
