"""An exception for each weft_status."""
from ._types import ANY_PEER


class Error(Exception):
    """Its text says what was tried, what happened and what to do."""
    peer: int | None = None
    """The peer of the operation that failed."""
    uncertain: bool = False
    """The operation was given up, but may yet take effect."""


class ArgumentError(Error, ValueError):
    """Also for a buffer that is not contiguous, or not writable."""


class OutOfMemory(Error, MemoryError):
    """Here or at the peer."""


class StateError(Error, RuntimeError):
    """The call is not allowed now: after close() or fork, or waiting in a handler."""


class SettingError(Error, ValueError):
    """Also for a range of ports that are all taken."""


class AddressError(Error, ValueError):
    """An address is damaged, or of a later format."""


class PeerError(Error, ConnectionError):
    """Nothing more can be done with this peer."""


class Unreachable(PeerError):
    """No path to the peer has worked."""


class Refused(PeerError):
    """The peer answered, but will not have this endpoint."""


class PeerLeft(PeerError):
    """The peer has said goodbye."""


class PeerLost(PeerError):
    """The peer has died, or cannot be reached any more."""


class Timeout(Error, TimeoutError):
    """The operation has ended, and its buffer is the caller's again."""


class Canceled(Error):
    """By cancel(), by the sender, or by closing or removing a peer."""


class Truncated(Error):
    """A message was longer than the buffer. It has filled that, and its rest is lost."""


class RegionError(Error):
    """The peer has no such region, or the range or kind of access is not allowed in it."""


class QueueFull(Error):
    """As many bytes as `max_queued` allows wait for this peer already."""


_CLASSES: dict[int, type[Error]] = {
    -1: ArgumentError, -2: OutOfMemory, -3: StateError, -6: SettingError, -7: SettingError,
    -8: AddressError, -9: Unreachable, -10: Refused, -11: PeerLeft, -12: PeerLost, -13: Timeout,
    -14: Truncated, -15: Canceled, -17: RegionError, -18: RegionError, -19: RegionError,
    -20: Canceled, -22: QueueFull,
}


def error_of(status: int, text: str, peer: int, uncertain: bool) -> Error:
    error = _CLASSES.get(status, Error)(text)
    error.peer = None if peer == ANY_PEER else peer
    error.uncertain = bool(uncertain)
    return error
