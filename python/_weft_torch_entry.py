"""Makes the backend "weft" known to PyTorch. Every `import torch` runs this by an entry point, so
it stands outside the package, and loads no library until the backend is used."""
from typing import Any


def register() -> None:
    import torch.distributed as dist
    if dist.is_available():
        dist.Backend.register_backend("weft", _create, extended_api=True, devices=["cpu"])


def _create(group: Any, options: Any) -> object:
    from weft.torch._group import ProcessGroupWeft
    ranks = group.global_ranks_in_group or range(group.group_size)
    return ProcessGroupWeft(group.store, group.group_rank, list(ranks), group.timeout, options)
