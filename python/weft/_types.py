"""The constants and records of weft.h."""
import enum
from typing import Final, NamedTuple, TypeAlias

Buffer: TypeAlias = object
"""Anything contiguous that has the buffer protocol or DLPack."""

ANY_PEER: Final = 2**32 - 1
NO_RANK: Final = 2**32 - 1
ALL_BITS: Final = 2**64 - 1
IMMEDIATE: Final = 1 << 0
NOTIFY: Final = 1 << 4
CANCELABLE: Final = 1 << 9


class SendMode(enum.IntEnum):
    """When a send completes."""
    STANDARD = 0
    """Its buffer is reusable. A message above `eager_limit` waits for its receive."""
    SYNC = 1 << 1
    """A receive has matched it."""
    EARLY = 1 << 5
    """Its buffer is reusable. The peer buffers a large message that has no receive yet."""
    DELIVERED = 1 << 8
    """The peer's endpoint has all of it."""


class Access(enum.IntFlag):
    """What peers may do to a region."""
    GET = 1 << 0
    PUT = 1 << 1
    ATOMIC = 1 << 2
    ALL = GET | PUT | ATOMIC
    STEADY = 1 << 3
    """A promise that nobody writes it, which saves gets a copy."""


class Atomic(enum.IntEnum):
    ADD32 = 1
    ADD64 = 2
    SWAP32 = 3
    SWAP64 = 4
    COMPARE_SWAP32 = 5
    COMPARE_SWAP64 = 6


class EventKind(enum.IntEnum):
    NOTICE = 7
    """A put with `notice` has landed."""
    PEER_JOINED = 9
    PEER_LEFT = 10
    PEER_LOST = 11
    ROOM = 12
    """After QueueFull: half of the peer's queue has drained."""
    PEER_MERGED = 14
    """The peer `value`, added by host:port, has turned out to be this one."""


class PeerState(enum.IntEnum):
    IDLE = 0
    CONNECTING = 1
    CONNECTED = 2
    LEFT = 3
    LOST = 4


class Job(NamedTuple):
    rank: int
    size: int
    local_rank: int
    local_size: int


class Message(NamedTuple):
    data: bytes
    peer: int
    tag: int
    immediate: int | None


class Status(NamedTuple):
    """Describes a message whose bytes are elsewhere."""
    length: int
    peer: int
    tag: int
    immediate: int | None


class Event(NamedTuple):
    kind: EventKind
    peer: int
    key: int
    """The region of a notice."""
    value: int
    """A notice's number."""
    error: Exception | None
    """Why a peer is lost."""


class PeerInfo(NamedTuple):
    state: PeerState
    rank: int | None
    host: str
    provider: str
    path: str
    cipher: str
    passed_over: str


class Counters(NamedTuple):
    """As weft_counts."""
    peers: int
    bytes_sent: int
    bytes_received: int
    resumes: int
    blocked_ns: int
    queued_operations: int
    queued_bytes: int
    unreceived: int
    unpolled_events: int
    waited_ns: int
    memory: int
    bad_records: int
    registrations: int
