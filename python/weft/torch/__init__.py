"""The backend "weft" of torch.distributed, for tensors in the host's memory."""
import _weft_torch_entry

from ._group import ProcessGroupWeft

__all__ = ["ProcessGroupWeft"]

_weft_torch_entry.register()
