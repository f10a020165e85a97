"""Messages and one-sided operations between processes. weft.aio has the same for asyncio."""
from . import _core
from ._base import Region
from ._endpoint import Endpoint, Request
from ._errors import (AddressError, ArgumentError, Canceled, Error, OutOfMemory, PeerError,
                      PeerLeft, PeerLost, QueueFull, Refused, RegionError, SettingError,
                      StateError, Timeout, Truncated, Unreachable)
from ._types import (ANY_PEER, Access, Atomic, Counters, Event, EventKind, Job, Message, PeerInfo,
                     PeerState, SendMode, Status)

__version__ = _core.version()
__all__ = [
    "ANY_PEER", "Access", "AddressError", "ArgumentError", "Atomic", "Canceled", "Counters",
    "Endpoint", "Error", "Event", "EventKind", "Job", "Message", "OutOfMemory", "PeerError",
    "PeerInfo", "PeerLeft", "PeerLost", "PeerState", "QueueFull", "Refused", "Region",
    "RegionError", "Request", "SendMode", "SettingError", "StateError", "Status", "Timeout",
    "Truncated", "Unreachable",
]
